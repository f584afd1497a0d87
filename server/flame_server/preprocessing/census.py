"""From the count of patients to the study's scope: whose rows are learnt from."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from flame_common.computations.preprocessing import ROW_COUNTS
from flame_common.data.outcomes import Continuous
from flame_common.data.splits import Part
from flame_common.errors import FlameError
from flame_common.protocol.requests import Scope, Setup
from flame_common.protocol.sums import Totals, above_noise
from flame_common.study.file import update
from flame_common.system.terminal import counted

_SPARE_ROWS = 0.02  # the share of rows that may be left out, so that all totals need less noise


def settle_scope(setup: Setup, census: Totals) -> tuple[Scope, list[str]]:
    """Return the scope, and warnings that name what it leaves out."""
    target, classes, fewest = setup.cohort.target, setup.inputs.classes, setup.scope.min_patients
    if census["unknown_labels"]:
        raise FlameError(
            f"{census['unknown_labels']:.0f} rows have a label in '{target}' that too few "
            "patients share for any site to name it. The operators have been shown it. Have it "
            "corrected, or list every class under `classes`."
        )
    training, validation = census["patients"][Part.TRAIN], census["patients"][Part.VALIDATION]
    rare, thin = training < fewest, (validation > 0) & (validation < fewest)
    most, left_out = _rows_a_patient(census, setup.cohort.privacy.cell_noise, fewest)
    scope = update(
        setup.scope,
        rows_a_patient=most,
        rare_classes=tuple(np.flatnonzero(rare).tolist()),
        thin_classes=tuple(np.flatnonzero(thin).tolist()),
    )
    on_outcome = (
        _on_strata(setup, census) if setup.inputs.scored else _on_classes(classes, census, scope)
    )
    warnings = list(on_outcome)
    if (~rare).sum() < 2 and not setup.inputs.scored:
        raise FlameError(
            f"The training rows hold fewer than two classes of '{target}' with {fewest} patients "
            f"each. {warnings[0]} A classifier needs at least two; check the target and the split."
        )
    if left_out:
        warnings.append(
            f"The model learns from at most {counted(most, 'row')} of a patient, so that noise can "
            f"hide each patient. That leaves out about {max(left_out, 0.001):.1%} of the rows."
        )
    return scope, warnings


def are_rows_uneven(census: Totals, scope: Scope) -> bool:
    """Whether patients can count equally. A sum in which they do, less one in which rows do, is
    over those with an unusual number of rows, so there must be many such."""
    is_under = np.array(ROW_COUNTS) < scope.rows_a_patient
    return bool((_are_many(census, scope.min_patients).all(axis=0) & is_under).any())


def _are_many(census: Totals, fewest: int) -> NDArray[np.bool_]:
    """For each of `ROW_COUNTS`, whether many patients have at most that many [0], or more [1]."""
    with_more = census["with_more_rows"]
    return np.asarray(np.array([census["patients"].sum() - with_more, with_more]) >= 3 * fewest)


def _rows_a_patient(census: Totals, noise: float, fewest: int) -> tuple[int, float]:
    """The lowest limit that leaves out few rows, and roughly the share that it does."""
    rows, counts = census["rows"].sum(), np.array(ROW_COUNTS)
    with_more = above_noise(census["with_more_rows"], noise)
    following = np.append(with_more[1:], 0)
    # The number of patients with more rows is interpolated linearly between two counts.
    steps = np.diff(counts, append=2 * counts[-1])
    beyond = (steps * with_more - (steps - 1) * (with_more - following) / 2)[::-1].cumsum()[::-1]
    beyond[0] = max(rows - census["patients"].sum(), beyond[0])
    at = int(np.append(beyond[:-1] <= _SPARE_ROWS * rows, True).argmax())
    within, past = _are_many(census, fewest)
    if noise and within.any() and not (within & past).any():
        # Only a few patients have more rows, and a limit for them would swamp a small cohort.
        at = min(at, int(within.argmax()))
    return ROW_COUNTS[at], float(beyond[at] / rows)


def _on_strata(setup: Setup, census: Totals) -> Iterator[str]:
    """Of a survival or continuous outcome. Raises if it cannot be learnt."""
    target, fewest, patients = setup.cohort.target, setup.scope.min_patients, census["patients"]
    training = dict(zip(setup.inputs.classes, patients[Part.TRAIN], strict=True))
    if isinstance(setup.inputs.outcome, Continuous):
        if min(patients[Part.TRAIN].sum(), patients[Part.VALIDATION].sum()) < fewest:
            raise FlameError(
                f"A model of '{target}' needs {fewest} training patients, and {fewest} validation "
                "patients for its prediction interval. Check split.validation."
            )
        return
    if training["event"] < fewest:
        raise FlameError(
            f"{counted(int(training['event']), 'training patient')} had the event in '{target}', "
            f"and a study needs {fewest}. Check --target and outcome.event."
        )
    if setup.cohort.outcome.competing and not training["competing"]:
        yield f"No training patient has a value of outcome.competing in '{target}'."
    for name, count in training.items():
        if 0 < count < fewest:
            yield f"Fewer than {fewest} training patients are {name}, so those are not learnt from."


def _on_classes(classes: Sequence[str], census: Totals, scope: Scope) -> Iterator[str]:
    """No class is reported missing from a part of the split that the study does not use."""
    rows, merge = census["rows"], "`classes` can merge it with another."
    # Where sites are the folds, the test part holds only the few that their site cannot learn from.
    used = [p for p in Part if rows[p].any() and not (p is Part.TEST and scope.fold_sites)]
    for index, (name, own) in enumerate(zip(classes, rows.T, strict=True)):
        lacked = [part.name.lower() for part in used if not own[part]]
        if not own[Part.TRAIN]:
            yield f"Class '{name}' has no training rows, so it is never predicted."
        elif index in scope.rare_classes:
            yield (
                f"Class '{name}' has fewer than {scope.min_patients} training patients, so it is "
                f"left out of training and never predicted. {merge}"
            )
        elif lacked:
            yield (
                f"Class '{name}' is too rare to split: it has {counted(int(own.sum()), 'row')} "
                f"and no {' or '.join(lacked)} row, so little can be said of it. {merge}"
            )
