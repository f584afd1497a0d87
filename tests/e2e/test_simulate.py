import json
import os
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn.metrics import f1_score, roc_auc_score

import flame_server
from flame_common.study.file import load_study
from flame_server.simulation.demo import STAGES, synthetic_cohort
from support.commands import BIN, QUICK_FLAGS, is_alive, logged_rounds, run, wait_for
from support.local import model_files, rounds_of, study_on
from support.tables import QUICK, patients, save

CONFIGS = Path(__file__).parents[2] / "configs"
ONE_SPLIT = "--set=split.test=0.2"
AS_CLASSES = "--set=outcome.kind=classes"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    save(folder, patients())
    flags = ["--data=hospital-1.csv", *QUICK_FLAGS, ONE_SPLIT, "--out=run"]
    done = run("flame", "simulate", *flags, cwd=folder)
    return folder, done.stdout


def test_the_run_says_what_it_read_and_logs_each_round(finished):
    folder, output = finished
    assert "Read hospital-1.csv: 400 rows, 7 columns (patient_id, age, score" in output
    assert "Left out (id): patient_id" in output
    assert "pooled from the sites" not in output
    assert "Macro-F1 alone" in output
    rounds = rounds_of(folder / "run")
    assert [(line["round"], line["sites"]) for line in rounds] == [(1, 5), (2, 5), (3, 5)]
    parameters = int(re.search(r"stepnet \(([\d,]+) parameters", output)[1].replace(",", ""))
    assert all(line["seconds"] > 0 and line["bytes_up"] > 5 * 4 * parameters for line in rounds)
    assert set(model_files(folder / "run")) == {
        "model.json",
        "network.safetensors",
        "trees.txt",
        "linear.safetensors",
        "additive.safetensors",
    }


def test_predict_on_the_test_rows_reproduces_the_figures(finished):
    folder, _ = finished
    test = patients()[pd.read_csv(folder / "run/split.csv")["part"] == "test"]
    test.drop(columns="stage").iloc[:, ::-1].to_csv(
        folder / "new.csv", sep=";", decimal=",", index=False
    )
    run("flame", "predict", "run", "new.csv", cwd=folder)
    predictions = pd.read_csv(folder / "new-predictions.csv")
    assert list(predictions) == ["patient_id", "prediction", "p_AD", "p_CN", "p_MCI"]
    assert list(predictions["patient_id"]) == list(test["patient_id"])
    fused = json.loads((folder / "run/metrics.json").read_text())["test"]["models"]["fused"]
    macro_f1 = f1_score(test["stage"], predictions["prediction"], average="macro")
    assert macro_f1 == pytest.approx(fused["macro_f1"])
    probabilities = flame_server.load_model(folder / "run").predict_proba(test)
    assert probabilities == pytest.approx(predictions.iloc[:, 2:].to_numpy(), abs=1e-7)
    auc = roc_auc_score(test["stage"], probabilities, multi_class="ovr")
    # On 80 rows the noise in the score sums moves it by about 0.003.
    assert auc == pytest.approx(fused["roc_auc"], abs=0.006)


def test_the_same_seed_gives_the_same_model_by_any_route(finished, tmp_path):
    folder, _ = finished
    expected = model_files(folder / "run")
    again = flame_server.simulate(folder / "run/study.yaml", out=tmp_path / "again")
    assert model_files(again.folder) == expected
    settings = {"network.rounds": 3, "trees.rounds": 15, "split.test": 0.2}
    framed = flame_server.simulate(
        data=patients(), target="stage", settings=settings, out=tmp_path / "f"
    )
    assert model_files(framed.folder) == expected
    other = flame_server.simulate(folder / "run/study.yaml", seed=1, out=tmp_path / "other")
    assert model_files(other.folder) != expected


def test_the_order_and_names_of_sites_change_nothing_but_the_noise(tmp_path):
    tables = [patients(60 + 30 * n, n) for n in range(3)]
    settings = {
        "network__strategy": "scaffold",
        "privacy__cell_noise": 0,
    }
    first = study_on(tmp_path / "a", *tables, **settings)
    second = study_on(tmp_path / "b", *tables[::-1], **settings)
    assert model_files(first.folder) == model_files(second.folder)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["simulate", "--data=gone.csv", "--target=stage"], "gone.csv"),
        (["simulate", "--data=hospital-1.csv", "--target=stag"], "Did you mean 'stage'"),
        (["simulate", "--data=hospital-1.csv"], "--target"),
        (["simulate", "--data=one-class.csv", "--target=stage"], "only one class"),
        (["simulate", "--data=empty.csv", "--target=stage"], "empty.csv"),
        (["simulate", "--data=hospital-1.csv", "--target=volume", AS_CLASSES], "different values"),
        (["simulate", "--data=hospital-1.csv", "--target=stage", "--ignore=agee"], "'age'"),
        (["simulate", "--data=hospital-1.csv", "--target=stage", "--out=run"], "never overwritten"),
        (["simulate", "--set=network.round=3"], "Did you mean 'network.rounds'"),
        (["predict", "nowhere", "hospital-1.csv"], "holds no model"),
        (["predict", "run", "no-score.csv"], "no column 'score'"),
        (["predict", "run", "worded.csv"], "'high' in data row 1"),
        (["predict", "run", "hospital-1.csv", "--out=hospital-1.csv"], "another --out"),
    ],
)
def test_a_mistake_ends_in_a_line_or_two_and_changes_nothing(finished, arguments, words):
    folder, _ = finished
    patients().assign(stage="AD").to_csv(folder / "one-class.csv", index=False)
    patients().drop(columns="score").to_csv(folder / "no-score.csv", index=False)
    patients().assign(score="high").to_csv(folder / "worded.csv", index=False)
    (folder / "empty.csv").touch()

    def contents():
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    before = contents()
    error = run("flame", *arguments, cwd=folder, status=1).stderr
    assert words in error
    assert len(error.splitlines()) <= 2
    assert contents() == before


