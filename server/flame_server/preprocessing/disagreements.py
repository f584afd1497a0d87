"""Where the sites' descriptions differ in a way that someone should know of before training."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from flame_common.computations.labels import ColumnDescription, Description, Notify
from flame_common.data.columns import Kind, natural_order
from flame_common.data.schema import Category, Feature
from flame_common.errors import FlameError
from flame_common.study import Study
from flame_common.system.terminal import some
from flame_server.preprocessing import codings
from flame_server.preprocessing.labels import Labels

_MOST_SAID = 10


class Disagreements:
    """The admin's warnings, and what the operators are told.

    Making one raises for what the descriptions alone rule out, before any label is counted.
    """

    def __init__(
        self,
        descriptions: Mapping[str, Description],
        by_name: Mapping[str, Mapping[str, ColumnDescription]],
        study: Study,
        fewest_sites: int,  # that must have a column for it to be kept
    ) -> None:
        self.warnings: list[str] = []
        self._by_name = by_name
        self._unshared: tuple[str, ...] = ()
        self._coded_apart: dict[str, tuple[str, ...]] = {}
        self.can_differ = len(descriptions) > 1 and not study.is_dealt
        if self.can_differ:
            self._compare_classes(descriptions, study.target)
            self._compare_columns(list(descriptions), fewest_sites)

    @property
    def notice(self) -> Notify | None:
        notice = Notify(unshared=self._unshared, coded_apart=self._coded_apart)
        return notice if self._unshared or self._coded_apart else None

    def _compare_classes(self, descriptions: Mapping[str, Description], target: str) -> None:
        labels = {site: description.labels for site, description in descriptions.items()}
        if any(description.has_many_numbers for description in descriptions.values()):
            return
        if warnings := codings.check_labels(labels, target):
            self.warnings += warnings
            self._coded_apart[target] = tuple(natural_order(chain(*labels.values())))

    def _compare_columns(self, sites: Sequence[str], fewest: int) -> None:
        lacking = {
            name: [site for site in sites if site not in by_site]
            for name, by_site in self._by_name.items()
            if len(by_site) < len(sites)
        }
        lost = {name: at for name, at in lacking.items() if len(sites) - len(at) < fewest}
        warnings = _by_sites(lost, "{} is left out: it is missing or withheld at {}.")
        kept = {name: at for name, at in lacking.items() if name not in lost}
        warnings += _by_sites(kept, "{} is missing or withheld at {}, so it is blank there.")
        columns = len(self._by_name)
        # A site that lacks most columns, and has as many of its own, has other names for them.
        renamed = max(
            min(
                sum(site in at for at in kept.values()), sum(site not in at for at in lost.values())
            )
            for site in sites
        )
        if len(lost) > columns / 2 or renamed > (columns - len(lost)) / 2:
            raise FlameError(
                f"The sites share only {columns - len(lacking)} of {columns} columns. "
                f"{warnings[0]} Align their names, in the tables or in each kit's mapping.yaml, "
                "or list the shared ones under `features`."
            )
        self.warnings += warnings
        # The name of a column that few sites have is not passed on to the rest.
        self._unshared = tuple(name for name, at in lacking.items() if 2 * len(at) <= len(sites))

    def compare(self, features: Sequence[Feature], labels: Mapping[str, Labels]) -> None:
        """`labels` also has the columns that were left out for their labels."""
        if not self.can_differ:
            return
        categories = [feature for feature in features if isinstance(feature, Category)]
        self.warnings += _by_sites(self._sites_with(Kind.EMPTY, features), "{} is empty at {}.")
        self.warnings += _by_sites(
            self._sites_with(Kind.NUMBER, categories),
            "{} holds numbers at {}, but also words elsewhere, so it is read as categories. List "
            "the words under `missing` if that is what they mean, or else the column under "
            "`categorical`.",
        )
        said = {name: text for name, own in labels.items() if (text := _on_labels(name, own))}
        self.warnings += list(said.values())[:_MOST_SAID]
        if unsaid := list(said)[_MOST_SAID:]:
            self.warnings.append(f"The sites' levels also differ in {some(unsaid)}.")
        levels = {category.name: category.levels for category in categories}
        self._coded_apart |= {name: levels.get(name, ()) for name in said}

    def _sites_with(self, kind: Kind, features: Iterable[Feature]) -> dict[str, list[str]]:
        return {
            feature.name: [s for s, c in self._by_name[feature.name].items() if c.kind is kind]
            for feature in features
        }


def _on_labels(name: str, labels: Labels) -> str | None:
    if not labels.is_local and (clash := codings.clash_of_levels(labels.by_site)):
        return codings.describe_levels(name, clash)
    if labels.unmatched:
        return codings.describe_unmatched(name, labels.unmatched, is_left_out=labels.is_local)
    return None


def _by_sites(sites_by_column: Mapping[str, Sequence[str]], sentence: str) -> list[str]:
    """One sentence for all the columns that concern the same sites."""
    columns: dict[tuple[str, ...], list[str]] = {}
    for name, sites in sites_by_column.items():
        if sites:
            columns.setdefault(tuple(sorted(sites)), []).append(f"'{name}'")
    return [
        sentence.format(names[0], some(sites))
        + (f" The same goes for {some(names[1:])}." if len(names) > 1 else "")
        for sites, names in columns.items()
    ]
