"""Codes, blanks and encodings keep their meaning from the table to the predictions."""

import json

import numpy as np
import pandas as pd
import pytest

from flame_common.data.cohort import Cohort
from flame_common.data.mapping import SiteMapping
from flame_common.errors import FlameError
from flame_common.model import Model
from flame_common.study import CohortSettings
from flame_common.study.file import parse_override
from flame_server import load_model
from flame_server.commands.evaluate import evaluate_file
from support.local import study_on

RISKS = {"042": 0.9, "0042": 0.1, "117": 0.1, "0117": 0.9}
STUDY = {"target": "died", "categorical": ["code"], "network__model": "none"}


def flagged(rows=600):
    rng = np.random.default_rng(0)
    codes = pd.Series(rng.choice(list(RISKS), rows))
    died = np.where(rng.random(rows) < codes.map(RISKS), "Y", "")
    return pd.DataFrame({"code": codes, "age": rng.integers(40, 90, rows), "died": died})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("values")
    study_on(folder, flagged(), blank={"died": "N"}, **STUDY)
    return folder / "run"


def test_the_message_for_one_class_says_how_blank_becomes_the_other(tmp_path):
    with pytest.raises(FlameError, match="only one class") as error:
        study_on(tmp_path, flagged(), **STUDY)
    assignment = str(error.value).partition("--set ")[2].strip("'.")
    assert parse_override(assignment) == ("blank", {"died": "N"})


def test_padded_codes_and_a_blank_class_are_learnt(run, tmp_path):
    model = load_model(run)
    assert list(model.classes_) == ["N", "Y"]
    new = pd.DataFrame({"code": list(RISKS), "age": 60})
    assert list(model.predict(new)) == ["Y", "N", "N", "Y"]
    flagged().to_csv(tmp_path / "new.csv", index=False)
    evaluate_file(run, tmp_path / "new.csv", tmp_path / "scores.json")
    assert '"rows": 600' in (tmp_path / "scores.json").read_text()


@pytest.mark.parametrize(("version", "is_one_level"), [(2, True), (3, False)])
def test_a_stored_model_still_matches_its_levels_by_value(run, version, is_one_level):
    files = load_model(run).to_files()
    stored = json.loads(files["model.json"]) | {"format_version": version}
    (code,) = (f for f in stored["inputs"]["features"] if f["name"] == "code")
    code["levels"] = ["042", "7", "8", "9"]
    del code["ignores_zeros"]
    model = Model.from_files(files | {"model.json": json.dumps(stored).encode()})
    new = pd.DataFrame({"code": ["042", "0042", "42"], "age": "60"})
    inputs = model.manifest.inputs.tree_inputs(new, "new")
    assert (inputs == inputs[0]).all() == is_one_level


def test_a_missing_code_is_no_blank_in_a_simulated_site(tmp_path):
    table = flagged().assign(smoker=np.resize(["yes", "", "NA"], 600))
    study_on(tmp_path, table, blank={"died": "N", "smoker": "no"}, **STUDY)
    smoker = load_model(tmp_path / "run").manifest.inputs.features[-1]
    assert smoker.levels == ("no", "yes")
    assert smoker.gaps == pytest.approx(1 / 3, abs=0.1)


def test_a_site_s_encoding_takes_the_place_of_the_study_s(tmp_path):
    path = tmp_path / "t.csv"
    path.write_bytes("性别,y\n男,1\n女,0\n".encode("gbk"))
    assert "性别" in Cohort.read(path, CohortSettings(target="y", encoding="gbk")).table
    (tmp_path / "mapping.yaml").write_text("encoding: gbk")
    settings = CohortSettings(target="y", encoding="windows-1250")
    assert "性别" in Cohort.read(path, settings, SiteMapping.read(tmp_path)).table
