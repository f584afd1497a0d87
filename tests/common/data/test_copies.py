"""Copied rows count as one patient. Tables are synthetic."""

import numpy as np
import pandas as pd
import pytest

from flame_common.data.copies import first_copies
from support.local import study_on


def measured(rows, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(50, 10, (rows, 8)).round(1)).add_prefix("lab ")
    return table.assign(stage=rng.choice(["well", "ill"], rows))


def test_copies_are_found_in_any_order_and_beside_a_row_number():
    original = np.random.default_rng(1).integers(100, size=400)
    table = measured(100).iloc[original].assign(**{"Unnamed: 0": np.arange(400)})
    assert (pd.factorize(first_copies(table))[0] == pd.factorize(original)[0]).all()


@pytest.mark.parametrize("n_flags", [3, 10, 16])
def test_patients_who_are_equal_by_chance_stay_apart(n_flags):
    rng = np.random.default_rng(n_flags)
    table = pd.DataFrame(rng.random((3000, n_flags)) < 0.3).add_prefix("flag ")
    panel = measured(3000).drop(columns="stage").mask(np.arange(3000)[:, None] % 5 + [0] * 8 == 0)
    for rows in (table, table.join(panel)):
        assert rows.duplicated().any()
        assert (first_copies(rows) == np.arange(3000)).all()


def test_copies_do_not_make_random_labels_look_learnt(tmp_path):
    table = pd.concat([measured(500)] * 4).sample(frac=1, random_state=0)
    test = study_on(tmp_path, table, network__model="none", trees__rounds=30).metrics["test"]
    assert test["rows"] == 4 * test["patients"]
    low, high = test["models"]["fused"]["intervals"]["roc_auc"]
    assert low < 0.5 < high
