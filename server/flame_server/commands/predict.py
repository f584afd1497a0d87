"""`flame predict`: a saved model on a table."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from flame_common.data.eligibility import rule_columns, with_eligibility
from flame_common.data.histories.inputs import by_patient
from flame_common.data.row_warnings import row_warnings, unusable_columns
from flame_common.data.schema import Schema
from flame_common.errors import FlameError
from flame_common.explanation import Explainer, Explanation
from flame_common.model import Model, load_model
from flame_common.system.files import require_vacant
from flame_common.system.terminal import counted, log, some
from flame_server.output.csv import write_csv
from flame_server.output.predictions import DECIMALS, ids_of, predictions

_LONG_SECONDS = 60
# The headers of files that this command wrote. A patient's table may have a `risk_5` among others.
_PREDICTIONS = (
    rb"(^|,)prediction,(p_|low,high)"
    rb"|^([^,]*,)?risk_[\d.e+-]+(,(risk_[\d.e+-]+|reason_\d+|effect_\d+|warnings?))*\s*$"
)
_VALUES = rb",(class,probability|of,value),base,"


@dataclass(frozen=True)
class Explaining:
    reasons: int = 3
    effort: float = 1
    values: Path | None = None
    plots: Path | None = None


def predict_file(
    run: Path,
    file: Path,
    out: Path | None,
    explaining: Explaining | None = None,
    *,
    force: bool = False,
) -> None:
    model = load_model(run)
    out = out or Path(f"{file.name.partition('.')[0]}-predictions.csv")
    _check_replaceable(out, "predictions", _PREDICTIONS, "--out")
    if explaining:
        _check_options(explaining, out)
    table = _read(model, file)
    manifest = model.manifest
    _check_columns(manifest.inputs, table, file.name, force=force)
    ids = ids_of(model, table)

    explanation = _explain(model, table, file.name, explaining.effort) if explaining else None
    reasons = explaining.reasons if explaining else 0
    parts = [predictions(model, table, file.name, explanation, reasons)]
    warnings = row_warnings(manifest.inputs, table, file.name)
    warnings = with_eligibility(warnings, manifest, table, file.name)
    if is_marked := warnings.texts.any():
        parts.append(warnings.texts.to_frame())
    write_csv(out, pd.concat(parts, axis=1))
    for sentence in warnings.summary:
        log.warning("%s", sentence)
    note = "; its last column has each row's warnings" if is_marked else ""
    log.info("Wrote %s%s", out, note)

    if explaining and explanation:
        _write_details(explanation, explaining, ids, synthetic=manifest.synthetic)
    if manifest.synthetic:
        log.info("The model was trained on synthetic data, and says nothing about real patients.")


def _read(model: Model, file: Path) -> pd.DataFrame:
    manifest = model.manifest
    inputs = manifest.inputs
    table = model.mapping.read_table(
        file,
        manifest.table,
        as_text=[*model.text_columns, *([manifest.id] if manifest.id else [])],
        expect=[inputs.source_column(feature) for feature in inputs.features],
        as_codes=model.number_columns,
        id=manifest.id,
    )
    read = f"Read {file.name}: {counted(len(table.frame), 'row')}"
    log.info("%s.", "; ".join([read, *table.notes]))
    return by_patient(inputs, table.frame, file.name, rule_columns(manifest))


def _check_columns(schema: Schema, table: pd.DataFrame, source: str, *, force: bool) -> None:
    """A fault in a whole column moves every prediction, and a mark on each row is easy to miss."""
    if not (faults := unusable_columns(schema, table, source)):
        return
    found = f"In {source}, {some(faults)}."
    if not force:
        raise FlameError(f"{found} Correct the table, or give --force to predict all the same.")
    log.warning("%s", found)


def _explain(model: Model, table: pd.DataFrame, source: str, effort: float) -> Explanation:
    explainer = Explainer(model, effort, may_distil=True)
    if (seconds := explainer.seconds_for(len(table))) > _LONG_SECONDS:
        log.info("Explaining will take roughly %.0f min of one core's time.", seconds / 60)
    return explainer.explain(table, source, progress=True)


def _write_details(
    explanation: Explanation, explaining: Explaining, ids: pd.DataFrame, *, synthetic: bool
) -> None:
    if explaining.values:
        write_csv(explaining.values, _all_values(explanation, ids))
        log.info("Wrote %s", explaining.values)
    if explaining.plots:
        from flame_server.output.charts.explanations import (
            write_plots,  # matplotlib is slow to import
        )

        names = [f"{name} {id}" for name, column in ids.items() for id in column.fillna("")]
        write_plots(explanation, explaining.plots, names, synthetic=synthetic)


def _all_values(explanation: Explanation, ids: pd.DataFrame) -> pd.DataFrame:
    """A row for each patient and class, in which `base` and the columns add up to `probability`."""
    n_patients, n_columns, n_classes = explanation.values.shape
    patients = np.arange(n_patients).repeat(n_classes)
    named = ids.iloc[patients] if len(ids.columns) else pd.DataFrame({"row": patients + 1})
    which, total = ("class", "probability") if explanation.kind == "classes" else ("of", "value")
    totals = {
        which: explanation.classes * n_patients,
        total: explanation.probabilities.ravel().round(DECIMALS),
        "base": np.tile(explanation.base, n_patients).round(DECIMALS),
    }
    values = explanation.values.mT.reshape(-1, n_columns).round(DECIMALS) + 0.0  # no "-0.0"
    by_column = pd.DataFrame(values, columns=explanation.columns)
    return pd.concat([named.reset_index(drop=True), pd.DataFrame(totals), by_column], axis=1)


def _check_options(explaining: Explaining, out: Path) -> None:
    if explaining.reasons < 0:
        raise FlameError("--reasons cannot be negative.")
    if explaining.values:
        _check_replaceable(explaining.values, "values", _VALUES, "--values")
    paths = [path.resolve() for path in (out, explaining.values, explaining.plots) if path]
    if len(set(paths)) < len(paths):
        raise FlameError("--out, --values and --plots need a path each. Change one.")
    # A plot left by another table could be taken for one of these patients'.
    if explaining.plots:
        require_vacant(explaining.plots, "--plots")


def _check_replaceable(path: Path, contents: str, header: bytes, flag: str) -> None:
    """A typo in a path must not cost the user a table; an empty file costs nothing."""
    if path.is_file():
        with path.open("rb") as file:
            line = file.readline(10_000)
        if not line or re.search(header, line.replace(b'"', b"")):
            return
    if path.exists():
        raise FlameError(f"{path} exists and holds no earlier {contents}. Give another {flag}.")
