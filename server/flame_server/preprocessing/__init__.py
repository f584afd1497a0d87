"""Agreeing on classes and features, and fitting their preprocessing from sums."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flame_common.errors import FlameError
from flame_common.limits import check_inputs
from flame_common.requests import Census, Describe, Description, Receipt
from flame_common.schema import Schema
from flame_common.settings_file import update
from flame_common.splits import Part
from flame_common.study import Settings, Study
from flame_common.terminal import counted
from flame_server.conversions import count_conversions, require_both_outcomes
from flame_server.federation import Federation
from flame_server.held_out import HeldOut
from flame_server.preprocessing.agreement import Draft, agree
from flame_server.preprocessing.histories import fit_sequences
from flame_server.preprocessing.private import fit_privately
from flame_server.preprocessing.statistics import find_giveaways, fit_features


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


def prepare(federation: Federation, study: Study) -> Prepared:
    held_out = HeldOut(federation, study)
    held_out.check()
    descriptions = federation.collect(Describe(), Description)
    min_sites = max(description.min_sites for description in descriptions.values())
    federation.enrol(descriptions, min_sites)
    conversion = count_conversions(federation, study)
    require_both_outcomes(conversion or {}, study)
    draft = agree(descriptions, study)
    if draft.notice:
        federation.offer(draft.notice, Receipt)
    fit = _fit_privately if study.privacy.epsilon else _fit
    found = fit(federation, draft, study) | {"conversion": conversion}
    prepared = Prepared(sites=federation.sites, min_sites=min_sites, id=draft.id, **found)
    _require_features(prepared.inputs, prepared.left_out)
    check_inputs(len(prepared.inputs.input_names))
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


def _rare_classes(classes: Sequence[str], rows: NDArray[np.float64]) -> Iterator[str]:
    """`rows` is by part, then class. A part that the study does without is lacked by nobody."""
    for name, own in zip(classes, rows.T, strict=True):
        lacked = [part.name.lower() for part in Part if rows[part].any() and not own[part]]
        if not own[Part.TRAIN]:
            yield f"Class '{name}' has no training rows, so it is never predicted."
        elif lacked:
            yield (
                f"Class '{name}' is too rare to split: it has {counted(int(own.sum()), 'row')} "
                f"and no {' or '.join(lacked)} row, so little can be said of it. `classes` "
                "can merge it with another."
            )


def _fit(federation: Federation, draft: Draft, study: Study) -> dict[str, Any]:
    federation.use_schema(draft.schema)
    census = federation.sum(Census())
    if census["unknown_labels"]:
        raise FlameError(
            f"{census['unknown_labels']:.0f} rows have a label in '{study.target}' that too few "
            "patients share for any site to name it. The operators have been shown it. Have it "
            "corrected, or list every class under `classes`."
        )
    if (census["rows"][Part.TRAIN] > 0).sum() < 2:
        raise FlameError(
            f"The training rows hold fewer than two classes of '{study.target}'. "
            f"{next(_rare_classes(draft.schema.classes, census['rows']))} "
            "A classifier needs at least two; check the target and the split."
        )
    features, dropped = fit_features(federation, draft.schema, census)
    schema = update(draft.schema, features=features)
    schema = fit_sequences(federation, schema, study, int(census["rows"][Part.TRAIN].sum()))
    giveaways = [
        f"'{name}' alone all but gives '{study.target}' away. If it is not known at the time "
        "of prediction, leave it out with --ignore."
        for name in find_giveaways(draft.schema, census)
    ]
    return {
        "inputs": schema,
        "rows": {part.name.lower(): tuple(map(int, census["rows"][part])) for part in Part},
        "unlabelled": int(census["unlabelled"]),
        "left_out": draft.left_out | dropped,
        "warnings": (*draft.warnings, *_rare_classes(schema.classes, census["rows"]), *giveaways),
    }
