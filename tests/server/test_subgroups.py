"""The report's own sums: subgroups, and McNemar's counts."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from flame_client.answers.subgroups import releasable
from flame_common.errors import FlameError
from flame_common.evaluation_requests import Grouping, Score
from flame_common.model import load_model
from support.local import kind_of, study_on
from support.sites import deploy, make_sites
from support.tables import patients

BRIEF = {"network__rounds": 1, "trees__rounds": 3, "report__enabled": False}


def groups_of(*columns):
    return np.array([column == value for column in columns for value in np.unique(column)])


@given(st.integers(0, 10**6), st.integers(2, 18), st.integers(2, 4))
def test_no_sum_or_difference_of_released_counts_involves_too_few_patients(seed, n, fewest):
    rng = np.random.default_rng(seed)
    first = rng.choice(3, n, p=rng.dirichlet([2, 2, 1]))
    nearly_first = np.where(rng.random(n) < 0.1, rng.choice(3, n), first)
    groups = groups_of(first, nearly_first, rng.choice(2, n))
    released = releasable(groups, fewest)
    assert not (released & ~groups).any()
    known = np.vstack([released, np.full(n, n >= fewest)]).astype(float)
    # A combination that involves only `few` is one that vanishes on everybody else.
    for few in combinations(range(n), min(fewest, n) - 1):
        assert np.linalg.matrix_rank(np.delete(known, few, axis=1)) == np.linalg.matrix_rank(known)


def test_large_groups_are_whole_and_a_rare_patient_costs_their_group_and_a_few_more():
    sex, ethnicity = np.arange(60) % 2, (np.arange(60) == 7).astype(int)
    assert releasable(groups_of(sex, ethnicity), 5).sum(axis=1).tolist() == [30, 30, 54, 0]
    race = np.repeat([0, 1, 2], [90, 7, 2])  # the 7 can be shown only if the 90 hide the 2
    assert releasable(groups_of(race), 5).sum(axis=1).tolist() == [85, 7, 0]
    assert releasable(groups_of(np.arange(10) < 5), 5).sum(axis=1).tolist() == [5, 5]


@pytest.fixture(scope="module")
def studied(tmp_path_factory):
    """A run, and its test rows."""
    table = patients(900).assign(
        ward=np.resize(["east", "west"], 900), code=np.resize([0, 1, 1, 2, 0], 900)
    )
    settings = {
        "report__subgroups": {"SEX": [], "code": [], "ward": ["east", "west", "north"]},
        "report__bands": {"age": [80, 65]},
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


def test_a_sites_policy_decides_what_is_withheld_and_a_forbidden_column_gives_nothing(tmp_path):
    tables = [patients(400, seed).assign(hiv=np.resize(["yes", "no"], 400)) for seed in range(3)]
    sites = make_sites(tmp_path, tables, forbidden_columns=["HIV"], min_patients=25)
    columns = {"smoker": [], "hiv": ["yes", "no"]}
    test = deploy(tmp_path / "run", sites, report__subgroups=columns, **BRIEF)["test"]
    assert test["subgroups"]["hiv"] == {"yes": None, "no": None}
    assert test["subgroups"]["smoker"]["current"] is None  # about 16 of each site's 80
    assert test["subgroups"]["smoker"]["never"]["rows"] >= 25


def test_a_misspelt_subgroup_is_reported_before_training(tmp_path):
    def no_training(site, message, answer):
        assert message.metadata.message_type == "query", kind_of(message)
        return answer()

    with pytest.raises(FlameError, match=r"report\.subgroups names 'smokr'.*Did you mean 'smoker'"):
        study_on(tmp_path, patients(), intercept=no_training, report__subgroups="smokr")


@pytest.mark.parametrize("extra", [{"paired": True}, {"groupings": [Grouping(column="sex")]}])
def test_a_noisy_request_cannot_carry_counts_that_its_noise_does_not_cover(extra):
    with pytest.raises(ValueError, match="does not cover"):
        Score(members=("trees",), noise=1, **extra)
