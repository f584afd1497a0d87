"""Noticing that sites write the same classes or levels in different ways, as M, male and 1."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from flame_common.computations.labels import ColumnLabels
from flame_common.errors import FlameError
from flame_common.system.terminal import counted, some
from flame_common.tables import value_key

_RECODE = "recode them in that site's table, or in the mapping.yaml of its kit"
# Long lists, of drugs or diagnoses, differ between any two hospitals.
_MOST_IN_A_CODING = 12
_UNNAMED = "\0"  # starts the stand-in for a label that stayed at its site
_Test = Callable[[frozenset[str], frozenset[str]], bool]


@dataclass(frozen=True)
class Clash:
    text: str  # as in "F, M at north, but female, male at south"
    is_total: bool  # each has several values, and they share none


def _find_clash(
    values_by_site: Mapping[str, Collection[str]], looks_recoded: _Test
) -> Clash | None:
    """Two sites that each have values of their own, of which no site has one of each.

    A site that merely lacks a value has none of its own, and is no clash.
    """
    sites: dict[frozenset[str], list[str]] = {}
    for site, values in sorted(values_by_site.items()):
        if 0 < len(values) <= _MOST_IN_A_CODING:
            sites.setdefault(frozenset(map(value_key, values)), []).append(site)
    everyone = {frozenset(map(value_key, values)) for values in values_by_site.values()}
    whole = [keys for keys in sites if not any(keys < other for other in everyone)]
    for one, other in combinations(sorted(whole, key=len, reverse=True), 2):
        if len(one) < 2 or not looks_recoded(one, other):
            continue
        if not any(keys & (one - other) and keys & (other - one) for keys in everyone):
            first, second = (
                f"{_in_words(values_by_site[sites[keys][0]])} at {some(sites[keys], 3)}"
                for keys in (one, other)
            )
            return Clash(f"{first}, but {second}", len(other) > 1 and not one & other)
    return None


def _in_words(values: Collection[str]) -> str:
    named = [value for value in values if not value.startswith(_UNNAMED)]
    unnamed = f"{counted(len(values) - len(named), 'label')} that no other site shares"
    if len(named) == len(values):
        return some(named)
    return f"{some(named)} and {unnamed}" if named else unnamed


def check_labels(labels_by_site: Mapping[str, Collection[str]], target: str) -> list[str]:
    """Raise if the sites share no label. Return a warning if they may only lack some classes."""
    if not (clash := _find_clash(labels_by_site, lambda one, other: True)):
        return []
    message = (
        f"'{target}' holds {clash.text}. If these are the same classes, {_RECODE}. "
        "If they are not, list them all under `classes`."
    )
    if clash.is_total:
        raise FlameError(message)
    return [message]


def clash_of_levels(by_site: Mapping[str, ColumnLabels]) -> Clash | None:
    """A site names only its common levels, so a few that differ are no sign of another coding."""

    def looks_recoded(one: frozenset[str], other: frozenset[str]) -> bool:
        named = "".join(key for key in one | other if not key.startswith(_UNNAMED))
        is_shifted = len(one) == len(other) == 2 and named.isdigit()  # 0/1 and 1/2
        return is_shifted or len(other - one) > len(one & other)

    levels_by_site = {
        site: [*own.shared, *(f"{_UNNAMED}{site} {number}" for number in range(own.kept))]
        for site, own in by_site.items()
    }
    return _find_clash(levels_by_site, looks_recoded)


def describe_levels(column: str, clash: Clash) -> str:
    return (
        f"'{column}' holds {clash.text}, and the model takes these for different things. "
        f"If they mean the same, {_RECODE}."
    )


def describe_unmatched(column: str, sites: Sequence[str], *, is_left_out: bool) -> str:
    outcome = "the column is left out" if is_left_out else "the model cannot tell them apart"
    return (
        f"Most rows of '{column}' at {some(sites)} have labels that no other site shares. Those "
        f"labels have not left, and {outcome}. If they are another spelling, {_RECODE}."
    )
