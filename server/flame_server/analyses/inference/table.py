"""A regression's rows for the report and its file, and what a reader must know about them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

from flame_common.computations.inference import is_flag
from flame_common.data.schema import Number
from flame_common.system.terminal import some
from flame_server.analyses.inference.design import FEWEST_WITH, Design, Term
from flame_server.analyses.inference.fit import FEWEST_APART, SEPARATED_PRIOR, Estimate
from flame_server.analyses.odds_ratios import COLUMNS, PROPORTIONAL_HAZARDS, ratio_of

_WIDEST_ERROR = 3.0  # of a log ratio: the interval's ends are then 100,000 times apart
_RARE = f"left out: fewer than {FEWEST_WITH} patients have it, or lack it"
_DETERMINED = f"left out: earlier inputs determine it for all but about {FEWEST_APART} patients"
_UNKNOWN = "no estimate: alone or with other inputs, it all but separates the outcomes"
_WITH_PRIOR = "with a weakly informative prior, as it separates the outcomes"


def blank_row(design: Design, term: Term, note: str | None) -> dict[str, Any]:
    reference = design.references.get(term.feature.name)
    own = {"input": term.name, "baseline_level": reference and reference.level, "note": note}
    return dict.fromkeys(COLUMNS) | own


def rows_of(
    design: Design, estimates: Mapping[int, Estimate], outcome_unit: float | None
) -> Iterator[dict[str, Any]]:
    """Ratios, or with the standard deviation of a continuous outcome, differences in it."""

    def shown(value: float) -> float:
        return ratio_of(value) if outcome_unit is None else float(value * outcome_unit)

    for term in design.listed:
        if not (estimate := estimates.get(term.position)):
            yield blank_row(design, term, _DETERMINED if term in design.terms else _RARE)
            continue
        if outcome_unit is None and estimate.error > _WIDEST_ERROR:
            yield blank_row(design, term, _UNKNOWN)
            continue
        row = blank_row(design, term, _WITH_PRIOR if term.position in design.separated else None)
        slope, error = np.array([estimate.coefficient, estimate.error]) / term.unit
        if isinstance(term.feature, Number):
            row["per_deviation"] = shown(slope * term.feature.scale)
            round_unit = 10.0 ** round(np.log10(term.unit))
            row["units_charted"] = term.unit if is_flag(term.feature) else round_unit
        else:  # a level that was left out has joined the reference
            own = (t for t in design.listed if t.feature is term.feature)
            joined = [str(t.level) for t in own if t.position not in estimates]
            row["baseline_level"] = " or ".join([row["baseline_level"], *joined])
        margin = stdtrit(estimate.degrees, 0.975) * error
        yield (row | estimate.checks) | {
            "per_unit": shown(slope),
            "low": shown(slope - margin),
            "high": shown(slope + margin),
            "p_value": float(2 * stdtr(estimate.degrees, -abs(slope) / error)),
        }


def cautions_on(rows: list[dict[str, Any]]) -> Iterator[str]:
    def named(note: str) -> str:
        names = [repr(row["input"]) for row in rows if row["note"] == note]
        return some(names, 30) if names else ""

    if names := named(_WITH_PRIOR):
        yield (
            f"Maximum likelihood has no finite estimate for {names}, as all patients on one side "
            "have the same outcome. The figures marked † come from a normal prior with a standard "
            f"deviation of {SEPARATED_PRIOR:g} on the log ratio. They show the direction, but "
            "their size depends on that prior."
        )
    if names := named(_UNKNOWN):
        yield (
            f"There is no figure for {names}. Alone or with other inputs, each all but separates "
            "the outcomes. The others are still adjusted for it."
        )
    if names := named(_RARE):
        yield (
            f"Nothing is adjusted for {names}, as fewer than {FEWEST_WITH} patients have it, or "
            "lack it."
        )
    if names := named(_DETERMINED):
        yield (
            f"Nothing is adjusted for {names}, which earlier inputs determine for all but about "
            f"{FEWEST_APART} patients. Choose the columns with report.adjust_for."
        )
    tested = {row["input"]: row[key] for row in rows if (key := PROPORTIONAL_HAZARDS) in row}
    if drifting := [repr(name) for name, p_value in tested.items() if p_value * len(tested) < 0.05]:
        yield (
            f"The hazard ratio changes over time for {some(drifting, 30)} (p < 0.05 for the "
            "Schoenfeld residuals, with Bonferroni's correction). Read it as an average."
        )
