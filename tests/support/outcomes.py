"""Synthetic cohorts with a time and a number, and plain pooled estimates to check against."""

import numpy as np
import pandas as pd

from flame_common.data.outcomes.base import Observed


def hazards(table):
    return 0.1 * np.exp(0.8 * table["a"] - 0.5 * table["b"]), 0.05 * np.exp(0.5 * table["c"])


def cohort(rows, seed=0, *, competing=False, shift=0):
    """About half are censored, and those with a high `a` sooner."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 4)).round(2), columns=list("abcd"))
    table["a"] += shift
    event, other = (rng.exponential(1 / hazard) for hazard in hazards(table))
    censored = rng.uniform(0, 18, rows) * np.exp(-0.3 * table["a"])
    times = np.array([censored, event, other if competing else np.full(rows, np.inf)])
    mmse = np.minimum(24 - 3 * table["a"] + table["b"] + rng.normal(0, 1.5, rows), 30).round()
    return table.assign(years=times.min(axis=0), status=times.argmin(axis=0), mmse=mmse)


def observed_in(table):
    return Observed(table["status"].to_numpy(), table["years"].to_numpy())


def harrell(observed, risks):
    labels, times = observed.labels, np.where(observed.labels == 2, np.inf, observed.values)
    first, own = times[labels == 1, None], risks[labels == 1, None]
    pairs = (first < times) | ((first == times) & (labels == 0))
    return (pairs * ((own > risks) + 0.5 * (own == risks))).sum() / pairs.sum()


def aalen_johansen(observed, horizon):
    (labels, times), free, incidence = observed, 1.0, 0.0
    for time in np.unique(times[(labels > 0) & (times <= horizon)]):
        at_risk, now = (times >= time).sum(), labels[times == time]
        incidence += free * (now == 1).sum() / at_risk
        free *= 1 - (now > 0).sum() / at_risk
    return incidence
