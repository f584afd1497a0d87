"""From the sites' descriptions to one list of classes and features, matched by name."""

from collections.abc import Mapping
from dataclasses import dataclass

from flame_common.columns import NEVER_FEATURES, Kind, natural_order
from flame_common.errors import FlameError, suggest
from flame_common.label_requests import ColumnDescription, Description, Notify
from flame_common.limits import check_classes
from flame_common.schema import Category, Feature, Number, Schema
from flame_common.study import Study
from flame_common.tables import column_key
from flame_common.tables.numerals import is_number
from flame_common.terminal import some
from flame_server.federation import Federation
from flame_server.preprocessing.disagreements import find_disagreements
from flame_server.preprocessing.histories import with_trends


@dataclass(frozen=True)
class Draft:
    schema: Schema  # its statistics are placeholders
    id: str | None
    left_out: dict[str, str]
    warnings: list[str]
    notice: Notify | None  # what the sites' operators should hear of


def agree(federation: Federation, descriptions: Mapping[str, Description], study: Study) -> Draft:
    classes = tuple(
        study.classes or natural_order(n for d in descriptions.values() for n in d.labels)
    )
    check_classes(len(classes), study.target)
    if len(classes) < 2 and not study.privacy.epsilon:
        found = f"only the class '{classes[0]}'" if classes else "no class"
        raise FlameError(
            f"'{study.target}' has {found} that enough patients share. A classifier needs at "
            "least two; check the target, or list the classes under `classes`."
        )
    by_name = _match_columns(descriptions)
    ignored = {name for description in descriptions.values() for name in description.ignored}
    for name in study.ignore:
        if name not in ignored:
            raise FlameError(f"No table has the column '{name}' to ignore.{suggest(name, by_name)}")

    features = []
    left_out = dict.fromkeys(study.ignore, "ignored")
    if study.id_column:
        left_out[study.id_column] = "id"
    if (time := study.visits.time) and column_key(time) not in map(column_key, by_name):
        left_out.setdefault(time, "the visits' time, unless listed under features")
    for name, by_site in by_name.items():
        if len(by_site) < len(descriptions):
            left_out[name] = "not at every site"
        elif isinstance(judged := _judge(name, by_site), str):
            left_out[name] = judged
        else:
            features.append(judged)
    warnings, notice = find_disagreements(descriptions, by_name, features, study)
    ids = sorted(description.id for description in descriptions.values() if description.id)
    first_identifier = next((name for name, why in left_out.items() if why == "id"), None)
    schema = Schema(
        classes=classes,
        features=tuple(features),
        preprocessing=study.preprocessing,
        labels=study.classes if isinstance(study.classes, dict) else {},
    )
    return Draft(
        with_trends(schema, study), ids[0] if ids else first_identifier, left_out, warnings, notice
    )


def _match_columns(
    descriptions: Mapping[str, Description],
) -> dict[str, dict[str, ColumnDescription]]:
    """Group columns by key, in an order and a spelling that no site's name affects."""
    spelling: dict[str, str] = {}
    by_name: dict[str, dict[str, ColumnDescription]] = {}
    for site in sorted(descriptions, key=lambda site: list(descriptions[site].columns)):
        for name, column in descriptions[site].columns.items():
            by_name.setdefault(spelling.setdefault(column_key(name), name), {})[site] = column
    return by_name


def _judge(name: str, by_site: Mapping[str, ColumnDescription]) -> Feature | str:
    """The feature that a column makes, or why it makes none."""
    kinds = {column.kind for column in by_site.values()} - {Kind.EMPTY}
    if not kinds:
        return "empty"
    for kind, why in NEVER_FEATURES.items():
        if kind in kinds:
            return why
    if kinds == {Kind.NUMBER} or Kind.UNJUDGED in kinds:
        return Number(name=name, median=0, mean=0, scale=1)
    if Kind.CODES not in kinds and kinds & {Kind.NUMBER, Kind.STRAY_TEXT}:
        textual = [
            s for s, column in by_site.items() if column.kind in (Kind.TEXT, Kind.STRAY_TEXT)
        ]
        words = [
            level for site in textual for level in by_site[site].levels if not is_number(level)
        ]
        raise FlameError(
            f"'{name}' holds numbers, but also text at {some(textual)}"
            + f" ({some(natural_order(words), 4)})" * bool(words)
            + ". Correct or recode it there (see the kit's mapping.yaml), list that text under "
            "`missing`, or list the column under `categorical` or `ignore`."
        )
    levels = natural_order(level for column in by_site.values() for level in column.levels)
    if not levels:
        return "values too rare to share"
    return Category(name=name, levels=tuple(levels), mode=None)
