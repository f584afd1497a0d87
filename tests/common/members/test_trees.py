import subprocess
import sys

import numpy as np
import pytest

from flame_common.errors import FlameError
from flame_common.members.trees.central import train_trees
from flame_common.study import TreeSettings
from flame_common.study.defaults import resolve_trees
from flame_common.trees.forest import Forest
from support.local import rounds_of, study_on
from support.tables import patients, save

# In a process of its own, as in the product: this one holds torch.
LIGHTGBM = """
import sys, lightgbm, numpy as np
rows = np.load("rows.npz")
trees = lightgbm.LGBMClassifier(n_estimators=20, learning_rate=0.05, num_leaves=63, verbose=-1)
own = trees.fit(rows["inputs"], rows["labels"]).predict_proba(rows["inputs"])
np.savez("out.npz", own=own, ours=lightgbm.Booster(model_file="trees.txt").predict(rows["unseen"]))
"""


@pytest.mark.parametrize("n_classes", [2, 4])
def test_trees_equal_lightgbms_and_lightgbm_reads_the_file(tmp_path, n_classes):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(600, 5)).astype(np.float32)
    labels = (inputs[:, :n_classes] + rng.normal(size=(600, n_classes))).argmax(axis=1)
    inputs[rng.random(600) < 0.2, 0] = np.nan
    unseen = np.where(rng.random(inputs.shape) < 0.3, np.nan, inputs)
    text = train_trees(
        inputs, labels, [0.5] * 5, n_classes, resolve_trees(TreeSettings(rounds=20), "central"), 0
    )
    (tmp_path / "trees.txt").write_bytes(text)
    np.savez(tmp_path / "rows.npz", inputs=inputs, labels=labels, unseen=unseen)
    subprocess.run([sys.executable, "-c", LIGHTGBM], cwd=tmp_path, check=True)

    expected = np.load(tmp_path / "out.npz")
    forest = Forest.parse(text.decode(), 5, 1 if n_classes == 2 else n_classes)
    assert forest.probabilities(inputs) == pytest.approx(expected["own"], abs=1e-12)
    on_unseen = forest.probabilities(unseen)
    assert (on_unseen[:, 1] if n_classes == 2 else on_unseen) == pytest.approx(expected["ours"])


@pytest.mark.parametrize("mode", ["central", "federated"])
def test_a_gap_that_training_never_met_reads_as_the_median_not_zero(tmp_path, mode):
    model = study_on(tmp_path, patients(), network__model="none", trees__mode=mode).model
    median = next(f.median for f in model.manifest.inputs.features if f.name == "score")
    gap, filled = (model.predict_proba(patients(20).assign(score=x)) for x in (np.nan, median))
    assert gap == pytest.approx(filled)


def test_lightgbm_never_enters_a_process_that_holds_torch(tmp_path):
    program = f"""
import sys, pandas, flame_server
run = flame_server.simulate(data={str(save(tmp_path, patients())[0])!r}, target="stage", out="run",
                            settings={{"network.rounds": 1, "trees.rounds": 2,
                                      "trees.mode": "central"}})
for member in run.model.members:
    run.model.probabilities(member, pandas.read_csv("hospital-1.csv", dtype={{"age": float}}), "")
import flame_client.fleet
flame_client.fleet.load_what_all_need()
assert "torch" in sys.modules and "lightgbm" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_a_reference_table_takes_the_place_of_pooled_rows(tmp_path):
    flipped = patients(300, seed=9).drop(columns="patient_id")
    flipped["stage"] = flipped["stage"].map({"CN": "AD", "MCI": "MCI", "AD": "CN"})
    (reference,) = save(tmp_path / "own", flipped)
    # A warm start would teach the network the flipped labels too.
    settings = {"network__rounds": 10, "network__warm_start_epochs": 0}
    run = study_on(tmp_path, patients(), trees__reference=reference, **settings)
    assert not run.metrics["pooled_rows"]
    assert run.metrics["test"]["models"]["trees"]["accuracy"] < 0.4
    assert run.metrics["fusion"]["weights"]["network"] == 1


def test_a_warm_start_gives_round_one_a_trained_network(tmp_path):
    (reference,) = save(tmp_path / "own", patients(300, seed=9))
    settings = {"trees__reference": reference, "network__rounds": 1, "trees__mode": "none"}
    run = study_on(tmp_path, patients(), **settings)
    assert rounds_of(run.folder)[0]["validation"]["macro_f1"] > 0.6


def test_a_reference_that_holds_the_test_rows_is_refused(tmp_path):
    (reference,) = save(tmp_path / "own", patients().sample(frac=1, random_state=0))
    with pytest.raises(FlameError, match=r"holds \d+ of the test rows"):
        study_on(tmp_path, patients(), trees__reference=reference)
