"""The report's own sums: subgroups, and McNemar's counts."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from flame_common.errors import FlameError
from flame_common.model import load_model
from flame_server.analyses.subgroups import Threshold, group_figures
from support.local import kind_of, study_on
from support.sites import deploy, make_sites, set_policy
from support.tables import patients

BRIEF = {"network__rounds": 1, "trees__rounds": 3, "report__enabled": False}


@given(st.integers(0, 10**6), st.integers(1, 5))
def test_every_group_shown_and_the_remainder_have_enough_patients_and_sites(seed, n_groups):
    rng = np.random.default_rng(seed)
    by_site = rng.poisson(rng.choice([0, 0.3, 4], (n_groups + 1, 4), p=[0.2, 0.2, 0.6]))
    withheld = Threshold(5, 3).withheld(by_site.sum(axis=1), (by_site > 0).sum(axis=1))
    shown = [group for group in range(n_groups) if group not in withheld and by_site[group].any()]
    remainder = by_site.sum(axis=0) - by_site[shown].sum(axis=0)
    for counts in [*by_site[shown], *([remainder] if shown and remainder.any() else [])]:
        assert counts.sum() >= 5 and np.count_nonzero(counts) >= 3


@pytest.mark.parametrize(
    ("patients", "sites", "withheld"),
    [
        ([30, 30, 0.4], [3, 3, 0], []),
        ([30, 30, 9], [3, 3, 3], []),
        ([90, 9, 2, 0], [3, 3, 2, 0], [1, 2]),  # the 9 hide the 2
        ([90, 20, 30], [3, 3, 1], [1]),  # one site does not record the column
        ([90, 80, 70, 0], [1, 1, 1, 0], [0, 1, 2]),  # the groups are the sites
        ([90, 50, 5.2, 0], [3, 3, 3, 0], [1, 2]),  # could be 4 with noise
    ],
)
def test_no_more_is_withheld_than_must_be(patients, sites, withheld):
    assert sorted(Threshold(5, 3, 0.5).withheld(np.array(patients), np.array(sites))) == withheld


def test_noise_in_many_empty_cells_does_not_lower_a_groups_accuracy():
    rng, cells = np.random.default_rng(0), 6 * np.eye(8) + np.eye(8, k=1)
    found = [
        group_figures(rng.normal(cells, 0.5), cells >= 0, 0.5, cells.sum()) for _ in range(200)
    ]
    assert np.mean([each["accuracy"] for each in found]) == pytest.approx(48 / 55, abs=0.015)
    intervals = np.array([each["accuracy_interval"] for each in found])
    assert np.mean((intervals[:, 0] < 48 / 55) & (intervals[:, 1] > 48 / 55)) > 0.95


@pytest.fixture(scope="module")
def studied(tmp_path_factory):
    """A run, and its test rows."""
    table = patients(900).assign(
        ward=np.resize(["east", "west"], 900), code=np.resize([0, 1, 1, 2, 0], 900)
    )
    settings = {
        "report__subgroups": {"SEX": [], "code": [], "ward": ["east", "west", "north"]},
        "report__bands": {"age": [80, 65]},
        "privacy__cell_noise": 0,
    }
    run = study_on(
        tmp_path_factory.mktemp("groups"), table, sites=1, ignore="ward", **BRIEF, **settings
    )
    split = pd.read_csv(run.folder / "split.csv")
    return run, table.iloc[split.row[split.part == "test"] - 1]


def test_each_subgroup_has_the_figures_of_its_own_test_rows(studied):
    run, rows = studied
    expected = {
        "sex": {"F": rows.sex == "F", "M": rows.sex == "M"},
        "code": {str(code): rows.code == code for code in range(3)},
        "ward": {"east": rows.ward == "east", "west": rows.ward == "west"},
        "age": {
            "under 65": rows.age < 65,
            "65 to under 80": rows.age.between(65, 79),
            "80 and over": rows.age >= 80,
        },
    }
    found, predicted = run.metrics["test"]["subgroups"], run.model.predict(rows)
    assert found["ward"]["north"] is None
    for column, groups in expected.items():
        assert [name for name, group in found[column].items() if group] == list(groups)
        for name, chosen in groups.items():
            pair = rows.stage[chosen], predicted[chosen]
            cells = metrics.confusion_matrix(*pair, labels=run.metrics["classes"])
            assert found[column][name]["confusion"] == cells.tolist()
            assert found[column][name]["accuracy"] == pytest.approx(metrics.accuracy_score(*pair))


def test_the_sums_are_made_even_with_no_report(studied):
    run, _ = studied
    assert run.metrics["test"]["curves"].keys() == set(run.metrics["classes"])
    assert not (run.folder / "report.html").exists()


def test_mcnemars_counts_are_those_of_the_test_rows(studied):
    run, rows = studied
    model = load_model(run)
    fused = model.predict(rows) == rows.stage
    assert run.metrics["test"]["mcnemar"].keys() == model.members.keys()
    for member, pair in run.metrics["test"]["mcnemar"].items():
        as_trained = model.uncalibrated(member, model.inputs(member, rows, ""))
        alone = model.classes_[as_trained.argmax(1)] == rows.stage
        counts = (fused & ~alone).sum(), (alone & ~fused).sum()
        assert (pair["only_fused"], pair["only_member"]) == counts


def hospitals(folder, n_sites=3, **policy):
    """A fifth of each site's rows are test rows, and three of those are in the annex."""
    tables = [
        patients(200, seed).assign(
            part=np.resize(["test", "validation"] + ["train"] * 3, 200),
            ward=np.where(np.arange(200) < 15, "annex", "main"),
            centre=f"centre {seed}",
            hiv=np.resize(["yes", "no"], 200),
        )
        for seed in range(n_sites)
    ]
    return make_sites(folder, tables, **policy), pd.concat(tables).query("part == 'test'")


