"""Where the sites' descriptions differ in a way that someone should know of before training."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from flame_common.columns import Kind, natural_order
from flame_common.errors import FlameError
from flame_common.label_requests import ColumnDescription, Description, Notify
from flame_common.schema import Category, Feature
from flame_common.study import Study
from flame_common.terminal import some
from flame_server.preprocessing.codings import check_labels, clash_of_levels, describe_levels

_MOST_SAID = 10


def find_disagreements(
    descriptions: Mapping[str, Description],
    by_name: Mapping[str, Mapping[str, ColumnDescription]],
    features: Sequence[Feature],
    study: Study,
) -> tuple[list[str], Notify | None]:
    """Return the admin's warnings, and what the operators are told."""
    if len(study.data) == 1 and not study.site_column:  # shares of one table, dealt at random
        return [], None
    lacking = {
        name: [site for site in descriptions if site not in by_site]
        for name, by_site in by_name.items()
        if len(by_site) < len(descriptions)
    }
    warnings = _by_sites(lacking, "{} is left out: it is missing or withheld at {}.")
    if len(lacking) > len(by_name) / 2:
        raise FlameError(
            f"The sites share only {len(by_name) - len(lacking)} of {len(by_name)} columns. "
            f"{warnings[0]} Align their names, in the tables or in each kit's mapping.yaml, or "
            "list the shared ones under `features`."
        )

    def sites_with(kind: Kind, chosen: Iterable[Feature]) -> dict[str, list[str]]:
        return {f.name: [s for s, c in by_name[f.name].items() if c.kind is kind] for f in chosen}

    categories = [feature for feature in features if isinstance(feature, Category)]
    warnings += _by_sites(sites_with(Kind.EMPTY, features), "{} is empty at {}.")
    warnings += _by_sites(
        sites_with(Kind.NUMBER, categories),
        "{} holds numbers at {}, but also words elsewhere, so it is read as categories. List the "
        "words under `missing` if that is what they mean, or else the column under `categorical`.",
    )
    coded_apart: dict[str, tuple[str, ...]] = {}
    for feature in categories:
        if clash := clash_of_levels({site: c.levels for site, c in by_name[feature.name].items()}):
            warnings += [describe_levels(feature.name, clash)] * (len(coded_apart) < _MOST_SAID)
            coded_apart[feature.name] = feature.levels
    if len(coded_apart) > _MOST_SAID:
        warnings.append(f"The sites' levels also differ in {some(list(coded_apart)[_MOST_SAID:])}.")
    labels = {site: description.labels for site, description in descriptions.items()}
    if about_labels := check_labels(labels, study.target):
        warnings = about_labels + warnings
        coded_apart[study.target] = tuple(natural_order(chain(*labels.values())))
    # The name of a column that few sites have is not passed on to the rest.
    unshared = tuple(name for name, sites in lacking.items() if 2 * len(sites) <= len(descriptions))
    notice = Notify(unshared=unshared, coded_apart=coded_apart)
    return warnings, notice if unshared or coded_apart else None


def _by_sites(sites_by_column: Mapping[str, Sequence[str]], sentence: str) -> list[str]:
    """One sentence for all the columns that concern the same sites."""
    columns: dict[tuple[str, ...], list[str]] = {}
    for name, sites in sites_by_column.items():
        if sites:
            columns.setdefault(tuple(sorted(sites)), []).append(f"'{name}'")
    return [
        sentence.format(names[0], some(sites))
        + f" The same goes for {some(names[1:])}." * (len(names) > 1)
        for sites, names in columns.items()
    ]
