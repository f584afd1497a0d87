"""Seeded damage to models, kits, requests and replies gives FLAME's own error, or does no harm."""

import json
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from flame_client import app
from flame_common.computations.labels import Describe, Description
from flame_common.errors import FlameError
from flame_common.model import Model
from flame_common.protocol.kit import Kit
from flame_common.protocol.refusals import earlier_sites, explain
from flame_common.study import Study
from flame_common.transport import flower
from flame_common.transport.wire import pack, payload_of
from flame_server.preprocessing.agreement import agree
from support.damage import NESTED, damage_arrays, damage_bytes, damage_json, damage_pem
from support.local import kind_of
from support.models import random_model
from support.sites import deploy, federate, make_sites
from support.tables import patients

ROWS = pd.DataFrame({"age": [0, None], "smoker": ["now", None], "stroke": 1, "score": 2})


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("name", "member", "damage"),
    [
        ("model.json", "linear", damage_json),
        ("model.json", "linear", damage_bytes),
        ("trees.txt", "trees", damage_bytes),
        ("linear.safetensors", "linear", damage_arrays),
        ("linear.safetensors", "linear", damage_bytes),
        ("network.safetensors", "network", damage_arrays),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_model_is_refused_or_still_gives_probabilities(rng, name, member, damage):
    files, refused = random_model(weights={member: 1}).to_files(), 0
    for _ in range(40):
        try:
            found = Model.from_files({**files, name: damage(rng, files[name])}).predict_proba(ROWS)
        except FlameError:
            refused += 1
        else:
            assert found.sum(axis=1) == pytest.approx(1)
    assert refused > 5


@pytest.mark.parametrize(
    "change",
    [
        {"weights": {}},
        {"weights": {"trees": 0.1}},
        {"decision_weights": [1, 2]},
        {"calibrations": {"trees": {"slope": 1, "offsets": [0]}}},
        {"format_version": "two"},
    ],
)
def test_a_manifest_that_does_not_fit_together_is_refused(change):
    files = random_model(weights={"trees": 1}).to_files()
    for text in (json.dumps(json.loads(files["model.json"]) | change).encode(), NESTED):
        with pytest.raises(FlameError, match=r"model\.json is damaged"):
            Model.from_files({**files, "model.json": text})


def test_trees_cut_short_between_two_rounds_are_refused():
    files = random_model(classes=("a", "b"), weights={"trees": 1}).to_files()
    files["trees.txt"] = files["trees.txt"].rpartition(b"\nTree=")[0]
    with pytest.raises(FlameError, match=r"trees\.txt is damaged"):
        Model.from_files(files).predict(ROWS)


@pytest.mark.parametrize("name", ["kit.yaml", "ca.pem", "certificate.pem", "key.pem"])
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_kit_is_refused_or_is_still_the_sites_own(tmp_path, rng, name):
    make_sites(tmp_path, [patients(20)])
    kit = tmp_path / "kits" / "site-1"
    sound = (kit / name).read_bytes()
    for _ in range(150):
        (kit / name).write_bytes((damage_pem if ".pem" in name else damage_bytes)(rng, sound))
        with suppress(FlameError):
            assert Kit.open(kit, "site").name == "site-001"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A site's gate, and the last request of each kind that it got in a study."""
    folder, requests = tmp_path_factory.mktemp("requests"), {}
    sites = make_sites(folder, [patients(80)], require_masking=False, min_sites=1)

    def record(site, message, answer):
        requests[kind_of(message)] = flower.to_bytes(message)
        return answer()

    quick = {"trees__rounds": 3, "network__rounds": 1, "linear__enabled": True}
    deploy(folder / "run", sites, record, privacy__secure_aggregation=False, **quick)
    return app._gate(**sites[0]), requests


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_request_is_refused_without_a_traceback(recorded, rng, caplog):
    (gate, requests), refused = recorded, 0
    for data in requests.values():
        for part in ["request", "payload", "payload", "setup"] * 4:
            message = flower.from_bytes(data)
            content = message.content
            if part == "payload":
                content[part] = pack(damage_arrays(rng, payload_of(content)))[part]
            else:
                content["fields"][part] = damage_json(
                    rng, content["fields"][part].encode()
                ).decode()
            refused += gate.respond(message).has_error()
    assert refused > 50
    assert [record.exc_info[1] for record in caplog.records if record.exc_info] == []


@pytest.mark.parametrize(
    ("kind", "name", "shape"),
    [("Grow", "splits.values", (0, 2, 10**9)), ("CountDigits", "edges", (10**9, 0, 11))],
)
def test_an_empty_array_cannot_ask_for_gigabytes(recorded, kind, name, shape):
    gate, requests = recorded
    message = flower.from_bytes(requests[kind])
    arrays = safetensors.numpy.load(payload_of(message.content)) | {name: np.zeros(shape)}
    message.content["payload"] = pack(safetensors.numpy.save(arrays))["payload"]
    assert explain(gate.respond(message).error.reason) == "could not read the request"


def test_a_damaged_description_is_refused_or_agreed_on(tmp_path, rng):
    federation = federate(make_sites(tmp_path, [patients(80)], min_sites=1))
    (sound,) = federation.collect(Describe(), Description).values()
    for _ in range(200):
        try:
            other = Description.model_validate_json(damage_json(rng, sound.model_dump_json()))
        except ValueError:  # which the dispatcher reports as a malformed reply
            continue
        with suppress(FlameError):
            draft = agree(federation, {"a": sound, "b": other}, Study(target="stage"))
            assert {"AD", "CN", "MCI"} <= set(draft.schema.classes)


@pytest.mark.parametrize(
    "code", [NESTED.decode(), "[[], 1]", '["NONE", ""]', "7", "\0"], ids=range(5)
)
def test_a_damaged_refusal_is_not_shown(code):
    assert explain(code) == "is not connected, or was refused" and not earlier_sites(code)
