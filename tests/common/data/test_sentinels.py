"""Codes for missing values among synthetic measurements."""

import numpy as np
import pandas as pd
import pytest

from flame_common.data.cohort import Cohort
from flame_common.data.sentinels import SentinelError, check_sentinels, find_sentinels
from flame_common.errors import FlameError
from flame_common.study import CohortSettings, Study
from flame_server.preprocessing import prepare
from flame_server.simulation.staging import stage
from support.sites import audit_entries, federate, make_sites
from support.tables import patients, save

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (RNG.integers(0, 31, 300), [-4, 88]),
        (RNG.integers(0, 2, 300), [-9, 99]),
        (RNG.normal(27, 4, 300).round(1), [float(np.float32(888.8))]),
        (RNG.normal(0, 30, 300), [-999]),
        (RNG.integers(18, 89, 900), [997, 998, 999]),
        (RNG.integers(18, 100, 900), []),
        (RNG.choice([95, 96, 99], 40), []),
        (RNG.integers(-4, 5, 300), []),
        (RNG.integers(-1, 9, 300), []),
        (RNG.choice([0, 50, 99], 300), []),
        (np.append(RNG.normal(27, 4, 300), [99, 500, 500, 500]), []),
        (np.append(RNG.normal(27, 4, 300), 999), []),
        (np.array([]), []),
    ],
)
def test_only_a_far_spike_at_a_code_is_found(values, codes):
    assert find_sentinels(np.concatenate([values, codes * 4, [np.nan]])) == codes


def coded(seed=0):
    table = patients(120, seed)
    table.loc[:5, "score"] = -777
    return table


@pytest.mark.parametrize("privacy", [{}, {"epsilon": 5}])
def test_a_simulation_stops_until_the_code_is_listed(tmp_path, privacy):
    given = {"target": "stage", "data": save(tmp_path, coded()), "privacy": privacy}
    with pytest.raises(FlameError, match=r"'score' has -777.*`missing.*`real_values`"):
        stage(Study(**given), tmp_path)
    for key in ("missing", "real_values"):
        stage(Study(**given, **{key: {"score": ["-777"]}}), tmp_path)


def test_the_operator_sees_the_value_and_the_admin_the_column(tmp_path, caplog):
    sites = make_sites(tmp_path, [patients(120, 1), patients(120, 2), coded()])
    with pytest.raises(FlameError, match="code for a missing value in 'score'") as stop:
        prepare(federate(sites), Study(target="stage"))
    assert "'score' has -777" in caplog.text
    assert "-777" not in f"{stop.value} {audit_entries(sites[2])}"


@pytest.mark.parametrize("rule", ["nodes <= 3", "nodes >= 2 or missing"])
def test_a_code_stops_a_rule_that_would_take_it_for_a_number(rule):
    nodes = np.append(np.arange(90) % 12, [-999] * 10).astype(float)
    rows = pd.DataFrame({"nodes": nodes, "age": np.arange(100.0) % 37, "y": ["a", "b"] * 50})
    cohort = Cohort.of("t.csv", CohortSettings(target="y", ignore=["nodes"], include=[rule]), rows)
    with pytest.raises(SentinelError, match="'nodes' has -999"):
        check_sentinels(cohort, ())
    check_sentinels(cohort, {"nodes": ["-999"]})
