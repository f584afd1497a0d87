"""Effects with intervals, from an unpenalised regression that predicts for nobody."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from flame_common.computations.inference import MOST_TERMS, Family, RegressionCounts
from flame_common.data.event import event_among
from flame_common.data.outcomes import Continuous, Survival
from flame_common.data.schema import Number
from flame_common.members.base import Task
from flame_common.model import Model
from flame_common.protocol.sums import Totals
from flame_common.system.terminal import counted, some
from flame_server.analyses.inference.design import Design, Plan, plan_design
from flame_server.analyses.inference.fit import NoFitError, Regression
from flame_server.analyses.inference.table import blank_row, cautions_on, rows_of
from flame_server.analyses.odds_ratios import TABLES
from flame_server.federation.federation import Federation

_FEWEST_EVENTS = 10
_FEWEST_A_PARAMETER, _ENOUGH_A_PARAMETER = 2, 10
_MOST_CLASSES = 6  # the reference class's patients are in the sums for each of the others
_FEWER = "Name fewer columns under report.adjust_for."
_COUNTED = {
    "logistic": "patients with the rarer outcome",
    "cox": "events",
    "least squares": "patients",
}


@dataclass(frozen=True)
class Contrast:
    """What one regression explains. Classes are given by their positions."""

    family: Family
    event: int | None  # None for a continuous outcome
    against: tuple[int, ...]  # the classes of the regression's other patients
    outcome_unit: float | None = None  # a continuous outcome's standard deviation


def contrasts_of(task: Task) -> list[Contrast]:
    """With more than two classes, each is compared with the first alone (Begg and Gray, 1984)."""
    classes, outcome = task.schema.classes, task.schema.outcome
    if isinstance(outcome, Continuous):
        return [Contrast("least squares", None, (0,), outcome.scale)]
    if isinstance(outcome, Survival):  # a competing event ends the follow-up, as censoring does
        return [Contrast("cox", 1, (0, *range(2, len(classes))))]
    if event := event_among(classes, task.rows["train"]):
        return [Contrast("logistic", classes.index(event), (1 - classes.index(event),))]
    rare = task.setup.scope.rare_classes
    first = next(at for at in range(len(classes)) if at not in rare)
    return [Contrast("logistic", at, (first,)) for at in range(len(classes)) if at != first]


def infer(federation: Federation, task: Task, model: Model) -> dict[str, Any]:
    plan, contrasts = plan_design(task.study, task.schema), contrasts_of(task)
    family, classes = contrasts[0].family, task.schema.classes
    by_site = task.study.report.adjust_for_site or family == "cox"
    rows: list[dict[str, Any]] = []
    cautions: list[str] = []
    found: dict[str, Any] = {TABLES[family]: rows, "cautions": cautions, "by_site": by_site}
    if reason := _why_none(task, plan, contrasts):
        return found | {"parameters": 0, "withheld": reason}

    counts, reasons = _count(task, plan.flags), []
    designs = [_design(plan, contrast, counts) for contrast in contrasts]
    for contrast, design in zip(contrasts, designs, strict=True):
        try:
            own = _rows(task, contrast, design, by_site)
            notes = [*cautions_on(own), *_on_few_events(contrast, design)]
        except NoFitError as error:
            own, notes = [blank_row(design, t, str(error)) for t in design.listed], [str(error)]
            reasons += notes
        event = None if contrast.event is None else classes[contrast.event]
        against = classes[contrast.against[0]] if family == "logistic" else None
        rows += [row | {"class": event, "against": against} for row in own]
        cautions += [f"For '{event}': {note}" if len(contrasts) > 1 else note for note in notes]

    withheld = reasons[0] if len(reasons) == len(contrasts) else None
    cautions[:] = [] if withheld else [*cautions, *_cautions(task, plan, federation.answered)]
    return found | {
        "patients": counts["patients"].astype(int).tolist(),
        "parameters": max(len(design.terms) for design in designs),
        "withheld": withheld,
    }


def _why_none(task: Task, plan: Plan, contrasts: list[Contrast]) -> str | None:
    if not plan.columns:
        return "Every column has values that were drawn at random, in place of missing ones."
    is_dealt_by_outcome = task.study.is_dealt and task.study.partition.method == "dirichlet"
    if contrasts[0].family == "cox" and is_dealt_by_outcome and task.sites > 1:
        return (
            "The patients were dealt to the sites by their outcome, which would bias a Cox model "
            "that is stratified by site. Set partition.method=iid."
        )
    if len(contrasts) >= _MOST_CLASSES:
        return f"The study has more than {_MOST_CLASSES} classes."
    if (size := sum(max(len(terms) - 1, 1) for terms in plan.columns)) > MOST_TERMS:
        return f"The regression would have {size:,} parameters. {_FEWER}"
    if task.setup.scope.rows_a_patient > 1:
        # The linear member's gradient less this one is the further rows and the test patients.
        counts = _count(task, ())
        hidden = counts["repeated"] + counts["tested"]
        if ((counts["repeated"] > 0) & (hidden < task.setup.scope.min_patients)).any():
            return "So few patients of a class have several rows that subtraction could show them."
    return None


def _parts(task: Task) -> dict[str, Any]:
    """Whether the validation and the test patients join. A few would show by subtraction."""
    scope = task.setup.scope
    is_thin = any(0 < rows < scope.min_rows for rows in task.rows.get("test", ()))
    return {"refit": not scope.thin_classes, "with_test": not is_thin}


def _count(task: Task, terms: tuple[int, ...]) -> Totals:
    totals = task.ask(RegressionCounts(terms=terms, **_parts(task)))
    return {name: np.rint(counts).clip(0) for name, counts in totals.items()}


def _design(plan: Plan, contrast: Contrast, counts: Totals) -> Design:
    sides = [list(contrast.against), *([] if contrast.event is None else [[contrast.event]])]
    patients, having = (
        np.array([counts[name][side].sum(axis=0) for side in sides])
        for name in ("patients", "having")
    )
    return Design.of(plan, patients, having, needs_both=contrast.family == "logistic")


def _rows(task: Task, contrast: Contrast, design: Design, by_site: bool) -> list[dict[str, Any]]:
    """Raises `NoFitError` where no sound fit exists."""
    if design.events < _FEWEST_EVENTS:
        raise NoFitError(f"There are fewer than {_FEWEST_EVENTS} {_COUNTED[contrast.family]}.")
    if design.giveaway:
        raise NoFitError(
            f"'{design.giveaway}' separates the outcomes completely. If it gives the outcome away, "
            "list it under ignore."
        )
    if not design.terms:
        raise NoFitError("No input varies among enough patients.")
    if design.events < _FEWEST_A_PARAMETER * len(design.terms):
        raise NoFitError(f"{_only(contrast, design)}. {_FEWER}")
    fields = {"family": contrast.family, "event": contrast.event, "by_site": by_site}
    classes = (*contrast.against, *([] if contrast.event is None else [contrast.event]))
    try:
        estimates = Regression(task, design, classes=classes, **fields, **_parts(task)).fit()
    except NoFitError as error:
        raise NoFitError(f"{error} {_FEWER}") from None
    return list(rows_of(design, estimates, contrast.outcome_unit))


def _only(contrast: Contrast, design: Design) -> str:
    size = counted(len(design.terms), "parameter")
    return f"There are only {design.events} {_COUNTED[contrast.family]} for {size}"


def _on_few_events(contrast: Contrast, design: Design) -> Iterator[str]:
    is_few = design.events < _ENOUGH_A_PARAMETER * len(design.terms)
    if is_few and contrast.event is not None:
        yield f"{_only(contrast, design)}, so the ratios tend to lie too far from 1. {_FEWER}"


def _cautions(task: Task, plan: Plan, answered: int) -> Iterator[str]:
    for part, joins in zip(("validation", "test"), _parts(task).values(), strict=True):
        if not joins and part == "test" and task.setup.scope.fold_sites:
            yield (
                "A few patients are left out, as too few at their hospital share their outcome. "
                "With a number for split.folds they are included."
            )
        elif not joins:
            yield f"The {part} patients are left out, as too few of them have one of the outcomes."
    if isinstance(task.schema.outcome, Survival) and task.schema.outcome.competing:
        yield (
            "The hazard ratios are cause-specific: a competing event ends a patient's follow-up. "
            "An input can also change the event's risk by changing that of the competing one."
        )
    if task.setup.scope.rows_a_patient > 1:
        yield "A patient's rows are not independent, so only one row of each patient is used."
    if plan.drawn:
        yield (
            f"Nothing is adjusted for {some([repr(name) for name in plan.drawn], 12)}, which "
            "some sites lack far more often than others."
        )
    features = (terms[0].feature for terms in plan.columns)
    if filled := [repr(f.name) for f in features if f.gaps and (isinstance(f, Number) or f.mode)]:
        yield (
            f"Missing values of {some(filled, 12)} are read as the median or the commonest level, "
            "and the intervals do not allow for that."
        )
    if answered < task.sites:
        yield f"The regression lacks the patients of {counted(task.sites - answered, 'site')}."
