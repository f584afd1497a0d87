"""Predicting from a synthetic table in which a column is blank, or in another unit."""

import numpy as np
import pandas as pd
import pytest

from flame_common.errors import FlameError
from flame_server.commands.predict import predict_file
from support.local import study_on
from support.tables import patients


def with_labs(rows, seed):
    rng = np.random.default_rng(seed)
    return patients(rows, seed).assign(
        creatinine=rng.lognormal(4.5, 0.4, rows).round(),
        weight=rng.normal(75, 13, rows).round(1),
        crp=rng.lognormal(2, 1.2, rows).round(1),
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labs")
    return study_on(folder, with_labs(400, 0), network__model="none", trees__rounds=2).folder


def predicted(run, folder, table, **options):
    table.to_csv(folder / "new.csv", index=False)
    predict_file(run, folder / "new.csv", folder / "out.csv", **options)
    return pd.read_csv(folder / "out.csv")


@pytest.mark.parametrize(
    ("column", "factor", "said"),
    [
        ("creatinine", 1 / 88.4, "another unit"),
        ("weight", 2.2, "another unit"),
        ("crp", 0.1, "another unit"),
        ("creatinine", np.nan, "blank in every row"),
    ],
)
def test_a_whole_column_stops_the_command_unless_forced(run, tmp_path, column, factor, said):
    new = with_labs(100, 1)
    new[column] *= factor
    with pytest.raises(FlameError, match=f"'{column}' .*{said}.*--force"):
        predicted(run, tmp_path, new)
    assert not (tmp_path / "out.csv").exists()
    marks = predicted(run, tmp_path, new, force=True)["warnings"]
    assert column != "creatinine" or marks.str.contains(column).all()


def test_single_rows_are_marked_and_sicker_patients_pass(run, tmp_path):
    new = with_labs(400, 1).query("140 < creatinine < 250 and crp < 50").reset_index(drop=True)
    new = new.assign(volume=np.nan)  # which training rows lacked too
    new.loc[[0, 1], "creatinine"] = [1.1, np.nan]
    assert predicted(run, tmp_path, new)["warnings"].dropna().to_dict() == {
        0: "creatinine is out of the training range.",
        1: "creatinine is blank, unlike the training rows.",
    }
