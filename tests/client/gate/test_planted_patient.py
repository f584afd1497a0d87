"""An empirical audit (Jagielski, Ullman and Oprea, 2020) through real gates and masks.

Each run spends its whole ε on the sums that show a planted synthetic patient best. How well the
runs with that patient can be told from those without bounds the true ε from below.
"""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from flame_client.site.secret_random import SecretRandom
from flame_common.computations.additive import TermProducts
from flame_common.computations.private import CountClasses
from flame_common.data.schema import Number, Schema
from flame_common.protocol.privacy_plan import PrivacyPlan
from flame_common.study import Study
from support.sites import federate, make_sites

EPSILON, DELTA = 1, 1e-6
SCHEMA = Schema(
    classes=("well", "ill"),
    features=(Number(name="x", median=0, mean=0, scale=1, text_is_gap=True),),
)
# A term that is 0 for everyone else, and far too large for the planted patient.
TERM = {
    **{"knots": np.array([[0.0, 1]]), "heights": np.zeros((1, 3, 2)), "intercepts": np.zeros(2)},
    **{"term_inputs": np.array([0]), "term_heights": np.array([[0.0, 1000, 0]])},
}


def evidence(folder, runs, n_sites, noise, *, planted):
    """For each run, the most telling statistic: about 1 with the patient, and 0 without."""
    tables = [pd.DataFrame({"patient_id": range(10), "x": 0, "stage": "well"})] * n_sites
    if planted:
        visits = pd.DataFrame({"patient_id": 99, "x": [1] * 5, "stage": "ill"})
        tables[0] = pd.concat([tables[0], visits])
    sites = make_sites(folder, tables, min_sites=min(n_sites, 3), allow_shared_noise=True)
    privacy = {"epsilon": EPSILON, "delta": DELTA, "noise": noise}
    half = PrivacyPlan(Study(privacy=privacy)).noise(0.5)
    found = []
    for run in range(runs):
        split = {"test": 0, "validation": 0}
        federation = federate(sites, run=f"{run:032x}", privacy=privacy, split=split)
        federation.use_schema(SCHEMA)
        ill = federation.sum(CountClasses(noise=half))["classes"][1]
        product = federation.sum(TermProducts(arrays=TERM, noise=half))["products"].item()
        found.append((ill + product) / 2)
    return np.array(found)


def audited_epsilon(folder, runs, n_sites, noise):
    """A lower bound at 95% confidence, by Clopper and Pearson's limits on both error rates."""
    without, added = (
        evidence(folder / str(planted), runs, n_sites, noise, planted=planted)
        for planted in (False, True)
    )
    thresholds, bounds = (0.5, 1, 4), [0.0]
    for threshold in thresholds:
        found, false = (added > threshold).sum(), (without > threshold).sum()
        true_rate = stats.beta.ppf(0.025 / len(thresholds), found, runs - found + 1) if found else 0
        false_rate = stats.beta.ppf(1 - 0.025 / len(thresholds), false + 1, runs - false)
        bounds.append(math.log(max(true_rate - DELTA, 1e-9) / false_rate))
    print(f"ε ≥ {max(bounds):.2f}; the noise's standard deviation is {without.std():.2f}")
    return max(bounds)


@pytest.mark.parametrize(
    ("runs", "n_sites", "noise"),
    [
        (70, 1, "own"),
        pytest.param(300, 1, "own", marks=pytest.mark.slow),
        pytest.param(200, 3, "shared", marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("cut", [1, 10])
def test_the_audit_passes_the_stated_epsilon_only_if_the_noise_is_cut(
    tmp_path, monkeypatch, runs, n_sites, noise, cut
):
    normal = SecretRandom.normal
    monkeypatch.setattr(SecretRandom, "normal", lambda *given: normal(*given) / cut)
    assert (audited_epsilon(tmp_path, runs, n_sites, noise) > EPSILON) == (cut > 1)
