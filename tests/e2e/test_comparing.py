"""`flame compare`, interrupted once and then run to its end."""

import os
import re
import signal
import subprocess
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn.metrics import f1_score, roc_auc_score

from flame_common.errors import FlameError
from flame_server.compare.comparison import compare
from flame_server.compare.folder import JobResult
from support.commands import BIN, is_alive, run, wait_for
from support.local import simulate_locally
from support.pages import FORMULA, SCRIPT
from support.tables import patients, save

SETTINGS = {
    "target": "stage",
    "split.test": 0.2,
    "network.rounds": 2,
    "network.local_epochs": 1,
    "trees.rounds": 4,
    "linear.penalty": 1,
    "privacy.cell_noise": 0,  # a comparison fuses and scores from predictions, with none
}
MODELS = "flame,lightgbm,lightgbm+stepnet,qda,svm-linear,strategies"


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compare")
    tables = [patients(120, n).replace({"stage": {"CN": FORMULA, "AD": SCRIPT}}) for n in (0, 1)]
    tables[0].loc[0, "stage"] = "rare"  # QDA cannot fit a class of one row
    files, out, temporary = save(folder, *tables), folder / "out", folder / "temporary"
    flags = ["compare", "--models", MODELS, "--seeds=1", "--out", out, "--set=compare.jobs=1"]
    flags += [*(f"--data={f}" for f in files), *(f"--set={k}={v}" for k, v in SETTINGS.items())]

    temporary.mkdir()
    first = subprocess.Popen(
        [BIN / "flame", *flags],
        env={**os.environ, "TMPDIR": str(temporary)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_for(lambda: len(list(out.glob("predictions/*.safetensors"))) >= 3, 200)
    started = psutil.Process(first.pid).children(recursive=True)
    first.send_signal(signal.SIGINT)
    assert first.wait() == 130
    wait_for(lambda: not any(map(is_alive, started)) and not any(temporary.iterdir()))
    finished = {path: path.stat().st_mtime_ns for path in out.glob("predictions/*.safetensors")}

    shown = run("flame", *flags, cwd=folder).stdout
    results = pd.read_csv(out / "results.csv", index_col="model")
    table = pd.concat(tables, ignore_index=True)
    return SimpleNamespace(
        files=files, out=out, finished=finished, shown=shown, results=results, table=table
    )


def test_nothing_finished_is_repeated(compared):
    earlier = len(compared.finished) - 1  # one is the preprocessing
    assert f"takes 11 trainings, of which {earlier} finished earlier" in compared.shown
    assert compared.shown.count("/11] ") == 11 - earlier
    assert all(path.stat().st_mtime_ns == when for path, when in compared.finished.items())


def test_a_failure_is_reported_and_the_rest_go_on(compared):
    results = compared.results
    assert results.index.is_unique and len(results) == 5 + 9
    assert results.loc["qda", "status"] == "failed" and "1 sample" in results.loc["qda", "note"]
    assert "Warning: qda failed" in compared.shown
    assert results.drop("qda")["macro_f1"].between(0.1, 1).all()
    assert (results.drop("qda")["cpu_seconds"] > 0).all()


def test_what_needs_pooled_rows_says_so(compared):
    pooled = compared.results.query("trained_on == 'pooled'").index
    assert set(pooled) == {"lightgbm", "lightgbm+stepnet", "qda", "svm-linear", "stepnet@pooled"}
    assert "a federation cannot train them" in compared.shown


def test_flame_scores_as_its_own_simulation_does_on_the_same_split(compared, tmp_path):
    quicker = {"sites_alone": False, "importance_rows": 0, "report.enabled": False}
    own = simulate_locally(tmp_path, {**SETTINGS, **quicker, "data": compared.files})
    split = pd.read_csv(compared.out / "split.csv").drop(columns="seed")
    assert split.equals(pd.read_csv(own.folder / "split.csv"))
    for metric in ("macro_f1", "accuracy", "mcc", "roc_auc"):
        expected = own.metrics["test"]["models"]["fused"][metric]
        assert compared.results.loc["flame", metric] == pytest.approx(expected, abs=1e-3)
    assert compared.results.loc["flame@fedavg", "mcc"] == compared.results.loc["flame", "mcc"]


def test_figures_equal_scikit_learns_and_only_probabilities_are_kept(compared):
    [path] = compared.out.glob("predictions/lightgbm-*")
    kept, parts = JobResult.load(path), pd.read_csv(compared.out / "split.csv")["part"]
    classes = sorted(compared.table["stage"].unique(), key=str.casefold)
    assert {part: p.shape for part, p in kept.probabilities.items()} == {
        part: (parts.eq(part).sum(), 4) for part in ("validation", "test")
    }
    assert path.stat().st_mode & 0o077 == 0
    truth, scores = compared.table["stage"][parts == "test"], kept.probabilities["test"]
    figures, predicted = compared.results.loc["lightgbm"], np.array(classes)[scores.argmax(axis=1)]
    assert figures["macro_f1"] == pytest.approx(f1_score(truth, predicted, average="macro"))
    aucs = [roc_auc_score(truth == name, scores[:, classes.index(name)]) for name in set(truth)]
    assert figures["roc_auc"] == pytest.approx(np.mean(aucs), abs=2e-3)


def test_each_table_tests_all_of_its_pairs(compared):
    tests = pd.read_csv(compared.out / "pairs.csv")
    assert tests["comparison"].value_counts().to_dict() == {"models": 6, "strategies": 36}
    assert (tests["p"] <= tests["p_holm"]).all()
    kappa = compared.results["kappa"]
    assert np.allclose(tests["kappa_lead"], tests["first"].map(kappa) - tests["second"].map(kappa))


def test_the_headline_names_the_best_of_every_table(compared):
    page = (compared.out / "report.html").read_text()
    scores = compared.results["macro_f1"].dropna()
    name, score = re.search(r'"headline">(\S+) has the highest macro-F1, (\d\.\d+)', page).groups()
    assert scores[name] == scores.max() and score == f"{scores.max():.3f}"
    everything = page.partition('<section id="all">')[2].partition("</section>")[0]
    assert everything.count('<th scope="row">') == len(scores)


def test_the_page_stands_alone_and_text_stays_text(compared):
    page = (compared.out / "report.html").read_text()
    assert page.count("<svg") == 4 and "qda failed" in page
    assert "<script" not in page and "&lt;script&gt;" in page and "https:" not in page
    assert f",'{FORMULA}," in (compared.out / "classes.csv").read_text()


def test_another_table_cannot_use_the_folder(compared):
    with pytest.raises(FlameError, match="another table or target"):
        compare(None, {**SETTINGS, "data": compared.files[:1]}, compared.out)
