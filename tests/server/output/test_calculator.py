"""The calculator's answers, with no socket in between."""

import asyncio
import json

import httpx
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flame_common.model import Model, load_model
from flame_server.commands.predict import Explaining, predict_file
from flame_server.output.calculator.app import build_app
from support.calculator import MAPPING, WEIGHTS, history_model
from support.models import random_model

PATIENT = {"patient": "007", "age": 1.25, "smoker": "now", "stroke": 0, "score": -2}
OTHERS = [PATIENT | {"smoker": "pipe", "age": 90}, PATIENT | {"score": None, "stroke": "1"}]
VISITS = [
    {"id": id, "year": year, "score": score, "smoker": "now"}
    for id, year, score in [("b", 2, 1.5), ("a", 0, -1), ("b", 0, 3)]
]
LOCAL = [{"Alter": 0.6, "Raucher": 2, "stroke": 1, "score": 99}]
MODEL = random_model(weights=WEIGHTS).with_manifest(include=("age < 50",))


def post(bodies, path="/predict", model=MODEL, token=None, **options):
    """All at once."""

    async def send():
        transport = httpx.ASGITransport(build_app(model, token))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            texts = [body if isinstance(body, bytes) else json.dumps(body) for body in bodies]
            return await asyncio.gather(*(client.post(path, content=t, **options) for t in texts))

    return asyncio.run(send())


@pytest.mark.parametrize("reasons", [0, 2])
@pytest.mark.parametrize("records", [[PATIENT], [PATIENT, *OTHERS], LOCAL, VISITS])
def test_it_equals_flame_predict(records, reasons, tmp_path):
    (history_model() if records is VISITS else MODEL).save(tmp_path)
    if records is LOCAL:
        (tmp_path / "mapping.yaml").write_text(MAPPING)
    pd.DataFrame(records).to_csv(tmp_path / "in.csv", index=False)
    explaining = Explaining(reasons) if reasons else None
    predict_file(tmp_path, tmp_path / "in.csv", tmp_path / "out.csv", explaining)
    expected = pd.read_csv(tmp_path / "out.csv", dtype={"patient": str}, keep_default_na=False)
    (response,) = post([records], f"/predict?reasons={reasons}", load_model(tmp_path))
    pd.testing.assert_frame_equal(pd.DataFrame(response.json()), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("odd", ["1,234", "0,5", "<3", "secret"])
def test_requests_that_share_a_call_are_answered_as_if_alone(odd, monkeypatch):
    bodies = [[PATIENT], *([other] for other in OTHERS), [PATIENT | {"age": odd}], [PATIENT]]
    alone = [post([body])[0].json() for body in bodies]
    sizes, table_of = [], Model.table_of
    monkeypatch.setattr(Model, "table_of", lambda *a: sizes.append(len(a[1])) or table_of(*a))
    for response, expected in zip(post(bodies), alone, strict=True):
        found = response.json()
        assert found == expected or found == [pytest.approx(expected[0], abs=1e-6)]
    assert max(sizes) > 1


def test_bad_input_gets_a_clear_error_and_is_not_logged(caplog):
    cases = [
        (b"age=3", 400, "Invalid JSON"),
        (b"[" * 10_000, 400, "Invalid JSON"),
        (PATIENT, 400, "Send a JSON list of records"),
        ([PATIENT, 3], 400, "Item 2"),
        ([PATIENT | {"age": [1]}], 400, "'age' in record 1 must be a number, text or null"),
        ([PATIENT | {"age": "secret"}], 400, "'age' in the request must hold numbers"),
        ([{"agee": 1}], 400, "no column 'age'"),
        ([PATIENT | {"smoker": "x" * 1001}], 413, "'smoker' in record 1 is too long"),
        ([{}] * 10_001, 413, "10,000 at most"),
        ([{str(n): 1} for n in range(1001)], 413, "cells"),
        (b" " * (9 << 20), 413, "over 8 MB"),
    ]
    for response, (_, status, text) in zip(post([c[0] for c in cases]), cases, strict=True):
        assert (response.status_code, text in response.json()["error"]) == (status, True), text
    assert post([[PATIENT]], "/predict?reasons=-1")[0].status_code == 400
    assert post([[PATIENT] * 101], "/predict?reasons=1")[0].status_code == 413
    assert post([[]])[0].json() == []
    assert "secret" not in caplog.text


def test_a_column_in_another_unit_is_refused_unless_forced():
    records = [PATIENT | {"score": 500}] * 5
    assert "another unit" in post([records])[0].json()["error"]
    assert len(post([records], "/predict?force=true")[0].json()) == 5


CELLS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)


@given(st.lists(st.dictionaries(st.sampled_from([*PATIENT, "", "AGE"]), CELLS), max_size=3))
def test_any_records_get_an_answer_or_an_error(records):
    responses = post([records, [PATIENT | record for record in records]])
    assert {response.status_code for response in responses} <= {200, 400}


def test_a_failure_does_not_log_its_message(monkeypatch, caplog):
    monkeypatch.setattr(Model, "table_of", lambda *_: {}["secret"])
    (response,) = post([[PATIENT]])
    assert response.status_code == 500
    assert "KeyError" in caplog.text
    assert "secret" not in caplog.text + response.text


def test_it_needs_its_token_or_else_a_loopback_name():
    token = "t" * 20
    assert post([[PATIENT]], token=token)[0].status_code == 401
    (response,) = post([[PATIENT]], token=token, headers={"Authorization": f"Bearer {token}"})
    assert (response.status_code, response.headers["Cache-Control"]) == (200, "no-store")
    (response,) = post([[PATIENT]], headers={"Host": "ward.example"})
    assert (response.status_code, "FLAME_CALCULATOR_TOKEN" in response.text) == (403, True)
