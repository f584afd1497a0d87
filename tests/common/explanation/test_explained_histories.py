"""Explaining a model that reads visits, against Shapley values worked out on the visit table."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest

from flame_common.data.background import background
from flame_common.data.histories.trends import trend_names
from flame_common.data.schema import HistorySchema, Number
from flame_common.model import Model
from flame_common.study import Architecture
from flame_common.study.histories import Conversion, VisitSettings
from flame_server.commands.predict import Explaining, predict_file
from support.models import FEATURES, random_model

SCORE, SMOKER = FEATURES[3], FEATURES[1]
TRENDS = [Number(name=name, median=0, mean=0, scale=1) for name in trend_names("score")]
VISITS = pd.DataFrame(
    {
        "id": ["b", "a", "b", "b", "c", "c"],
        "year": [0, 0, 3, 1, 0, 0.5],
        "score": [2.0, -1, -3, 1, np.nan, 1],
        "smoker": ["now", "once", "never", None, "now", "now"],
    }
)


def model_of(features, weights=None) -> Model:
    clock = VisitSettings(time="year", unit="years")
    history = HistorySchema(id="id", visits=clock, conversion=Conversion(), n_visits=4, span=2)
    architecture = Architecture(model="lstm")
    return random_model(features, weights=weights, id="id", history=history, network=architecture)


def test_values_equal_those_from_mixing_the_visit_tables():
    model = model_of((SCORE, SMOKER), {"network": 1})
    others = background(model.manifest.inputs)
    own = VISITS[VISITS["id"] == "b"].sort_values("year").ffill()

    def worth(coalition):
        # The background's two visits are a span apart, and take the patient's latest values.
        rows = own if "year" in coalition else own.tail(2).assign(year=[0, 2])
        absent = [name for name in ("score", "smoker") if name not in coalition]
        mixed = [rows.assign(id=str(n), **row[absent]) for n, row in others.iterrows()]
        return model.predict_proba(pd.concat(mixed)).mean(axis=0)

    explanation = model.explain(VISITS)
    assert explanation.columns == ["score", "smoker", "year"]
    worths, expected = {}, np.zeros((3, 3))
    for order in permutations(range(3)):
        steps = [frozenset(explanation.columns[at] for at in order[:n]) for n in range(4)]
        worths |= {step: worth(step) for step in steps if step not in worths}
        expected[list(order)] += np.diff([worths[step] for step in steps], axis=0) / 6
    assert np.abs(expected).max(axis=1).min() > 1e-4
    assert explanation.values[0] == pytest.approx(expected, abs=1e-5)


def test_each_patient_gets_reasons_in_the_tables_own_columns(tmp_path):
    model = model_of((SCORE, *TRENDS, SMOKER))
    model.save(tmp_path / "model")
    VISITS.to_csv(tmp_path / "new.csv", index=False)
    explaining = Explaining(values=tmp_path / "all.csv")
    predict_file(tmp_path, tmp_path / "new.csv", tmp_path / "out.csv", explaining)
    written, values = (pd.read_csv(tmp_path / name) for name in ("out.csv", "all.csv"))
    assert list(written["id"]) == list(values["id"][::3]) == ["b", "a", "c"]
    assert "score = -3 (-5 since the first visit)" in list(written.iloc[0])
    assert list(values)[3:] == ["base", "score", "smoker", "year"]
    added = values.loc[:, "base":].sum(axis=1)
    assert list(added) == pytest.approx(model.predict_proba(VISITS).ravel(), abs=1e-5)
    assert model.explain(VISITS).stated([0, 1], [2, 2]) == ["year = 3 visits", "year = 1 visit"]
    assert model.warnings(VISITS.assign(score=np.nan)).tolist() == ["", "", ""]
