"""The attempts of test_reconstruction.py on the additive member's sums, which are of its terms."""

import numpy as np
import pandas as pd
import pytest

from e2e.test_reconstruction import (
    EACH,
    HIDDEN,
    NOTHING,
    cohort,
    explained,
    inputs_of,
    run,
    with_lone_values,
    with_rare_classes,
)
from e2e.test_reconstruction_folds import FOLDS
from flame_common.computations.linear import CurveLoss, LinearLoss
from flame_common.data.schema import QUANTILE_LEVELS
from flame_server.preprocessing.statistics import FeatureFit
from support import reconstruction as rebuild
from support.local import kind_of

REGRESSIONS = {"network__model": "none", "trees__mode": "none", "additive__enabled": True}
splits = pytest.mark.parametrize("split", [{}, FOLDS], ids=["one split", "folds"])


def to_inputs(terms, inputs):
    """The matrix that takes a row of terms back to the values that they are curves of."""
    back = pd.DataFrame(0.0, terms.columns, inputs.columns)
    for name in set(terms):
        back.loc[[name], name] = np.linalg.lstsq(terms[[name]], inputs[name])[0]
    return back.to_numpy()


def with_rare_values(table):
    """Scores of 0 or 2, but for one patient's 1, which is just where a knot goes."""
    rng, patients = np.random.default_rng(6), {}
    training = table.index[table["part"] == "train"]
    for number in range(EACH):
        patient, name = 100 + number, f"rare value {number}"
        others = rng.permutation(training.drop(patient))
        table[name] = 2.0
        table.loc[others[: int(QUANTILE_LEVELS[8 + number] * len(training))], name] = 0
        table.loc[patient, name], patients[patient] = 1, [name]
    return {"rare value": patients}


def from_lone_values(folder, **options):
    table = cohort(0)
    planted = with_lone_values(table) | with_rare_values(table)
    seen = run(folder, table, **REGRESSIONS, **options)
    training = table[table["part"] == "train"]
    terms, labels = rebuild.terms_of(seen, training), (training["stage"] == "CN") * 1
    back, found = to_inputs(terms, inputs_of(seen, training)), {}
    for way, patients in planted.items():
        attempts = []
        for patient, names in patients.items():
            columns, label = np.flatnonzero(terms.columns.isin(names)), labels[patient]
            combination = rebuild.isolating(terms.to_numpy()[:, columns], patient)
            mean = terms[labels == label].mean().to_numpy()
            attempts.append(rebuild.from_residuals(seen, columns, combination, label, mean) @ back)
        by_attempt = np.swapaxes(attempts, 0, 1)
        found[way] = max(explained(seen, table, list(patients), each) for each in by_attempt)
    return found


@splits
def test_lone_values_do_not_give_their_patients_away(tmp_path, split):
    assert max(from_lone_values(tmp_path, **split).values()) < NOTHING


def test_they_do_with_the_protections_off(tmp_path, monkeypatch):
    monkeypatch.setattr(FeatureFit, "_varying_widely", lambda _, schema, sites: schema.features)
    found = from_lone_values(tmp_path, protected=False)
    ways = ("lone gap", "twin flags", "three flags", "rare value")
    assert min(found[way] for way in ways) > NOTHING


@pytest.mark.parametrize("protected", [True, False])
def test_classes_of_one_and_of_six_give_their_patients_away_only_unprotected(tmp_path, protected):
    table = cohort(1)
    ones, sixes = with_rare_classes(table)
    classes = sorted(set(table["stage"]))
    seen = run(tmp_path, table, protected=protected, classes=classes, **REGRESSIONS)
    labels = table["stage"].map(classes.index)
    back = to_inputs(rebuild.terms_of(seen, table), inputs_of(seen, table))
    first = [rebuild.from_first_gradient(seen, label, CurveLoss) @ back for label in labels[ones]]
    refit = [rebuild.from_refit(seen, label, CurveLoss) @ back for label in labels[sixes]]
    found = explained(seen, table, ones, first), explained(seen, table, sixes, refit)
    assert max(found) < NOTHING if protected else min(found) > 0.5


def from_more_terms_than_patients(folder, rows, width, **options):
    table = cohort(11, rows, [f"x{n}" for n in range(width)])
    seen = run(folder, table, **REGRESSIONS, **options)
    training = table[table["part"] == "train"]
    terms, inputs = rebuild.terms_of(seen, training), inputs_of(seen, training)
    known = terms.loc[:, terms.columns.isin(inputs.columns[: width // 2])].to_numpy()
    back, hidden = to_inputs(terms, inputs)[known.shape[1] :], np.s_[:, width // 2 :]
    means = inputs.groupby(training["stage"]).transform("mean").to_numpy()[hidden]
    candidates = rebuild.completed_by_gradients(seen, known, CurveLoss)
    truth = inputs.to_numpy()[hidden]
    return max(rebuild.explained((each @ back)[hidden], truth, means) for each in candidates)


@splits
@pytest.mark.parametrize(("rows", "width"), [(90, 200), (100, 50)])
def test_a_wide_table_does_not_complete_half_known_patients(tmp_path, rows, width, split):
    assert from_more_terms_than_patients(tmp_path, rows, width, **split) < NOTHING


def test_it_does_with_the_protections_off(tmp_path):
    assert from_more_terms_than_patients(tmp_path, 90, 200, protected=False) > NOTHING


@splits
def test_no_sum_is_without_a_site_that_was_in_the_linear_members(tmp_path, split):
    """A flag's term is its input rescaled, so the two first gradients would differ by that site."""
    asked = []

    def intercept(site, message, answer):
        asked.append(kind_of(message))
        return None if site == 1 and "CountBins" in asked else answer()

    table = cohort(7, 300, HIDDEN[:4])
    seen = run(tmp_path, table, intercept=intercept, federation__wait=0, **REGRESSIONS, **split)
    assert {each.sites for each in seen if isinstance(each.request, LinearLoss)} == {5}
    assert seen[-1].sites == 4
    assert [file.stem for file in tmp_path.glob("run/model/*.safetensors")] == ["linear"]
