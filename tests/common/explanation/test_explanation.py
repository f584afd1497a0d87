import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flame_common.data.background import background
from flame_common.data.schema import Category, Number, Schema
from flame_common.errors import FlameError
from flame_common.explanation.shapley import Game, SamplingPlan, solver
from support.models import FEATURES, random_model

TOLERANCE = 1e-5  # as docs/reference/predicting.md states
PATIENTS = pd.DataFrame(
    {
        "age": [1.3, np.nan, -0.7],
        "smoker": ["now", "pipe", None],
        "stroke": [1.0, 0.0, 0.0],
        "score": [-2.0, 0.4, 3.1],
    }
)
# In a process of its own: shap brings an OpenMP runtime, and may import LightGBM.
SHAP = """
import sys
sys.modules["lightgbm"] = None
import numpy as np, pandas as pd, shap
from flame_common.data.background import background
from flame_common.model import load_model
model = load_model("model")
others, patients = background(model.manifest.inputs), pd.read_csv("patients.csv")
def predict(rows):
    return model.predict_proba(pd.DataFrame(rows, columns=others.columns))
# With so few columns, KernelExplainer tries every coalition.
explainer = shap.KernelExplainer(predict, others.to_numpy(object))
values = explainer.shap_values(patients.to_numpy(object), l1_reg=False, silent=True)
np.savez("shap.npz", values=values, base=explainer.expected_value)
"""


def numbers(count):
    return tuple(Number(name=f"x{n}", median=0, mean=0, scale=1) for n in range(count))


def rows_of(features, count, seed=0):
    values = np.random.default_rng(seed).normal(size=(count, len(features)))
    return pd.DataFrame(values, columns=[feature.name for feature in features])


def test_the_fusion_of_three_members_agrees_with_the_shap_library(tmp_path):
    model = random_model()
    model.save(tmp_path / "model")
    PATIENTS.to_csv(tmp_path / "patients.csv", index=False)
    subprocess.run([sys.executable, "-c", SHAP], cwd=tmp_path, check=True)
    expected, explanation = np.load(tmp_path / "shap.npz"), model.explain(PATIENTS)
    assert np.abs(expected["values"]).max() > 0.1
    assert explanation.values == pytest.approx(expected["values"], abs=TOLERANCE)
    assert explanation.base == pytest.approx(expected["base"], abs=TOLERANCE)


@settings(max_examples=12)
@given(
    n_features=st.sampled_from([1, 3, 9, 40, 150]),
    classes=st.sampled_from([("0", "1"), ("a", "b", "c", "d")]),
    effort=st.sampled_from([0.001, 0.25, 1]),
)
def test_values_add_up_to_the_fused_probabilities(n_features, classes, effort):
    model, table = random_model(numbers(n_features), classes), rows_of(numbers(n_features), 3)
    table.iloc[0], table.iloc[1, 0] = np.nan, 1e9
    explanation = model.explain(table, effort)
    total = explanation.base + explanation.values.sum(axis=1)
    assert total == pytest.approx(model.predict_proba(table), abs=TOLERANCE)
    assert explanation.values.sum(axis=2) == pytest.approx(0, abs=TOLERANCE)


def test_sampling_closes_in_on_the_exact_values():
    features = numbers(12)  # one more than can lead
    model = random_model(features, weights={"trees": 0.6, "linear": 0.4})
    table = rows_of(features, 4)
    exact = model.explain(table, effort=100).values
    usual, more = (np.abs(model.explain(table, e).values - exact).max() for e in (1, 16))
    assert np.abs(exact).max() > 0.15
    assert usual < 0.05
    assert 0 < more < 0.02


def test_among_many_columns_the_few_that_matter_get_their_exact_values():
    def predict(rows):
        # The rare flag is 0 in the patients and in most of the background, yet has an effect.
        odds = np.exp(3 * (rows[:, 7] > 0) * (rows[:, 90] > -0.5) + rows[:, 150] + 4 * rows[:, 199])
        return np.stack([1 / (1 + odds), odds / (1 + odds)], axis=1).astype(np.float64)

    features = (*numbers(199), FEATURES[2])
    others = background(Schema(classes=(), features=features)).to_numpy(np.float32)
    patients = rows_of(features, 5).assign(stroke=0).to_numpy(np.float32)
    matter = [7, 90, 150, 199]
    owners = np.zeros(200, np.intp)
    owners[matter] = range(4)
    exact = solver(Game(predict, others, owners, 4), SamplingPlan.within(2048, 4, 32))(patients)
    found = solver(Game(predict, others, np.arange(200), 200), SamplingPlan.within(2048, 200, 32))(
        patients
    )
    assert found[:, matter] == pytest.approx(exact, abs=0.02)
    assert np.delete(found, matter, axis=1) == pytest.approx(0, abs=1e-9)


def test_an_explanation_depends_on_no_other_row():
    model, table = random_model(numbers(20)), rows_of(numbers(20), 20)
    alone = model.explain(table.iloc[[17], ::-1]).values[0]
    assert alone == pytest.approx(model.explain(table).values[17], abs=1e-5)


def test_the_background_follows_the_schemas_statistics():
    tick_box = Category(name="frail", levels=("x",), mode=None, shares=(0.25,))
    released = Category(name="sex", levels=("F", "M"), mode="M")  # format 1 has no shares
    others = background(Schema(classes=(), features=(*FEATURES, tick_box, released)))
    assert (others["age"].mean(), others["age"].std(ddof=0)) == pytest.approx((0.2, 1))
    assert others["age"].median() == pytest.approx(0, abs=0.02)
    assert others["stroke"].value_counts().to_dict() == {0: 29, 1: 3}
    assert others["smoker"].value_counts().to_dict() == {"never": 16, "now": 6, "once": 10}
    sparse = FEATURES[0].model_copy(update={"gaps": 0.25})
    assert background(Schema(classes=(), features=(sparse,)))["age"].count() == 24
    assert (others["frail"].count(), set(others["sex"])) == (8, {"M"})


def test_reasons_are_the_largest_values_of_the_predicted_class():
    model = random_model()
    explanation = model.explain(PATIENTS)
    reasons = explanation.reasons(9)
    assert list(reasons)[-2:] == ["reason_4", "effect_4"]
    for row, label in enumerate(model.predict(PATIENTS)):
        values = explanation.of_class(label).iloc[row]
        assert reasons["reason_1"][row].startswith(values.abs().idxmax())
        assert reasons["effect_1"][row] == round(values[values.abs().idxmax()], 3)
    assert {"age = 1.3", "age is missing", "smoker = pipe"} <= set(reasons.to_numpy().ravel())
    with pytest.raises(FlameError, match="not one of the classes: CN, MCI, AD"):
        explanation.of_class("SMC")


def test_results_line_up_with_the_users_own_index():
    model, table = random_model(), PATIENTS.set_axis(["c", "a", "b"])
    joined = table.join([model.explain(table).reasons(1), model.warnings(table)])
    assert joined["warnings"]["a"] == "smoker has an unknown category."
    assert joined["effect_1"].notna().all()


def test_no_rows_give_an_empty_explanation():
    assert random_model().explain(PATIENTS[:0]).reasons().shape == (0, 6)
