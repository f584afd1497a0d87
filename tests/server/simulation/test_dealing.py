import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flame_common.study import Partition
from flame_server.simulation.dealing import deal_patients
from support.local import study_on
from support.tables import patients


@given(st.integers(0, 1000), st.integers(1, 40), st.sampled_from([0.01, 0.5, 100]))
def test_every_site_gets_patients(seed, n_sites, alpha):
    rng = np.random.default_rng(seed)
    sites = deal_patients(rng.integers(3, size=200), n_sites, Partition(alpha=alpha), rng)
    assert np.bincount(sites, minlength=n_sites).min() >= min(10, 200 // n_sites)


@pytest.mark.parametrize("alpha", [0.1, 0.5, 10])
def test_class_shares_vary_as_a_dirichlets_do(alpha):
    strata = np.repeat(np.arange(400), 500)
    sites = deal_patients(strata, 5, Partition(alpha=alpha), np.random.default_rng(0))
    shares = pd.crosstab(strata, sites).to_numpy() / 500
    assert shares.var() == pytest.approx(0.2 * 0.8 / (5 * alpha + 1), rel=0.2)


def test_test_rows_do_not_depend_on_the_dealing(tmp_path):
    table = patients().assign(ward=["North", "south", "South", "=east()"] * 100)
    ways = [{"sites": 1}, {"partition__method": "iid"}, {"site_column": "ward"}]
    runs = [
        study_on(tmp_path / str(n), table, trees__mode="none", **way) for n, way in enumerate(ways)
    ]
    splits = [pd.read_csv(run.folder / "split.csv") for run in runs]
    assert all(split["part"].equals(splits[0]["part"]) for split in splits)
    assert splits[1]["site"].value_counts().tolist() == [80] * 5
    assert splits[2]["site"].value_counts().to_dict() == {
        "south": 200,
        "North": 100,
        "'=east()": 100,
    }
    assert "ward" not in runs[2].metrics["features"]
