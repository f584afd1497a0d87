"""Figures from noisy sums where a few patients, or the noise, could mislead."""

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from flame_common.computations.outcome_figures import CountScored
from flame_common.data.outcomes import Continuous, Survival
from flame_common.data.outcomes.base import Observed
from flame_common.data.schema import Schema
from flame_common.protocol.requests import Scope, Setup
from flame_common.scoring import Protection
from flame_common.scoring.logistic import NewtonFit
from flame_common.scoring.outcomes import score_sums
from flame_common.scoring.outcomes.rows import PredictedRows
from flame_common.study import CohortSettings
from support.scores import scored

COHORT = CohortSettings(target="y")
RARE = pytest.mark.parametrize(("rows", "carriers"), [(800, 0.03), (3000, 0.01), (20000, 0.005)])


def with_carriers(rows, carriers):
    """Synthetic risks that only a rare flag moves, the events, and the pooled slope."""
    rng = np.random.default_rng(0)
    risks = expit(-2 + 2 * (rng.random(rows) < carriers) + rng.normal(0, 0.03, rows))
    events = (rng.random(rows) < risks).astype(int)
    return risks, events, LogisticRegression(C=1e9).fit(logit(risks)[:, None], events).coef_.item()


def with_noise(outcome, observed, predictions, members=()):
    classes = ("a", "b")[: 1 + isinstance(outcome, Survival)]
    schema, rng = Schema(classes=classes, features=(), scored=outcome), np.random.default_rng(0)
    setup = Setup(run="0" * 32, cohort=COHORT, inputs=schema, scope=Scope())
    rows = PredictedRows(outcome, observed, np.arange(len(observed.labels)), predictions)

    def ask(request):
        summands = request.summands(schema)
        return {n: rng.normal(x, setup.noise(summands[n])) for n, x in rows.ask(request).items()}

    protection = Protection.of(setup, 0, lambda: 1)
    return score_sums(ask, CountScored(members=members), outcome, None, protection)["models"]


@RARE
def test_a_classifiers_slope_counts_a_rare_strong_predictor_in_full(rows, carriers):
    risks, events, slope = with_carriers(rows, carriers)
    figures = scored(events, np.column_stack([1 - risks, risks]), COHORT.privacy.cell_noise)
    assert figures["models"]["fused"]["calibration_slope"] == pytest.approx(slope, abs=0.1)


@RARE
def test_so_does_the_slope_at_a_horizon(rows, carriers):
    risks, events, slope = with_carriers(rows, carriers)
    outcome = Survival(time="t", horizons=(1,), ends=(1, 2), hazards=[(0.1, 0.1)], censoring=(0, 1))
    models = with_noise(outcome, Observed(events, 1.5 - events), risks[None, :, None])
    assert models["fused"]["calibration_slope"] == pytest.approx(slope, abs=0.1)


def test_every_models_r2_is_over_the_same_variance():
    rng = np.random.default_rng(0)
    values = rng.lognormal(0, 1, 700)
    predictions = (1 + 0.4 * values + rng.normal(0, 0.5, (3, 700)))[..., None]
    outcome, observed = Continuous(mean=1.6, scale=2), Observed(np.zeros(700, int), values)
    models = with_noise(outcome, observed, predictions, ("trees", "linear"))
    variances = [own["rmse"] ** 2 / (1 - own["r2"]) for own in models.values()]
    assert variances == pytest.approx([variances[0]] * 3)


def test_noise_that_drowns_the_sandwich_does_not_narrow_the_interval():
    curvature = np.array([10.0, 0, 0.4])
    fit = NewtonFit(np.zeros(2), noise=0.2)
    fit.step(50, np.zeros(2), curvature, 1)
    assert fit.variance(1, np.array([10.0, 0, 0.1])) > 0.8 * fit.variance(1)