@pytest.mark.parametrize("strategy", ["fednova", "scaffold"])
def test_a_site_with_three_patients_takes_part(tmp_path, strategy):
    tables = patients(300), patients(100, 1), patients(3, 2)
    result = study_on(tmp_path, *tables, network__strategy=strategy, network__rounds=15)
    assert {line["sites"] for line in rounds_of(result.folder)} == {3}
    assert result.metrics["test"]["models"]["network"]["macro_f1"] > 0.6


def test_no_test_rows_gives_a_model_and_no_figures(tmp_path):
    result = study_on(tmp_path, patients(), split__test=0)
    assert result.metrics["test"] is None
    assert len(result.model.predict(patients(3))) == 3


@pytest.mark.parametrize("labels", [[0, 1], [2.5, 1.0], [False, True], ["01", "02"]])
def test_python_predictions_compare_equal_to_the_users_labels(tmp_path, labels):
    table = patients()
    table["stage"] = np.where(table["score"] > 24, *labels)
    model = study_on(tmp_path, table, network__model="none", trees__rounds=50).model
    assert (model.predict(table) == table["stage"]).mean() > 0.95


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_stopping_leaves_no_process_and_no_copy_of_the_rows(tmp_path, stop):
    save(tmp_path, patients())
    (tmp_path / "tmp").mkdir()
    flags = ["--data=hospital-1.csv", "--target=stage", "--out=run", "--set=network.patience=0"]
    with subprocess.Popen(
        [BIN / "flame", "simulate", *flags, "--set=network.rounds=100000"],
        cwd=tmp_path,
        env={**os.environ, "TMPDIR": str(tmp_path / "tmp")},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as coordinator:
        try:
            wait_for(lambda: logged_rounds(tmp_path / "run"))
            children = psutil.Process(coordinator.pid).children(recursive=True)
        finally:
            coordinator.send_signal(stop)
        assert b"Traceback" not in coordinator.stderr.read()
    assert len(children) == 6  # a process for each hospital, and their parent
    assert coordinator.returncode
    wait_for(lambda: not any(map(is_alive, children)), 10)
    assert not list((tmp_path / "tmp").glob("flame-*"))


def test_many_sites_share_processes(tmp_path):
    settings = {**QUICK, "trees.mode": "none"}
    result = flame_server.simulate(data=patients(), sites=20, settings=settings, out=tmp_path / "a")
    assert {line["sites"] for line in rounds_of(result.folder)} == {20}
    in_one = study_on(tmp_path / "b", patients(), sites=20, trees__mode="none")
    assert model_files(result.folder) == model_files(in_one.folder)


def test_the_demo_is_marked_synthetic_and_can_be_predicted_from(tmp_path):
    quick = ["--set=network.rounds=2", "--set=trees.rounds=10", "--set=importance_rows=0"]
    output = run("flame", "simulate", *quick, "--out=demo", cwd=tmp_path).stdout
    metrics = json.loads((tmp_path / "demo/metrics.json").read_text())
    assert "synthetic" in output
    assert (metrics["synthetic"], metrics["pooled_rows"]) == (True, False)
    assert metrics["test"]["rows"] == 1737  # cross-validated, as by default
    assert metrics["test"]["models"]["fused"]["accuracy"] > 0.6
    assert load_study(tmp_path / "demo/study.yaml", {}).trees.mode == "federated"
    run("flame", "predict", "demo", "demo/synthetic/cohort.csv", "--out=p.csv", cwd=tmp_path)
    assert len(pd.read_csv(tmp_path / "p.csv")) == 1737


def test_the_papers_study_runs_on_its_shape_and_names_classes_rightly(tmp_path):
    table = synthetic_cohort(3)
    table.to_csv(tmp_path / "Alzheimer_DataSet.csv", index=False)
    quick = ["--set=network.rounds=2", "--set=network.warm_start_epochs=2", "--set=trees.rounds=5"]
    study = CONFIGS / "flame-paper.yaml"
    run(
        "flame",
        "simulate",
        study,
        "--data=Alzheimer_DataSet.csv",
        *quick,
        "--out=run",
        cwd=tmp_path,
    )
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    supports = {
        n: row["support"] for n, row in metrics["test"]["models"]["fused"]["per_class"].items()
    }
    assert tuple(supports) == STAGES
    assert supports == table.query("Test_data == 1")["Diagnosis"].value_counts().to_dict()
    assert list(metrics["left_out"].values()).count("empty") == 17
    assert metrics["pooled_rows"]


def test_the_leaking_id_of_the_public_alzheimers_table_is_left_out(tmp_path, public_data):
    table = pd.read_csv(public_data / "alzheimers_disease_data.csv")
    result = study_on(tmp_path, table, target="Diagnosis", trees__rounds=100)
    assert result.metrics["left_out"] == {
        "PatientID": "id",
        "DoctorInCharge": "constant, or fewer than 5 patients differ",
    }
    assert 0.92 < result.metrics["test"]["models"]["fused"]["roc_auc"] < 0.98
