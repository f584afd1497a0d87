"""The calculator on models of the time to an event, and of a number."""

import asyncio
import re

import httpx
import numpy as np
import pandas as pd
import pytest

from flame_common.data.outcomes import Continuous, Survival
from flame_common.members.linear.predictor import Linear
from flame_common.model import Model
from flame_common.study.file import update
from flame_server.commands.predict import predict_file
from flame_server.output.calculator.app import build_app
from support.models import FEATURES, random_model

# Over ten days, the average patient's hazard is 0.1 a day.
SURVIVAL = Survival(time="days", horizons=(2, 10), ends=(10,), hazards=((1.0,),), censoring=(0,))
NUMBER = Continuous(mean=24, scale=4, ceiling=30)


def model_of(outcome):
    """Its score is the patient's `score`, less 0.5 and halved."""
    manifest = random_model(FEATURES[3:], weights={"linear": 1}).manifest
    classes = ("censored", "event") if outcome is SURVIVAL else ("all",)
    changes = {"calibrations": {}, "decision_weights": (), "format_version": 4, "margin": 2.5}
    inputs = update(manifest.inputs, scored=outcome, classes=classes)
    member = Linear(np.ones((1, 1)), np.zeros(1)).to_bytes()
    return Model(manifest, {"linear": member}).with_manifest(inputs=inputs, **changes)


def post(outcome, path, records):
    transport = httpx.ASGITransport(build_app(model_of(outcome), None))
    client = httpx.AsyncClient(transport=transport, base_url="http://localhost")
    return asyncio.run(client.post(path, json=records))


@pytest.mark.parametrize("outcome", [SURVIVAL, NUMBER])
def test_it_equals_flame_predict(outcome, tmp_path):
    records = [{"score": 2.5}, {"score": -1}]
    model_of(outcome).save(tmp_path)
    pd.DataFrame(records).to_csv(tmp_path / "in.csv", index=False)
    predict_file(tmp_path, tmp_path / "in.csv", tmp_path / "out.csv", None)
    answered = pd.DataFrame(post(outcome, "/predict", records).json())
    pd.testing.assert_frame_equal(answered, pd.read_csv(tmp_path / "out.csv"), rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("outcome", "said"),
    [
        (SURVIVAL, ["Risk of stage by days = 10 93%", "by days = 2 42%", "score = 2.5 +"]),
        (NUMBER, ["Predicted stage 26.0", "interval: 23.5 to 28.5", "score = 2.5 +2.00"]),
    ],
)
def test_the_form_shows_the_closed_form(outcome, said):
    page = post(outcome, "/result", [{"score": 2.5}]).text
    text = " ".join(re.sub("<[^>]*>", " ", page).split())
    assert [each for each in said if each not in text] == [], text
    assert "class" not in text
