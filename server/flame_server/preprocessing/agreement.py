"""From the sites' descriptions to one list of classes and features, matched by name."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from flame_common.computations.control import Receipt
from flame_common.computations.labels import ColumnDescription, Description, Notify
from flame_common.data.columns import (
    NEVER_FEATURES,
    Kind,
    blank_class_advice,
    is_named_like_patients,
    natural_order,
)
from flame_common.data.limits import check_classes
from flame_common.data.outcomes.reading import strata
from flame_common.data.schema import Category, Feature, Number, Schema
from flame_common.errors import FlameError, suggest
from flame_common.study import Study
from flame_common.study.file import update
from flame_common.system.terminal import some
from flame_common.tables import column_key
from flame_server.federation.federation import Federation
from flame_server.preprocessing.disagreements import Disagreements
from flame_server.preprocessing.histories import with_trends
from flame_server.preprocessing.labels import share_labels
from flame_server.preprocessing.outcomes import draft_outcome

AT_TOO_FEW_SITES = "too few sites have it"


@dataclass(frozen=True)
class Draft:
    schema: Schema  # its statistics are placeholders
    id: str | None
    left_out: dict[str, str]
    warnings: list[str]
    notice: Notify | None  # what the sites' operators should hear of
    sites_can_differ: bool  # unlike shares of one table that were dealt at random


def agree(
    federation: Federation,
    descriptions: Mapping[str, Description],
    study: Study,
    *,
    find_classes: bool = True,
) -> Draft:
    by_name = _match_columns(descriptions)
    ignored = {name for description in descriptions.values() for name in description.ignored}
    for name in study.ignore:
        if name not in ignored:
            raise FlameError(f"No table has the column '{name}' to ignore.{suggest(name, by_name)}")

    _require_one_key(descriptions)

    left_out = dict.fromkeys(study.ignore, "ignored")
    if study.id_column:
        left_out[study.id_column] = "id"
    if (time := study.visits.time) and column_key(time) not in map(column_key, by_name):
        left_out.setdefault(time, "the visits' time, unless listed under features")
    if study.outcome.time and not study.conversion.years:
        left_out.setdefault(study.outcome.time, "the time to the event")
    # Under ε nothing shows how a column is distributed, so no value could be drawn for it.
    fewest = len(descriptions) if study.privacy.epsilon else federation.setup.scope.min_sites
    disagreements = Disagreements(descriptions, by_name, study, fewest)
    textual = []
    for name, by_site in by_name.items():
        kinds = {column.kind for column in by_site.values()} - {Kind.EMPTY}
        if len(by_site) < fewest:
            left_out[name] = AT_TOO_FEW_SITES
        elif why := _why_unusable(kinds):
            left_out[name] = why
        elif kinds != {Kind.NUMBER} and Kind.UNJUDGED not in kinds:
            _require_one_kind(federation, name, by_site)
            textual.append(name)

    patchy = [name for name, by_site in by_name.items() if len(by_site) < len(descriptions)]
    # A site passes over a column that it lacks only once it knows that the study can do without.
    optional = [
        Category(name=name, levels=(), mode=None, is_patchy=True)
        for name in patchy
        if name in textual
    ]
    if optional:
        federation.use_schema(Schema(classes=(), features=tuple(optional)))
    scored = draft_outcome(study, descriptions)
    with_target = find_classes and not (study.classes or scored)
    labels = share_labels(federation, textual, study, with_target=with_target)
    shared_classes = labels[study.target].shared if study.target in labels else ()
    classes = strata(study.outcome) if scored else _classes(descriptions, shared_classes, study)
    if find_classes and not scored and len(classes) < 2:
        found = f"only the class '{classes[0]}'" if classes else "no class"
        raise FlameError(
            f"'{study.target}' has {found} that enough patients share. A classifier needs at "
            "least two; check the target, or list the classes under `classes`. "
            + blank_class_advice(study.target)
        )
    features: list[Feature] = []
    for name in by_name:
        if name in textual and (labels[name].is_local or not labels[name].shared):
            left_out[name] = "labels that too few sites or patients share"
        elif name in textual:
            features.append(Category(name=name, levels=labels[name].shared, mode=None))
        elif name not in left_out:
            features.append(Number(name=name, median=0, mean=0, scale=1))
    features = [update(f, is_patchy=True) if f.name in patchy else f for f in features]
    disagreements.compare(features, {name: labels[name] for name in textual})

    ids = sorted(description.id for description in descriptions.values() if description.id)
    first_identifier = next((name for name, why in left_out.items() if why == "id"), None)
    schema = Schema(
        classes=classes,
        features=tuple(features),
        preprocessing=study.preprocessing,
        labels=study.classes if isinstance(study.classes, dict) else {},
        scored=scored,
    )
    patient_key = ids[0] if ids else first_identifier
    schema = with_trends(schema, study, patient_key)
    return Draft(
        schema,
        patient_key,
        left_out,
        disagreements.warnings,
        disagreements.notice,
        disagreements.can_differ,
    )


def _require_one_key(descriptions: Mapping[str, Description]) -> None:
    """A small site's few ids can pass for a code, and it would then count its rows as patients."""
    for key in sorted({own.id for own in descriptions.values() if own.id}):
        missed = [site for site, own in descriptions.items() if not own.id and _has(own, key)]
        if missed:
            raise FlameError(
                f"Some sites take '{key}' for the patient's id, but the rows at {some(missed)} do "
                f"not show that it is. Give --id '{key}', or --id none if every row is a different "
                "patient."
            )


def _has(description: Description, key: str) -> bool:
    """A site whose policy forbids its id does not report that id, but uses it."""
    unused = description.named_like_ids if is_named_like_patients(key) else description.ignored
    return column_key(key) in map(column_key, (*description.columns, *unused))


def _classes(
    descriptions: Mapping[str, Description], shared: Iterable[str], study: Study
) -> tuple[str, ...]:
    """Unlike a feature's label, a class may be common at a single site."""
    common = (label for description in descriptions.values() for label in description.labels)
    classes = tuple(study.classes or natural_order([*common, *shared]))
    check_classes(len(classes), study.target)
    return classes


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


def _why_unusable(kinds: Collection[Kind]) -> str | None:
    if not kinds:
        return "empty"
    return next((why for kind, why in NEVER_FEATURES.items() if kind in kinds), None)


def _require_one_kind(
    federation: Federation, name: str, by_site: Mapping[str, ColumnDescription]
) -> None:
    kinds = {column.kind for column in by_site.values()}
    if Kind.CODES not in kinds and kinds & {Kind.NUMBER, Kind.STRAY_TEXT}:
        federation.offer(Notify(unshared=(), coded_apart={name: ()}), Receipt)
        textual = [s for s, own in by_site.items() if own.kind in (Kind.TEXT, Kind.STRAY_TEXT)]
        raise FlameError(
            f"'{name}' holds numbers, but also text at {some(textual)}, where the operator has "
            "been shown it. Correct or recode it there (see the kit's mapping.yaml), list that "
            "text under `missing`, or list the column under `categorical` or `ignore`."
        )
