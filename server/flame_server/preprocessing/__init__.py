"""Agreeing on classes and features, and fitting their preprocessing from sums."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from flame_common.computations.control import Receipt
from flame_common.computations.histories import Outcomes
from flame_common.computations.labels import Describe, Description
from flame_common.computations.preprocessing import Census
from flame_common.data.histories.outcomes import count_outcomes, describe_outcomes
from flame_common.data.limits import check_inputs
from flame_common.data.schema import Schema
from flame_common.errors import FlameError
from flame_common.protocol.requests import Scope
from flame_common.study import Settings, Study
from flame_common.study.file import update
from flame_server.federation.federation import Federation
from flame_server.preprocessing.agreement import Draft, agree
from flame_server.preprocessing.census import are_rows_uneven, settle_scope
from flame_server.preprocessing.folds import rows_by_part, settle_folds
from flame_server.preprocessing.histories import fit_sequences
from flame_server.preprocessing.inclusion import Exclusion, Flow, count_exclusions, count_flow
from flame_server.preprocessing.outcomes import fit_outcome
from flame_server.preprocessing.private import fit_privately
from flame_server.preprocessing.statistics import FeatureFit


class Prepared(Settings):
    sites: tuple[str, ...]
    min_sites: int
    id: str | None
    inputs: Schema
    rows: dict[str, tuple[int, ...]]  # by part, then class; under ε, noisy training patients
    fold_rows: tuple[dict[str, tuple[int, ...]], ...] = ()  # the same for each fold's model
    exclusions: tuple[Exclusion, ...] = ()
    flow: Flow | None = None
    unlabelled: int = 0
    left_out: dict[str, str]  # column: why
    warnings: tuple[str, ...]
    giveaways: tuple[str, ...] = ()  # those of the warnings that are of target leakage
    conversion: dict[str, Any] | None = None
    scope: Scope = Scope()
    begun_by: str | None = None  # an earlier release, whose sums the model card must describe


class Method(NamedTuple):
    """All that differs between the plain preprocessing and that under `privacy.epsilon`."""

    fit: Callable[[Federation, Draft, Study], dict[str, Any]]  # fields of `Prepared`
    finds_classes: bool  # if the draft does not, `fit` must
    has_subgroups: bool


def method_for(study: Study) -> Method:
    if study.privacy.epsilon:
        return Method(_fit_privately, finds_classes=False, has_subgroups=False)
    return Method(_fit, finds_classes=True, has_subgroups=True)


def prepare(federation: Federation, study: Study) -> Prepared:
    descriptions = federation.collect(Describe(), Description)
    min_sites = max(description.min_sites for description in descriptions.values())
    federation.enrol(descriptions, min_sites)
    scope = Scope(
        min_patients=max(description.min_patients for description in descriptions.values()),
        # Whatever the policies allow, no input rests on one site of several.
        min_sites=max(min_sites, min(2, len(descriptions))),
    )
    federation.use_schema(federation.setup.inputs, scope)
    conversion = count_conversions(federation, study)
    require_both_outcomes(conversion or {}, study)
    method = method_for(study)
    draft = agree(federation, descriptions, study, find_classes=method.finds_classes)
    if draft.notice:
        federation.offer(draft.notice, Receipt)
    exclusions = count_exclusions(federation.sum, federation.setup)
    found = method.fit(federation, draft, study)
    found |= {"conversion": conversion, "exclusions": exclusions}
    found["flow"] = count_flow(federation.sum, federation.setup, exclusions)
    found["scope"] = federation.setup.scope
    prepared = Prepared(sites=federation.sites, min_sites=min_sites, id=draft.id, **found)
    _require_features(prepared.inputs, prepared.left_out)
    check_inputs(len(prepared.inputs.input_names))
    federation.use_schema(prepared.inputs)
    return prepared


def count_conversions(federation: Federation, study: Study) -> dict[str, Any] | None:
    """The forecast's span, and the patients by outcome."""
    if not study.conversion.years:
        return None
    found = {"years": study.conversion.years, "landmark": study.conversion.landmark}
    return found | count_outcomes(federation.sum(Outcomes())["patients"])


def require_both_outcomes(counts: Mapping[str, int], study: Study) -> None:
    for outcome, advice in (("converted", "to_stage"), ("stable", "slack")):
        if counts.get(outcome) == 0:
            raise FlameError(
                f"No patient counts as {outcome} after {study.conversion.years:g} years, so there "
                f"is nothing to learn. {describe_outcomes(counts)}. Check conversion.years and "
                f"conversion.{advice} against '{study.target}'."
            )


def _require_features(schema: Schema, left_out: dict[str, str]) -> None:
    if not schema.features:
        reasons = "; ".join(f"{name}: {why}" for name, why in list(left_out.items())[:5])
        raise FlameError(f"No column is left to learn from ({reasons or 'there is none'}).")


def _fit_privately(federation: Federation, draft: Draft, study: Study) -> dict[str, Any]:
    _require_features(draft.schema, draft.left_out)
    schema, patients, dropped = fit_privately(federation, draft.schema, study)
    return {
        "inputs": schema,
        "rows": {"train": patients},
        "left_out": draft.left_out | dropped,
        "warnings": draft.warnings,
    }


def _fit(federation: Federation, draft: Draft, study: Study) -> dict[str, Any]:
    federation.use_schema(draft.schema)
    census, fold_rows, on_folds = settle_folds(federation, federation.sum(Census()))
    scope, warnings = settle_scope(federation.setup, census)
    federation.use_schema(update(draft.schema, is_by_patient=are_rows_uneven(census, scope)), scope)
    federation.use_schema(fit_outcome(federation, sum(rows_by_part(census)["train"])))
    features = FeatureFit(federation, sites_can_differ=draft.sites_can_differ)
    return {
        "inputs": fit_sequences(federation, features.fit(), study),
        "rows": rows_by_part(census),
        "fold_rows": fold_rows,
        "unlabelled": int(census["unlabelled"]),
        "left_out": draft.left_out | features.left_out,
        "warnings": (*draft.warnings, *on_folds, *warnings, *features.warnings),
        "giveaways": features.giveaways,
    }
