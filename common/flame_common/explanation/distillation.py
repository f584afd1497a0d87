"""Shapley values of a slow member for many patients, from a student that is checked against it."""

from dataclasses import replace

import numpy as np

from flame_common.explanation.shapley import Floats, Game, Inputs, SamplingPlan, Solver, solver
from flame_common.system.parallel import in_threads

_ROWS_AT_ONCE = 96  # with more, a Transformer on a wide table waits for fresh memory
_FEWEST_ROWS, _MOST_CELLS = 4000, 30_000_000  # for the student to learn from
_CHECKED_ROWS = 512  # which the student does not learn from
_BACKGROUND_REPEATS = 8  # every patient's values rest on those rows
# Both are shares of the standard deviation of the member's predictions.
_MOST_ERROR = 0.4  # root mean square, over the checked rows
_MOST_MISS = 0.5  # for one patient
_ROUNDING, _TINY = 1e-5, 1e-30


def distilled(
    game: Game,
    patients: Inputs,
    n_rows: int,
    plan: SamplingPlan,
    student_plan: SamplingPlan,
    negligible: Floats | float = 0,
) -> Solver | None:
    """The member scores about `n_rows` rows for its student. None if that learns too little.

    The values add up to the member's own predictions. Where the student is far from one of those,
    the member explains that patient itself, by `plan`. A `negligible` error is allowed in any case.
    """
    from flame_common.explanation.student import distil  # imports torch

    n_rows = max(min(n_rows, _MOST_CELLS // patients.shape[1]), _FEWEST_ROWS)
    rows = _mixed_rows(game, patients, _CHECKED_ROWS + n_rows)
    batches = np.array_split(rows, -(-len(rows) // _ROWS_AT_ONCE))
    truth, start = np.vstack(list(in_threads(game.predict, batches))), game.predict(game.background)
    predict = distil(
        np.vstack([rows[_CHECKED_ROWS:], *[game.background] * _BACKGROUND_REPEATS]),
        np.vstack([truth[_CHECKED_ROWS:], *[start] * _BACKGROUND_REPEATS]),
        game.background,
        game.link,
    )
    errors = predict(rows[:_CHECKED_ROWS]) - truth[:_CHECKED_ROWS]
    spreads = np.maximum(truth.std(axis=0), negligible / _MOST_ERROR)
    spreads += _ROUNDING * np.abs(truth).max()
    if not np.square(errors).mean() <= np.square(_MOST_ERROR * spreads).mean():
        return None
    student = replace(game, predict=predict)
    by_student, by_member = solver(student, student_plan), solver(game, plan, like=student)

    def solve(batch: Inputs) -> Floats:
        own, values = game.predict(batch), by_student(batch)
        sizes = np.abs(values).sum(axis=2, keepdims=True) + _TINY
        left_over = own - start.mean(axis=0) - values.sum(axis=1)
        values += left_over[:, None] * (sizes / sizes.sum(axis=1, keepdims=True))
        is_missed = np.abs(own - predict(batch)).max(axis=1) > _MOST_MISS * spreads.max()
        if is_missed.any():
            values[is_missed] = by_member(batch[is_missed])
        return values

    return solve


def _mixed_rows(game: Game, patients: Inputs, n_rows: int) -> Inputs:
    """Each takes a uniform share of its features from a patient. The last are whole patients."""
    rng = np.random.default_rng(0)
    shares = rng.random((n_rows, 1))
    shares[-min(len(patients), n_rows // 4) :] = 1
    is_own = rng.random((n_rows, game.n_features), np.float32) < shares
    own = patients[np.resize(rng.permutation(len(patients)), n_rows)]
    others = game.background[rng.integers(len(game.background), size=n_rows)]
    return np.where(is_own[:, game.owners], own, others)
