"""The patient flow: whom `include` rules leave out, and what becomes of the others."""

import math
from collections.abc import Sequence
from typing import Literal

from flame_common.computations.inclusion import BY_RULE_BOUND, CountExcluded, CountFlow, ScreenRules
from flame_common.data.splits import Part
from flame_common.protocol.requests import Ask, Setup
from flame_common.study import Settings
from flame_common.system.terminal import counted

_MARGIN = 2  # standard deviations of the noise


class Exclusion(Settings):
    """One step. Its rules take `excluded` from what the steps before it have left."""

    rules: tuple[str, ...]
    excluded: int | None  # None: too few to count, or under ε
    unit: Literal["row", "patient"] = "patient"  # rows, in a run that an earlier release began
    text: str


class Flow(Settings):
    rows: int | None  # that were read; None if the rules exclude too few patients to count
    unlabelled: int  # patients who meet the rules, and have no outcome
    patients: dict[str, tuple[int, ...]]  # who are analysed: by part, then class


def count_flow(ask: Ask, setup: Setup, exclusions: Sequence[Exclusion]) -> Flow | None:
    if setup.cohort.privacy.epsilon:
        return None
    totals = ask(CountFlow(with_rows=all(step.excluded is not None for step in exclusions)))
    return Flow(
        rows=int(totals["rows"]) if "rows" in totals else None,
        unlabelled=int(totals["unlabelled"]),
        patients={part.name.lower(): tuple(map(int, totals["patients"][part])) for part in Part},
    )


def count_exclusions(ask: Ask, setup: Setup) -> tuple[Exclusion, ...]:
    """An exact count of a few would say something of each, so small steps join a neighbour."""
    study = setup.cohort
    if not (rules := study.include):
        return ()
    if study.privacy.epsilon:
        return (Exclusion(rules=rules, excluded=None, text="not counted under ε"),)
    patients = ask(ScreenRules(rules=len(rules)))["patients"].tolist()
    noise = BY_RULE_BOUND * study.privacy.cell_noise
    if not (starts := step_starts(patients, setup.scope.min_patients, noise)):
        return (Exclusion(rules=rules, excluded=None, text="none, or too few to count"),)
    counts = ask(CountExcluded(starts=starts))["patients"]
    return tuple(
        Exclusion(rules=rules[start:end], excluded=int(count), text=counted(count, "patient"))
        for start, end, count in zip(starts, (*starts[1:], None), counts, strict=True)
    )


def step_starts(patients: Sequence[float], fewest: int, noise: float) -> tuple[int, ...]:
    """Where each run of rules starts that excludes enough patients. The last takes any rest."""
    starts, start = [], 0
    for end in range(1, len(patients) + 1):
        if sum(patients[start:end]) >= fewest + _MARGIN * noise * math.sqrt(end - start):
            starts.append(start)
            start = end
    return tuple(starts)
