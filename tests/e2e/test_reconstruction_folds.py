"""The attempts of test_reconstruction.py on a cross-validated study, with every model's sums."""

import numpy as np
import pytest

from e2e.test_reconstruction import (
    HIDDEN,
    NOTHING,
    cohort,
    from_lone_values,
    from_more_features_than_patients,
    from_rare_classes,
    inputs_of,
    run,
)
from flame_common.computations.linear import LinearLoss
from support import reconstruction as rebuild
from support.transcript import of_kind

FOLDS = {"split__column": None, "split__test": None, "ignore": ["part"]}


def test_lone_values_do_not_give_their_patients_away(tmp_path):
    assert max(from_lone_values(tmp_path, **FOLDS).values()) < NOTHING


def test_nor_do_they_under_the_papers_network_which_learns_them_by_heart(tmp_path):
    found = from_lone_values(tmp_path, network__model="dnn5", trees__mode="none")
    assert max(found.values()) < NOTHING


def test_a_wide_table_does_not_complete_half_known_patients(tmp_path):
    assert from_more_features_than_patients(tmp_path, **FOLDS) < NOTHING


def test_classes_of_one_and_of_six_do_not_give_their_patients_away(tmp_path):
    assert max(from_rare_classes(tmp_path, network__model="none", **FOLDS)) < NOTHING


@pytest.mark.parametrize("protected", [True, False])
def test_no_two_models_differ_by_one_patient_of_a_small_class(tmp_path, protected):
    table = cohort(6)
    table.loc[range(0, 35, 5), "stage"] = "few"  # seven at one site, so some folds have one
    brief = {"network__model": "none", "trees__mode": "none", "classes": ["AD", "CN", "few"]}
    seen = run(tmp_path, table, protected=protected, **FOLDS, **brief)
    first = {}
    for each in of_kind(seen, LinearLoss):
        first.setdefault(each.model, each.totals["gradient"][:-1, 0, 2])
    found = [one - other for one in first.values() for other in first.values() if one is not other]
    rows = inputs_of(seen, table).loc[table["stage"] == "few", HIDDEN].to_numpy()
    shares = [rebuild.explained(g[None], row, np.zeros(30)) for g in found for row in rows]
    assert not found if protected else max(shares) > 0.6