WARDS = {"ward": ["annex", "main"]}
TREES = {
    **BRIEF,
    "network__model": "none",
    "split__column": "part",
    "ignore": ["ward", "centre", "hiv"],
}


def test_thresholds_apply_to_totals_and_no_sites_own_figures_come_out(tmp_path):
    sites, rows = hospitals(tmp_path, forbidden_columns=["HIV"])
    columns = {**WARDS, "centre": [f"centre {n}" for n in range(3)], "hiv": ["yes", "no"]}
    asked = []

    def note(site, message, answer):
        if kind_of(message) == "GroupConfusions":
            asked.append(json.loads(message.content["fields"]["request"])["shown"])
        return answer()

    test = deploy(tmp_path / "run", sites, note, report__subgroups=columns, **TREES)["test"]
    assert asked == [[[0, 0], [0, 1]]] * 3
    assert test["subgroups"]["hiv"] == {"yes": None, "no": None}
    assert not any(test["subgroups"]["centre"].values())
    assert all("fewer than 3 sites" in why for why in test["withheld_groups"]["centre"].values())
    main, model = rows.query("ward == 'main'"), load_model(tmp_path / "run")
    cells = metrics.confusion_matrix(main.stage, model.predict(main), labels=model.classes_)
    found = test["subgroups"]["ward"]
    assert np.abs(found["main"]["confusion"] - cells).max() <= 3
    assert found["main"]["accuracy"] == pytest.approx(cells.trace() / len(main), abs=0.05)
    assert found["main"]["accuracy"] != cells.trace() / len(main)
    assert found["annex"]["rows"] == pytest.approx(9, abs=7)


def test_the_strictest_policy_decides_what_is_withheld(tmp_path):
    sites, _ = hospitals(tmp_path)
    set_policy(sites[1], min_patients=12)
    test = deploy(tmp_path / "run", sites, report__subgroups=WARDS, **TREES)["test"]
    assert test["subgroups"]["ward"] == {"annex": None, "main": None}
    assert "fewer than 12 test patients" in test["withheld_groups"]["ward"]["annex"]


def test_no_matrix_is_asked_for_once_a_site_that_is_in_the_total_has_left(tmp_path):
    def lose_one(site, message, answer):
        assert kind_of(message) != "GroupConfusions"
        return None if site == 4 and kind_of(message) == "GroupSizes" else answer()

    sites, _ = hospitals(tmp_path, 4)
    settings = {"report__subgroups": WARDS, "federation__quorum": 3, **TREES}
    test = deploy(tmp_path / "run", sites, lose_one, **settings)["test"]
    assert test["sites"] == 4 and "a site left" in test["withheld_groups"]["ward"]["main"]


def test_a_misspelt_subgroup_is_reported_before_training(tmp_path):
    def no_training(site, message, answer):
        assert message.metadata.message_type == "query", kind_of(message)
        return answer()

    with pytest.raises(FlameError, match=r"report\.subgroups names 'smokr'.*Did you mean 'smoker'"):
        study_on(tmp_path, patients(), intercept=no_training, report__subgroups="smokr")
