"""Odds ratios with intervals, from an unpenalised regression that predicts for nobody."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

from flame_common.computations.linear import hessian_form
from flame_common.data.schema import Feature, Number
from flame_common.members.base import Task
from flame_common.model import Model
from flame_common.system.terminal import counted, some
from flame_server.analyses.inference.design import Design, Term, plan_design
from flame_server.analyses.inference.fit import Fit, Regression
from flame_server.federation.federation import Federation
from flame_server.storage.metrics import Inference

_FEWEST_EVENTS = 10
_FEWEST_A_PARAMETER, _ENOUGH_A_PARAMETER = 2, 10
_MOST_PARAMETERS = 100
_WIDEST_ERROR = 2.0  # of a log odds ratio: the interval's ends are then 2,500 times apart
_LARGEST_LOG = 700  # beyond it a float overflows
_SEPARATED_LOSS = 2.0  # in nats, over all patients
_FEWER = "Name fewer columns under report.adjust_for."
_UNKNOWN = "too few patients, or nearly determined by other inputs"
_LEFT_OUT = f"left out of the regression: {_UNKNOWN}"
_SEPARATES = "no finite estimate: on one side, all or nearly all patients have the same outcome"


def infer(federation: Federation, task: Task, model: Model) -> Inference | None:
    """None for more than two classes, whose Hessian the sites do not send whole."""
    if len(task.schema.classes) != 2:
        return None
    design = plan_design(task.study, task.schema)
    found: Inference = {
        "odds_ratios": [],
        "parameters": len(design.terms),
        "withheld": None,
        "cautions": [],
    }
    if isinstance(fit := _sound_fit(task, design, found), str):
        found["withheld"] = fit
        figures = [{"note": fit} for _ in design.terms]
    else:
        found["cautions"] = list(_cautions(task, design, fit, min(found["patients"])))
        if federation.answered < task.sites:
            absent = counted(task.sites - federation.answered, "site")
            found["cautions"].append(f"The regression lacks the patients of {absent}.")
        figures = [_row(design, fit, at) for at in range(len(design.terms))]
    against, event = task.schema.classes
    found["odds_ratios"] = [
        {"input": term.name, "class": event, "against": against, "baseline_level": term.baseline}
        | dict.fromkeys(["per_unit", "per_deviation", "low", "high", "p_value", "note"])
        | own
        for term, own in zip(design.terms, figures, strict=True)
    ]
    return found


def _sound_fit(task: Task, design: Design, found: Inference) -> Fit | str:
    """Or why there is none. The patients are counted into `found`."""
    if not design.terms:
        return "Every column has values that were drawn at random, in place of missing ones."
    if hessian_form(task.setup, sum(task.class_counts())) != "full":
        return (
            "The study has so many inputs that the sums for intervals could give patients away. "
            "List fewer columns under features."
        )
    if len(design.terms) > _MOST_PARAMETERS:
        return f"The regression would have {_size(design)}. {_FEWER}"
    refit, with_test = _parts(task)
    if task.setup.scope.rows_a_patient > 1 and not (with_test and all(task.rows.get("test", [0]))):
        # The linear member's gradient less this one would be the further rows of a few patients.
        return "Some patients have several rows, and there are too few test patients to hide them."
    regression = Regression(task, design, refit=refit, with_test=with_test)
    found["patients"], events = regression.patients, min(regression.patients)
    if events < _FEWEST_EVENTS:
        return f"The rarer outcome has fewer than {_FEWEST_EVENTS} patients."
    if events < _FEWEST_A_PARAMETER * len(design.terms):
        return f"{events} patients with the rarer outcome are too few for {_size(design)}. {_FEWER}"
    fit = regression.fit()
    if fit.loss < _SEPARATED_LOSS:
        return "The inputs separate the two outcomes completely. Does one give the outcome away?"
    return fit if fit.has_converged else f"The regression did not converge. {_FEWER}"


def _parts(task: Task) -> tuple[bool, bool]:
    """Whether the validation and the test patients join. A few would show by subtraction."""
    scope = task.setup.scope
    is_thin = any(0 < rows < scope.min_rows for rows in task.rows.get("test", ()))
    return not scope.thin_classes, not is_thin


def _row(design: Design, fit: Fit, at: int) -> dict[str, Any]:
    term, estimate = design.terms[at], fit.estimates.get(at)
    if at in fit.separated:
        return {"note": _SEPARATES}
    if not estimate:
        return {"note": _LEFT_OUT}
    if estimate.error > _WIDEST_ERROR:
        return {"note": _UNKNOWN}
    # A level that was left out has joined the reference.
    joined = (t.level for t in _left_out(design, fit) if t.feature == term.feature and t.level)
    baseline = term.baseline and " or ".join([term.baseline, *joined])
    log, margin = estimate.coefficient, stdtrit(estimate.degrees, 0.975) * estimate.error
    logs = np.array([log, log - margin, log + margin]) / term.scale
    per_unit, low, high = np.exp(logs.clip(-_LARGEST_LOG, _LARGEST_LOG)).tolist()
    return {
        "baseline_level": baseline,
        "per_unit": per_unit,
        "per_deviation": float(np.exp(log)) if baseline is None else None,
        "low": low,
        "high": high,
        "p_value": float(2 * stdtr(estimate.degrees, -abs(log) / estimate.error)),
    }


def _left_out(design: Design, fit: Fit) -> list[Term]:
    return [t for at, t in enumerate(design.terms) if at not in [*fit.estimates, *fit.separated]]


def _cautions(task: Task, design: Design, fit: Fit, events: int) -> Iterator[str]:
    if separated := [repr(design.terms[at].name) for at in fit.separated]:
        yield (
            f"There is no finite odds ratio for {some(separated, 30)}, as all or nearly all "
            "patients on one side have the same outcome. The other inputs' are still adjusted."
        )
    if left_out := _left_out(design, fit):
        yield (
            f"Nothing is adjusted for {some([repr(term.name) for term in left_out], 30)}. Each has "
            "too few patients, or is too nearly determined by other inputs, to be measured through "
            "the noise that protects patients. Choose the columns with report.adjust_for."
        )
    if events < _ENOUGH_A_PARAMETER * len(design.terms):
        yield (
            f"There are only {events} patients with the rarer outcome for {_size(design)}, so "
            f"the odds ratios tend to lie too far from 1. {_FEWER}"
        )
    for part, joins in zip(("validation", "test"), _parts(task), strict=True):
        if not joins:
            yield f"The {part} patients are left out, as too few of them have one of the outcomes."
    if task.setup.scope.rows_a_patient > 1:
        yield "A patient's rows are not independent, so only one row of each patient is used."
    if design.drawn:
        yield (
            f"Nothing is adjusted for {some([repr(name) for name in design.drawn], 12)}, which "
            "some sites lack far more often than others."
        )
    if filled := [repr(f.name) for f in design.features if f.gaps and _is_filled(f)]:
        yield (
            f"Missing values of {some(filled, 12)} are read as the median or the commonest level, "
            "and the intervals do not allow for that."
        )


def _is_filled(feature: Feature) -> bool:
    return isinstance(feature, Number) or feature.mode is not None


def _size(design: Design) -> str:
    return counted(len(design.terms), "parameter")
