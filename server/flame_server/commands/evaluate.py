"""`flame evaluate`: a saved model's figures on a labelled table that it has not seen."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_common import __version__
from flame_common.data.cohort import Cohort
from flame_common.data.columns import MissingColumnError, positions
from flame_common.data.eligibility import unchecked
from flame_common.data.exports.dictionary import DICTIONARY
from flame_common.data.histories.outcomes import count_outcomes
from flame_common.data.manifest import FORMAT_VERSION, Recalibration
from flame_common.data.mapping import MAPPING
from flame_common.data.outcomes.base import Observed
from flame_common.data.schema import Schema
from flame_common.errors import FlameError
from flame_common.model import Model, load_model
from flame_common.scoring import members_to_score, score_rows
from flame_common.scoring.outcomes import score_outcome
from flame_common.scoring.outcomes.rows import PredictedRows
from flame_common.study import CohortSettings
from flame_common.study.file import update
from flame_common.study.rules import parse_rules
from flame_common.system.files import require_vacant, write_atomically
from flame_common.system.terminal import log
from flame_common.tables import find_column
from flame_server.analyses import recalibration
from flame_server.analyses.recalibration_of_outcomes import Recalibrating
from flame_server.analyses.shift import find_shifts, is_rough
from flame_server.commands.earlier_conversions import as_classes
from flame_server.output import terminal as summaries
from flame_server.output.pages import named
from flame_server.storage.record import Json

_FORMAT = {"format": "flame-evaluation", "format_version": 1}
_SHIFTS_SHOWN = 10


def evaluate_file(
    run: Path, file: Path, out: Path | None = None, recalibrate: Path | None = None
) -> dict[str, Any]:
    model = load_model(run)
    manifest, schema = model.manifest, model.manifest.inputs
    out = out or Path(f"{file.name.partition('.')[0]}-evaluation.json")
    if out.exists() and not _holds_an_evaluation(out):
        raise FlameError(f"{out} exists and holds no earlier evaluation. Give another --out.")
    if recalibrate:
        require_vacant(recalibrate, "--recalibrate")
    cohort = _read(file, model, _cohort_settings(model))
    log.info("%s.", cohort.summary())
    if schema.is_conversion and not schema.scored:
        cohort = as_classes(cohort)
    labels, table, conversion = _labels(cohort, schema), cohort.table_for(schema), None
    if histories := cohort.histories:
        histories.known.check_duplicates(map(schema.source_column, schema.features))
        if histories.outcomes is not None:
            span = cohort.settings.conversion.model_dump(include={"years", "landmark"})
            conversion = span | count_outcomes(histories.outcomes)
    earlier = manifest.recalibration
    # On the rows that it was fitted to, a recalibration is judged only by cross-validation.
    cross_validates = bool(recalibrate or (earlier and earlier.digest == _digest(file)))
    if cross_validates:
        model = model.with_manifest(recalibration=None)
    observed, patients = Observed(labels, cohort.values), _patients(cohort, manifest.id)
    judge = _judge_outcome if schema.scored else _judge_classes
    figures, fitted = judge(model, table, file.name, observed, patients, cross_validates)
    evaluation = {
        **_FORMAT,
        "flame_version": __version__,
        "file": file.name,
        "target": manifest.target,
        "classes": schema.classes,
        "synthetic": manifest.synthetic,
        "rows": len(labels),
        "excluded": cohort.screening.by_rule() if cohort.screening else {},
        "unlabelled": cohort.unlabelled,
        "conversion": conversion,
        **figures,
        "shifts": [asdict(shift) for shift in find_shifts(schema, table, file.name, patients)],
        "shifts_are_rough": any(map(is_rough, schema.features)),
        "recalibrated_to": earlier.file if earlier and not cross_validates else None,
    }
    if recalibrate:
        to_file = Recalibration(**fitted, file=file.name, rows=len(labels), digest=_digest(file))
        _save_copy(model, to_file, recalibrate)
    write_atomically(out, json.dumps(evaluation, indent=1, allow_nan=False).encode())
    _show(evaluation)
    log.info("Wrote %s", out)
    if recalibrate:
        log.info("Wrote the recalibrated model to %s", recalibrate)
    return evaluation


def _judge_classes(
    model: Model,
    table: pd.DataFrame,
    source: str,
    observed: Observed,
    patients: NDArray[np.intp],
    recalibrates: bool,
) -> tuple[Json, Json]:
    """The evaluation's figures, and the fields of a `Recalibration`."""
    labels, classes = observed.labels, model.manifest.inputs.classes
    uncalibrated = model.with_manifest(calibrations={})
    as_trained = {name: uncalibrated.probabilities(name, table, source) for name in model.members}
    found: Json = dict(score_rows(model, as_trained, labels, patients))
    figures = {key: found[key] for key in ("patients", "event", "risk_class", "models", "curves")}
    if not recalibrates:
        return figures | {"recalibration": None}, {}
    fused = model.fuse({name: model.calibrated(name, p) for name, p in as_trained.items()})
    recalibration.check_enough(labels, patients, classes, source)
    figures["recalibration"] = recalibration.assess(fused, labels, patients, classes)
    return figures, recalibration.fit(fused, labels).model_dump()


