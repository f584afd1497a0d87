"""Agreeing on classes and features, and fitting their preprocessing from sums."""

from typing import Any

import numpy as np

from flame_common.computations.labels import Describe, Description
from flame_common.computations.preprocessing import Census
from flame_common.data.limits import check_inputs
from flame_common.data.schema import Schema
from flame_common.data.splits import Part
from flame_common.errors import FlameError
from flame_common.members.trees.depth import safe_depth
from flame_common.protocol.requests import Receipt, Scope
from flame_common.study import Settings, Study
from flame_server.analyses.held_out import HeldOut
from flame_server.federation.federation import Federation
from flame_server.preprocessing.agreement import Draft, agree
from flame_server.preprocessing.census import settle_scope
from flame_server.preprocessing.conversions import count_conversions, require_both_outcomes
from flame_server.preprocessing.histories import fit_sequences
from flame_server.preprocessing.private import fit_privately
from flame_server.preprocessing.statistics import FeatureFit


class Prepared(Settings):
    sites: tuple[str, ...]
    min_sites: int
    id: str | None
    inputs: Schema
    rows: dict[str, tuple[int, ...]]  # by part, then class; under ε, noisy training patients
    unlabelled: int = 0
    left_out: dict[str, str]  # column: why
    warnings: tuple[str, ...]
    conversion: dict[str, Any] | None = None
    scope: Scope = Scope()

    def class_counts(self, *, refit: bool = False) -> tuple[int, ...]:
        """The rows of each class that are learnt from."""
        counts = np.array(self.rows["train"])
        if refit:
            added = np.array(self.rows["validation"])
            added[list(self.scope.thin_classes)] = 0
            counts += added
        counts[list(self.scope.rare_classes)] = 0
        return tuple(counts.tolist())

    def tree_depth(self, study: Study) -> int:
        if not study.privacy.cell_noise:  # then the cells give the rows away at any depth
            return study.trees.depth
        patients = sum(self.class_counts()) / self.scope.rows_a_patient
        return min(study.trees.depth, safe_depth(self.inputs, patients))

    @property
    def can_refit(self) -> bool:
        """Validation rows of one class alone would only tilt the model towards it."""
        if "validation" not in self.rows:
            return False
        return bool(
            np.count_nonzero(np.subtract(self.class_counts(refit=True), self.class_counts())) > 1
        )


def prepare(federation: Federation, study: Study) -> Prepared:
    held_out = HeldOut(federation, study)
    held_out.check()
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
    draft = agree(federation, descriptions, study)
    if draft.notice:
        federation.offer(draft.notice, Receipt)
    fit = _fit_privately if study.privacy.epsilon else _fit
    found = fit(federation, draft, study) | {"conversion": conversion}
    found["scope"] = federation.setup.scope
    prepared = Prepared(sites=federation.sites, min_sites=min_sites, id=draft.id, **found)
    _require_features(prepared.inputs, prepared.left_out)
    check_inputs(len(prepared.inputs.input_names))
    is_grown = study.trees.mode == "federated" and not study.privacy.epsilon
    if is_grown and (depth := prepared.tree_depth(study)) < study.trees.depth:
        warning = (
            f"The trees are held to a depth of {depth}: the features have so few combinations "
            "that the histograms of deeper trees could be solved for patients' rows."
        )
        prepared = prepared.model_copy(update={"warnings": (*prepared.warnings, warning)})
    federation.use_schema(prepared.inputs)
    held_out.check(prepared.inputs)
    return prepared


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
    census = federation.sum(Census())
    scope, warnings = settle_scope(federation.setup, census)
    federation.use_schema(draft.schema, scope)
    features = FeatureFit(federation)
    return {
        "inputs": fit_sequences(federation, features.fit(), study),
        "rows": {part.name.lower(): tuple(map(int, census["rows"][part])) for part in Part},
        "unlabelled": int(census["unlabelled"]),
        "left_out": draft.left_out | features.left_out,
        "warnings": (*draft.warnings, *warnings, *features.warnings),
    }
