"""The steps of the patient flow that come from `include` rules."""

import math
from collections.abc import Sequence
from typing import Literal

from flame_common.computations.inclusion import BY_RULE_BOUND, CountExcluded, ScreenRules
from flame_common.protocol.requests import Ask, Setup
from flame_common.study import Settings
from flame_common.system.terminal import counted

_MARGIN = 2  # standard deviations of the noise


class Exclusion(Settings):
    """One step. Its rules take `excluded` from what the steps before it have left."""

    rules: tuple[str, ...]
    excluded: int | None  # None: too few to count, or under ε
    unit: Literal["row", "patient"]
    text: str


def count_exclusions(ask: Ask, setup: Setup) -> tuple[Exclusion, ...]:
    """An exact count of a few would say something of each, so small steps join a neighbour."""
    study = setup.cohort
    if not (rules := study.include):
        return ()
    unit: Literal["row", "patient"] = "patient" if study.visits.time else "row"
    if study.privacy.epsilon:
        return (Exclusion(rules=rules, excluded=None, unit=unit, text="not counted under ε"),)
    patients = ask(ScreenRules(rules=len(rules)))["patients"].tolist()
    noise = BY_RULE_BOUND * study.privacy.cell_noise
    if not (starts := step_starts(patients, setup.scope.min_patients, noise)):
        return (Exclusion(rules=rules, excluded=None, unit=unit, text="none, or too few to count"),)
    counts = ask(CountExcluded(starts=starts))["rows"]
    return tuple(
        Exclusion(rules=rules[start:end], excluded=int(count), unit=unit, text=counted(count, unit))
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
