"""`flame predict`: a saved model on a table."""

from pathlib import Path

import numpy as np
import pandas as pd

from flame_common.errors import FlameError
from flame_common.model import load_model
from flame_common.tables import find_column, read_table
from flame_common.terminal import log
from flame_server.spreadsheets import write_csv


def predict_file(run: Path, file: Path, out: Path | None) -> None:
    model = load_model(run)
    manifest = model.manifest
    features = [feature.name for feature in manifest.inputs.features]
    out = out or Path(f"{file.name.partition('.')[0]}-predictions.csv")
    if out.is_dir() or (out.exists() and not _holds_predictions(out)):
        raise FlameError(f"{out} exists and holds no earlier predictions. Give another --out.")
    table = read_table(
        file,
        sheet=manifest.table.sheet,
        names=manifest.table.columns,
        missing=manifest.table.missing,
        as_text=[*model.text_columns, *([manifest.id] if manifest.id else [])],
        expect=features,
    )
    log.info("; ".join([f"Read {file.name}: {len(table.frame):,} rows", *table.notes]) + ".")
    probabilities = model.fused_probabilities(table.frame, file.name)

    classes = manifest.inputs.classes
    columns = {"prediction": np.array(classes)[model.decide(probabilities)]}
    columns |= {f"p_{name}": p for name, p in zip(classes, probabilities.T.round(8), strict=True)}
    predictions = pd.DataFrame(columns)
    if id_column := manifest.id and find_column(table.frame.columns, manifest.id):
        predictions.insert(0, id_column, table.frame[id_column], allow_duplicates=True)
    write_csv(out, predictions)
    log.info("Wrote %s", out)
    if manifest.synthetic:
        log.info("The model was trained on synthetic data, and says nothing about real patients.")


def _holds_predictions(path: Path) -> bool:
    """A slip in --out must not cost the user a table; an empty file costs nothing."""
    with path.open("rb") as file:
        header = file.readline(10_000)
    return not header or b"prediction,p_" in header.replace(b'"', b"")