def _judge_outcome(
    model: Model,
    table: pd.DataFrame,
    source: str,
    observed: Observed,
    patients: NDArray[np.intp],
    recalibrates: bool,
) -> tuple[Json, Json]:
    """The same for a time or a number."""
    outcome = model.manifest.inputs.scored
    assert outcome
    by_member = {name: model.probabilities(name, table, source) for name in model.members}
    rows = PredictedRows.of(members_to_score(model), [(model, by_member)], observed, patients)
    figures: Json = dict(score_outcome(rows.ask, model) or {}, outcome=outcome.model_dump())
    if not recalibrates:
        return figures | {"recalibration": None}, {}
    recalibrating = Recalibrating(outcome, observed, patients, rows.predictions[-1])
    recalibrating.check_enough(source)
    figures["recalibration"] = found = recalibrating.assess()
    return figures, {key: found[key] for key in ("slope", "offsets", "margin")}


def _digest(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def _patients(cohort: Cohort, id: str | None) -> NDArray[np.intp]:
    """By the study's id, which a table for evaluation need not have."""
    if id and not cohort.histories and find_column(cohort.table.columns, id):
        cohort = Cohort.of(
            cohort.source, cohort.settings.model_copy(update={"id": id}), cohort.table
        )
    return cohort.patients


def _save_copy(model: Model, fitted: Recalibration, folder: Path) -> None:
    # The model comes last, so that it is never there without its mapping.
    if model.mapping.file:
        write_atomically(folder / MAPPING, model.mapping.file)
    if model.mapping.dictionary:
        write_atomically(folder / DICTIONARY, model.mapping.dictionary.file)
    note = (
        f"{fitted.notice}\nIts risks suit patients like those, and the study's report does not "
        "describe them.\nThe slope and offsets are in model.json, under `recalibration`.\n"
    )
    write_atomically(folder / "RECALIBRATED.txt", note.encode())
    model.with_manifest(recalibration=fitted, format_version=FORMAT_VERSION).save(folder)


def _holds_an_evaluation(path: Path) -> bool:
    """A typo in --out must not cost the user a table, or a run its metrics."""
    if path.is_dir():
        return False
    with path.open("rb") as file:
        start = file.read(100)
    return not start or str(_FORMAT["format"]).encode() in start


def _read(file: Path, model: Model, settings: CohortSettings) -> Cohort:
    """A table that was chosen by the study's rules beforehand may well lack their columns."""
    try:
        return Cohort.read(file, settings, model.mapping, model.number_columns)
    except MissingColumnError as error:
        rules = parse_rules(settings.include)
        if not (lacking := [rule for rule in rules if rule.column == error.name]):
            raise
    for rule in lacking:
        log.warning("%s", unchecked(rule, file.name))
    include = tuple(rule.text for rule in rules if rule not in lacking)
    return _read(file, model, update(settings, include=include))


def _cohort_settings(model: Model) -> CohortSettings:
    """Labels and histories are read as the study read them."""
    manifest, schema = model.manifest, model.manifest.inputs
    history, outcome = schema.history, {}
    if schema.scored:
        outcome = schema.scored.model_dump(include={"kind", "time", "event", "competing"})
    return CohortSettings(
        **manifest.table.model_dump(),
        **(history.model_dump(include={"id", "visits", "conversion"}) if history else {}),
        target=manifest.target,
        outcome=outcome,
        include=manifest.include,
        features=tuple(dict.fromkeys(map(schema.source_column, schema.features))),
        categorical=tuple(model.text_columns),
    )


def _labels(cohort: Cohort, schema: Schema) -> NDArray[np.intp]:
    if schema.scored:
        return positions(cohort.labels, schema.classes)
    groups = [schema.labels.get(name, (name,)) for name in schema.classes]
    known = [label for group in groups for label in group]
    typed = cohort.column(cohort.settings.target, "the target")
    if ((found := positions(typed, known)) < 0).any():
        raise FlameError(
            f"'{typed.name}' in {cohort.source} holds '{typed[found < 0].iloc[0]}' in data row "
            f"{typed.index[found < 0][0] + 1}, and the model knows only {', '.join(known)}. "
            "Relabel such rows, or leave their label empty."
        )
    return np.repeat(np.arange(len(groups)), list(map(len, groups)))[found]


def _show(evaluation: dict[str, Any]) -> None:
    summaries.show_figures(evaluation, f"rows of {evaluation['file']}", evaluation)
    rows = [
        [
            s["feature"],
            s["of"],
            f"{s['training']:.4g}",
            f"{s['here']:.4g}",
            f"{s['difference']:+.2f}",
        ]
        for s in evaluation["shifts"][:_SHIFTS_SHOWN]
    ]
    header = ["Most shifted", "In its", "Training", "Here", "Standardised difference"]
    log.info("%s\n", summaries.as_table([header, *rows]).lstrip())
    if evaluation["shifts_are_rough"]:
        log.info("The training figures carry the noise of ε, which alone can look like a shift.")
    if other := evaluation["recalibrated_to"]:
        log.info("The model was recalibrated to %s. Any patients from there flatter it.", other)
    if (assessment := evaluation["recalibration"]) and "outcome" in evaluation:
        _show_recalibrated_outcome(evaluation["models"]["fused"], assessment)
    elif assessment:
        _show_recalibration(assessment)
    if evaluation["synthetic"]:
        log.info("The model was trained on synthetic data, and says nothing about real patients.")


def _show_recalibration(assessment: dict[str, Any]) -> None:
    before, after = assessment["before"], assessment["cross_validated"]
    rows = [
        [
            f"Mean risk of {name}",
            *(f"{x:.1%}" for x in (share, before["mean_risk"][name], after["mean_risk"][name])),
        ]
        for name, share in assessment["observed"].items()
    ]
    for key, name in (("brier", "Brier score"), ("log_loss", "Log loss")):
        rows.append([name, "", f"{before[key]:.3f}", f"{after[key]:.3f}"])
    header = ["Recalibration", "Observed", "Before", "After (cross-validated)"]
    log.info("%s\n", summaries.as_table([header, *rows]).lstrip())
    log.info(
        "The slope is %.2f. The other figures are from before recalibration.", assessment["slope"]
    )
    if after["log_loss"] >= before["log_loss"]:
        log.warning("Recalibration does not improve the risks here. Prefer the original model.")


def _show_recalibrated_outcome(before: Json, assessment: Json) -> None:
    after = assessment["cross_validated"]
    keys = ["brier", "observed_expected", "calibration_slope"]
    if "rmse" in before:
        keys = ["rmse", "calibration_intercept", "calibration_slope", "coverage", "width"]
    shown = [key for key in keys if None not in (before[key], after[key])]
    rows = [[named(key), f"{before[key]:z.4g}", f"{after[key]:z.4g}"] for key in shown]
    header = ["Recalibration", "Before", "After (cross-validated)"]
    log.info("%s\n", summaries.as_table([header, *rows]).lstrip())
    log.info("The other figures are from before recalibration.")
    if keys[0] in shown and after[keys[0]] >= before[keys[0]]:
        log.warning("Recalibration does not improve the model here. Prefer the original one.")
