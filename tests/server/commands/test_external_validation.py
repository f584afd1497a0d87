"""`flame evaluate`, and hospitals that are held out of training."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix, f1_score, roc_auc_score

from flame_common.computations.preprocessing import Census
from flame_common.data.schema import Category, Schema
from flame_common.errors import FlameError
from flame_common.model import load_model
from flame_common.protocol.requests import Setup
from flame_common.study import CohortSettings, FederationSettings
from flame_common.study.file import validate
from flame_server.analyses.shift import find_shifts
from flame_server.cli import main
from flame_server.commands.evaluate import evaluate_file
from flame_server.federation.federation import Federation
from support.local import LocalGrid, kind_of, model_files, study_on
from support.sites import audit_entries, deploy, make_sites, set_policy
from support.tables import STAGES, patients, save

SMALL = {"sites_alone": False, "trees.rounds": 4, "network.rounds": 2, "linear.penalty": 1}
LINEAR = {**SMALL, "trees.mode": "none", "network.model": "none", "linear.enabled": True}
# Two rounds leave the default network's risks so moderate that a slope can be lost in the noise.
DNN5 = {**SMALL, "network.model": "dnn5"}
CALIBRATION = ("observed_expected", "calibration_intercept", "calibration_slope")


def elsewhere(rows=200):
    """Older patients, more of them smokers, and no volumes."""
    table = patients(rows, seed=7)
    smoker = table["smoker"].where(table.index % 5 == 0, "current")
    return table.assign(age=table["age"] + 35, smoker=smoker, volume=np.nan)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    tables = patients(150), patients(150, seed=1), elsewhere()
    folder = tmp_path_factory.mktemp("run")
    return study_on(folder, *tables, split__held_out="Hospital-3", classes=STAGES, **DNN5)


def test_figures_are_scikit_learns(run, tmp_path, monkeypatch, capsys):
    table = elsewhere()
    monkeypatch.chdir(tmp_path)
    assert main(["evaluate", str(run.folder), str(*save(tmp_path, table))]) == 0
    assert "Most shifted" in capsys.readouterr().out
    fused = json.loads((tmp_path / "hospital-1-evaluation.json").read_text())["models"]["fused"]
    truth, predicted = table["stage"], run.model.predict(table)
    assert fused["confusion"] == confusion_matrix(truth, predicted, labels=STAGES).tolist()
    scores = run.model.predict_proba(table)
    auc = roc_auc_score(truth.map(STAGES.index), scores, multi_class="ovr")
    assert fused["roc_auc"] == pytest.approx(auc, abs=0.002)
    draws = np.random.default_rng(0).integers(len(table), size=(300, len(table)))
    codes = truth.map(STAGES.index).to_numpy(), pd.Series(predicted).map(STAGES.index).to_numpy()
    resampled = [f1_score(codes[0][d], codes[1][d], average="macro") for d in draws]
    interval = np.percentile(resampled, [2.5, 97.5])
    assert fused["intervals"]["macro_f1"] == pytest.approx(interval, abs=0.02)


def test_shifts_are_measured_against_the_training_statistics(tmp_path):
    exact = {**LINEAR, "privacy.cell_noise": 0}  # or the training mean and deviation are noisy
    run = study_on(tmp_path / "study", patients(150), patients(150, seed=1), **exact)
    table = elsewhere()
    shifts = evaluate_file(run.folder, *save(tmp_path, table), tmp_path / "e.json")["shifts"]
    assert [(shift["feature"], shift["of"]) for shift in shifts[:3]] == [
        ("age", "mean"),
        ("volume", "share missing"),
        ("smoker", "share of 'current'"),
    ]
    split = pd.read_csv(run.folder / "split.csv").query("part == 'train'")
    ages = np.concatenate(
        [patients(150, n - 1)["age"][s["row"] - 1] for n, s in split.groupby("file")]
    )
    assert shifts[0]["difference"] == pytest.approx(
        (table["age"].mean() - ages.mean()) / ages.std()
    )
    assert all(abs(shift["difference"]) < 0.3 for shift in shifts[3:])


def test_evaluation_with_one_class_unknown_labels_and_a_precious_file(run, tmp_path):
    table, out = patients(40), tmp_path / "e.json"
    one_class = evaluate_file(run.folder, *save(tmp_path, table.assign(stage="cn")), out)
    assert one_class["models"]["fused"]["roc_auc"] is None
    with pytest.raises(FlameError, match="'FTD' in data row 1, and the model knows only CN"):
        evaluate_file(run.folder, *save(tmp_path, table.assign(stage="FTD")), out)
    with pytest.raises(FlameError, match="no column 'stage'"):
        evaluate_file(run.folder, *save(tmp_path, table.drop(columns="stage")), out)
    with pytest.raises(FlameError, match="holds no earlier evaluation"):
        evaluate_file(run.folder, *save(tmp_path, table), run.folder / "metrics.json")


def test_a_model_folder_knows_the_labels_behind_its_classes(tmp_path):
    table, classes = patients(200), {"well": ["CN"], "ill": ["MCI", "AD"]}
    run = study_on(tmp_path, table, sites=1, classes=classes, **LINEAR)
    found = evaluate_file(run.folder / "model", *save(tmp_path, table), tmp_path / "e.json")
    assert found["models"]["fused"]["per_class"]["ill"]["support"] == table["stage"].ne("CN").sum()


def assert_same_figures(federated, local):
    """Exactly, but for the noise in the AUCs and in calibration."""
    assert list(federated) == list(local)
    for ours, theirs in zip(federated.values(), local.values(), strict=True):
        assert ours["roc_auc"] == pytest.approx(theirs["roc_auc"], abs=0.005)
        interval = theirs["intervals"]["roc_auc"]
        assert ours["intervals"]["roc_auc"] == pytest.approx(interval, abs=0.01)
        assert ours["brier"] == pytest.approx(theirs["brier"], abs=0.003)
        for name, risks in theirs["risks"].items():
            assert ours["risks"][name]["mean_risk"] == pytest.approx(risks["mean_risk"], abs=0.002)
            for key in CALIBRATION:
                low, high = risks["intervals"][key]
                assert ours["risks"][name][key] == pytest.approx(risks[key], abs=(high - low) / 6)
        assert exact_part(ours) == exact_part(theirs)


def exact_part(figures):
    if not isinstance(figures, dict):
        return figures
    noisy = ("roc_auc", "brier", "mean_risk", *CALIBRATION)
    return {key: exact_part(value) for key, value in figures.items() if key not in noisy}


@pytest.mark.parametrize(
    ("settings", "n_members"), [(LINEAR, 1), ({**DNN5, "linear.enabled": True}, 4)]
)
def test_a_runs_figures_are_those_of_flame_evaluate_on_its_test_rows(tmp_path, settings, n_members):
    table = patients(1000)
    run = study_on(tmp_path, table, sites=3, **settings)
    tested = table.iloc[pd.read_csv(run.folder / "split.csv").query("part == 'test'")["row"] - 1]
    local = evaluate_file(run.folder, *save(tmp_path, tested), tmp_path / "e.json")
    assert len(local["models"]) == n_members + 1
    assert_same_figures(run.metrics["test"]["models"], local["models"])


def test_flame_evaluate_takes_the_studys_event_whichever_class_is_rarer_in_the_file(tmp_path):
    table = patients(400).replace({"stage": {"CN": "nodule", "MCI": "nodule", "AD": "cyst"}})
    run = study_on(tmp_path, table, sites=1, **LINEAR)
    mostly_cysts = table[(table["stage"] == "cyst") | (table.index < 40)]
    found = evaluate_file(run.folder, *save(tmp_path, mostly_cysts), tmp_path / "e.json")
    assert run.metrics["test"]["event"] == found["event"] == "cyst"
    ill, risk = mostly_cysts["stage"] == "cyst", run.model.predict_proba(mostly_cysts)[:, 0]
    assert found["models"]["fused"]["observed_expected"] == pytest.approx(ill.sum() / risk.sum())
    assert found["curves"]["cyst"]["decision"]["net_benefit"]


def test_a_held_out_hospital_gives_the_figures_of_its_file(run, tmp_path):
    held_out = run.metrics["held_out"]
    assert (held_out["rows"], held_out["sites"], held_out["names"]) == (200, 1, ["hospital-3"])
    assert run.metrics["sites"] == ["hospital-1", "hospital-2"]
    local = evaluate_file(run.folder, *save(tmp_path, elsewhere()), tmp_path / "e.json")
    assert_same_figures(held_out["models"], local["models"])
    assert set(pd.read_csv(run.folder / "split.csv").query("file == 3")["part"]) == {"held out"}


def test_without_noise_a_held_out_hospital_has_even_the_steep_slopes_of_its_file(tmp_path):
    tables, settings = (patients(150), elsewhere()), {**SMALL, "privacy.cell_noise": 0}
    run = study_on(tmp_path / "study", *tables, split__held_out="hospital-2", **settings)
    local = evaluate_file(run.folder, *save(tmp_path, elsewhere()), tmp_path / "e.json")
    assert local["models"]["network"]["risks"]["AD"]["calibration_slope"] > 2
    assert_same_figures(run.metrics["held_out"]["models"], local["models"])


def test_a_held_out_file_changes_no_model(run, tmp_path):
    without = study_on(tmp_path, patients(150), patients(150, seed=1), classes=STAGES, **DNN5)
    assert model_files(without.folder) == model_files(run.folder)
    assert without.metrics["test"] == run.metrics["test"]


def test_held_out_rows_of_one_file_change_no_model(tmp_path):
    table = patients(240).assign(centre=["B", "C"] * 120)
    both = pd.concat([elsewhere(90).assign(centre="A", sex="X"), table])
    settings = {"site_column": "centre", **SMALL, "network.model": "none"}
    one = study_on(tmp_path / "with", both, split__held_out="a", **settings)
    other = study_on(tmp_path / "without", table, **settings)
    assert model_files(one.folder) == model_files(other.folder)
    assert one.metrics["held_out"]["rows"] == 90


@pytest.mark.parametrize(
    ("names", "message"),
    [("hospitl-2", "Did you mean 'hospital-2'"), (["hospital-1", "hospital-2"], "every site")],
)
def test_a_mistake_in_the_names(tmp_path, names, message):
    with pytest.raises(FlameError, match=message):
        study_on(tmp_path, patients(40), patients(40, 1), split__held_out=names)


def test_a_class_that_only_a_held_out_site_has_is_named(tmp_path):
    table = patients(240).assign(centre=["A", "B", "C"] * 80)
    table = table[(table["stage"] != "AD") | (table["centre"] == "A")]
    settings = {"site_column": "centre", "split__held_out": "A", **LINEAR}
    with pytest.raises(FlameError, match="Only held-out sites have 'AD' in 'stage'"):
        study_on(tmp_path / "unlisted", table, **settings)
    held_out = study_on(tmp_path / "listed", table, classes=STAGES, **settings).metrics["held_out"]
    assert held_out["models"]["fused"]["per_class"]["AD"]["recall"] == 0


def sites_of(folder, n, last=None):
    tables = [patients(60, seed) for seed in range(n)]
    return make_sites(folder, [*tables[:-1], tables[-1] if last is None else last])


def test_a_held_out_site_does_not_count_towards_min_sites(tmp_path):
    sites = sites_of(tmp_path, 3)
    set_policy(sites[2], release_metrics=True)
    with pytest.raises(FlameError, match="site-001, site-002: joins only sums of at least 3"):
        deploy(tmp_path / "run", sites, split__held_out="site-003", **LINEAR)


def test_one_sites_figures_leave_only_if_its_policy_says_so(tmp_path):
    sites, settings = sites_of(tmp_path, 4), {"split.held_out": "site-004", **LINEAR}
    with pytest.raises(FlameError, match=r"held-out site .* site-004: .*release_metrics: true"):
        deploy(tmp_path / "refused", sites, **settings)
    assert {entry["request"] for entry in audit_entries(sites[0])} == {"Hello"}
    set_policy(sites[3], release_metrics=True)
    assert deploy(tmp_path / "run", sites, **settings)["held_out"]["rows"] == 60
    asked = {entry["request"] for entry in audit_entries(sites[3])}
    scoring = {"Score", "ScoreHistograms", "Placements", "GroupSizes", "GroupConfusions"}
    scoring |= {"RiskMoments", "CalibrationStep"}
    assert asked - scoring == {"Hello", "CanScore", "Unmask", "Deliver"}
    assert all("site-004" not in (entry.get("sites") or ()) for entry in audit_entries(sites[0]))


def test_three_held_out_sites_give_a_total_and_losing_one_costs_no_model(tmp_path):
    sites = sites_of(tmp_path, 6)
    settings = {"split.held_out": ["site-004", "site-005", "site-006"], **LINEAR}
    held_out = deploy(tmp_path / "run", sites, **settings)["held_out"]
    assert (held_out["rows"], held_out["sites"]) == (180, 3)

    def lose_one(site, message, answer):
        return None if site == 6 and kind_of(message) == "Score" else answer()

    assert deploy(tmp_path / "lost", sites, lose_one, **settings)["held_out"] is None
    assert load_model(tmp_path / "lost").members


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (patients(60).drop(columns="age"), "site-004: has no column 'age'"),
        (patients(60).replace("AD", "FTD"), "site-004: cannot use its table"),
    ],
    ids=["column", "label"],
)
def test_a_held_out_table_that_does_not_fit_shows_before_training(tmp_path, table, message):
    sites = sites_of(tmp_path, 4, table)
    set_policy(sites[3], release_metrics=True)
    with pytest.raises(FlameError, match=message):
        deploy(tmp_path / "run", sites, split__held_out="site-004", **LINEAR)
    assert not (tmp_path / "run" / "rounds.jsonl").read_text()


def test_release_metrics_opens_no_other_sum_of_one_site(tmp_path):
    sites = make_sites(tmp_path, [patients(60)], release_metrics=True)
    cohort = {"target": "stage", "split": {"test": 1, "held_out": "site-001"}}
    setup = Setup(run="0" * 32, cohort=validate(CohortSettings, cohort, ""))
    federation = Federation(LocalGrid(sites), FederationSettings(), setup)
    federation.enrol(["site-001"], 1)
    with pytest.raises(FlameError, match="could not read the request"):
        federation.sum(Census())


def test_held_out_figures_under_epsilon_are_noisy_and_charged(tmp_path):
    sites = sites_of(tmp_path, 4, patients(400, seed=3))
    set_policy(sites[3], release_metrics=True)
    settings = {"split.held_out": "site-004", "privacy.epsilon": 8, "classes": STAGES}
    held_out = deploy(tmp_path / "run", sites, **settings)["held_out"]
    assert held_out["rows"] == pytest.approx(400, abs=20)
    charges = [entry["charge"] for entry in audit_entries(sites[3]) if entry.get("charge")]
    assert [charge["epsilon"] for charge in charges] == [pytest.approx(8, rel=0.02)]


def test_a_share_that_was_rounded_away_is_no_shift():
    ward = Category(name="ward", levels=("a", "b"), mode="a", shares=(1.0, 0.0), gaps=0.0)
    schema = Schema(classes=("x", "y"), features=(ward,))

    def shift_with(rare):
        table = pd.DataFrame({"ward": ["b"] * rare + ["a"] * (1000 - rare)}, dtype="str")
        return abs(find_shifts(schema, table, "t.csv", np.arange(1000))[0].difference)

    assert shift_with(4) == 0
    assert shift_with(100) > 0.4
