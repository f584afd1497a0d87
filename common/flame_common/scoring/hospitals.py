"""A random-effects meta-analysis of the hospitals' figures, from two masked sums.

It is the general method of moments of DerSimonian and Kacker (2007), with weights that each site
knows beforehand. Only two totals then hold the sites' figures: a mean, and a mean square. Every
further choice of weights, as in a search over τ², would be one more equation for solving them.
"""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from flame_common.computations.hospitals import NAMES, Name, Released
from flame_common.numerics.metrics import Floats
from flame_common.protocol.sums import Totals
from flame_common.scoring.figures import AcrossHospitals, Figure, Figures, HeadlineAuc, Spread
from flame_common.scoring.logistic import log_odds, risk_at
from flame_common.scoring.uncertainty import Z

_FEWEST_FOR_A_SPREAD = 3
_NEAREST_TO_CERTAIN = 0.005  # an AUC's intervals are on the logit scale, which has no 0 or 1
_LEAST_ERROR = 0.001
_SUBTRACTION = "It could show the figure of a hospital whose policy does not release it."


def fewest_to_hide(min_sites: int) -> tuple[int, int]:
    """The sites that a mean needs, and that a spread does, whose second equation costs one more."""
    return max(min_sites, 2), max(min_sites, 3) + 1


def across_hospitals(
    ask: Callable[..., Totals], pooled: dict[Name, float], min_sites: int
) -> tuple[dict[str, AcrossHospitals], bool]:
    """Also whether any site releases its own. `ask` takes the fields of `HospitalTerms`.

    The figures that sites release can be subtracted, so the others must hide each other.
    """
    counts = dict(zip(NAMES, np.rint(ask()["sites"]).astype(int).tolist(), strict=True))
    for_mean, for_spread = fewest_to_hide(min_sites)
    centres, spreads = {}, []
    for name, (keeping, releasing) in counts.items():
        if keeping + releasing > 0 and not 0 < keeping < for_mean:
            centres[name] = pooled[name]
            if keeping + releasing >= _FEWEST_FOR_A_SPREAD and not 0 < keeping < for_spread:
                spreads.append(name)
    totals = ask(centres=centres, spreads=spreads) if centres else {}

    found: dict[str, AcrossHospitals] = {}
    for name in NAMES:
        sites, mean, spread, why = max(sum(counts[name]), 0), None, None, None
        if name not in centres:
            why = _SUBTRACTION if sites else "No hospital has enough patients for it."
        elif (of_mean := totals[f"mean {name}"])[0] <= 0:
            why = "It is lost in the protective noise."
        else:
            value = centres[name] + of_mean[1] / of_mean[0]
            mean = as_figure(name, value, max(abs(of_mean[2]) ** 0.5 / of_mean[0], _LEAST_ERROR))
            if name in spreads:
                spread = _spread(name, value, sites, of_mean, totals[f"spread {name}"])
            elif sites < _FEWEST_FOR_A_SPREAD:
                why = f"A spread needs {_FEWEST_FOR_A_SPREAD} hospitals with enough patients."
            else:
                why = (
                    f"A spread needs {for_spread} hospitals that do not release their figures, "
                    "or none. With fewer it could show one of theirs."
                )
        found[name] = {"sites": sites, "mean": mean, "spread": spread, "withheld": why}
    return found, any(releasing > 0 for _, releasing in counts.values())


def _spread(name: Name, mean: float, sites: int, of_mean: Floats, of_spread: Floats) -> Spread:
    """Intervals are by t, and the prediction interval is Higgins, Thompson and Spiegelhalter's."""
    from scipy.special import stdtrit  # slow to import

    (a, ad, aav), (aa, add, av) = of_mean, of_spread
    # Noise must not take the totals where no sites' terms could.
    aa, aav = np.clip(aa, a**2 / sites, 0.999 * a**2), abs(aav)
    q, by_chance = add - ad**2 / a, max(av - aav / a, 1e-12)
    between = max(q - by_chance, 0) / (a - aa / a)
    variance = (aav + between * aa) / a**2
    t_of_mean, t_of_new = stdtrit([sites - 1, sites - 2], 0.975)
    return {
        "tau": float(between**0.5),
        "i_squared": float(1 - by_chance / q) if between else 0.0,
        "interval": _interval(name, mean, t_of_mean * variance**0.5),
        "prediction": _interval(name, mean, t_of_new * (between + variance) ** 0.5),
    }


def as_figure(name: Name, value: float, error: float) -> Figure:
    """From an estimate and its standard error, on the scale of the sums."""
    interval = _interval(name, value, Z * error)
    value = np.exp(value) if name == "observed_expected" else value
    return {"value": float(np.clip(value, interval[0], interval[1])), "interval": interval}


def _interval(name: Name, value: float, half: float) -> list[float]:
    sides = np.array([-half, half])
    if name == "roc_auc":
        value = float(np.clip(value, 0, 1))
        margin = max(_NEAREST_TO_CERTAIN, half / 4 if value in (0, 1) else 0)
        held = np.clip(value, margin, 1 - margin)
        low, high = risk_at(log_odds(held) + sides / (held * (1 - held))).tolist()
        return [min(low, value), max(high, value)]
    ends = value + sides
    return list(map(float, np.exp(np.clip(ends, -20, 20)) if name == "observed_expected" else ends))


def released_figures(released: Released) -> dict[str, Figure]:
    return {name: as_figure(name, *pair) for name, pair in released.estimates.items()}


def ranking_key(figures: Mapping[str, Any]) -> str:
    return "c_index" if figures.get("kind") == "survival" else "roc_auc"


def headline_auc(figures: Mapping[str, Any]) -> HeadlineAuc | None:
    """The pooled AUC or C-index, unless that within hospitals is lower.

    Pooling also credits the model for telling a hospital with many cases from one with few.
    """
    fused, key = figures["models"]["fused"], ranking_key(figures)
    if (pooled := fused[key]) is None or not (interval := fused["intervals"][key]):
        return None
    across = figures["hospitals"]["figures"] if "hospitals" in figures else {}
    within = across[key]["mean"] if across else None
    if within and round(within["value"], 2) < round(pooled, 2):
        return {"value": within["value"], "interval": within["interval"], "within_hospitals": True}
    return {"value": pooled, "interval": interval, "within_hospitals": False}


def without_own_figures(figures: Figures, min_sites: int) -> Figures:
    """For the hospitals' copy. A site releases its figures to the coordinator, not to them."""
    if "hospitals" not in figures:
        return figures
    figures, (for_mean, for_spread) = deepcopy(figures), fewest_to_hide(min_sites)
    figures["hospitals"]["released"] = {}
    why = "This copy leaves it out, as it could show one hospital's figure."
    for across in figures["hospitals"]["figures"].values():
        if across["spread"] and across["sites"] < for_spread:
            across["spread"], across["withheld"] = None, why
        # Of two, each hospital could subtract its own.
        if across["mean"] and across["sites"] < max(for_mean, 3):
            across["mean"], across["withheld"] = None, why
    figures["headline_auc"] = headline_auc(figures)
    return figures
