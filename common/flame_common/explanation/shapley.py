"""Shapley values of any model's predictions, against a background (Lundberg and Lee, 2017).

A coalition of features is worth the mean probability of the mixed rows that take those features
from the patient and the rest from a background row. With few features every coalition is tried.
Otherwise the model is mostly asked about log-odds, or whatever scale the game's `link` gives, in
which features nearly add:

1. Walks from a background row to the patient, each in a random permutation of the features,
   measure what each feature adds to the log-odds.
2. Their sum is an additive surrogate of the model, cheap enough for many random coalitions.
3. For the leading features the model is asked about some of the same coalitions, which removes
   the surrogate's bias: it is only a control variate there.

Draws are fixed or follow from the patient's own values, so an explanation repeats and depends on
no other row.
"""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flame_common.explanation.links import LINKS, Link

Floats = NDArray[np.float64]
Inputs = NDArray[np.float32]
Coalitions = NDArray[np.bool_]  # (..., features): true where the value is the patient's
Solver = Callable[[Inputs], Floats]  # patients to (patients, features, classes)

_MOST_LEADERS, _FEWEST_LEADERS = 11, 3
_FEWEST_STARS = 12  # rows for each background row, which allows five leaders
_SURROGATE_DRAWS = 16  # of coalitions, for each that the model is asked about
_CELLS_AT_ONCE = 1 << 22
_TINY = 1e-30


@dataclass(frozen=True)
class Game:
    predict: Callable[[Inputs], Floats]
    background: Inputs  # an even number of rows; each odd one mirrors the one before
    owners: NDArray[np.intp]  # the feature that each input belongs to
    n_features: int
    link: Link = LINKS["classes"]

    def play(self, patients: Inputs, coalitions: Coalitions, rest: NDArray[np.intp]) -> Floats:
        """Probabilities as (patients, coalitions, classes); `rest` names each's background row."""
        step = max(1, _CELLS_AT_ONCE // patients.size)
        parts = []
        for start in range(0, rest.shape[-1], step):
            others = self.background[rest[..., start : start + step]].view(np.uint32)
            # `np.where`, done on the bits: that is several times faster for a random choice.
            mixed = patients[:, None].view(np.uint32) ^ others
            mixed *= coalitions[..., start : start + step, :].take(self.owners, axis=-1)
            mixed ^= others
            flat = self.predict(mixed.view(np.float32).reshape(-1, len(self.owners)))
            parts.append(flat.reshape(*mixed.shape[:2], -1))
        return np.concatenate(parts, axis=1)


@dataclass(frozen=True)
class SamplingPlan:
    """How the rows that the model may score for a patient are spent."""

    is_exact: bool
    walks: int  # in pairs, of which the second reverses the first
    leaders: int
    draws: int  # coalitions for each background row, in complementary pairs
    rows: int

    @classmethod
    def within(cls, budget: int, n_features: int, n_background: int) -> "SamplingPlan":
        """A wide table or an exact answer may go over `budget`."""
        if (every := n_background << n_features) <= 2 * budget:
            return cls(True, 0, 0, 0, every)
        # Up to three quarters go on stars: a coalition, and the same with each leader flipped.
        # A wide table leaves less, as each feature costs two steps and work for the surrogate.
        left = max(budget - 3 * n_features, _FEWEST_STARS * n_background)
        stars = min(3 * budget // 4, left) // n_background
        leaders = min(n_features, _MOST_LEADERS, stars // 2 - 1)
        if leaders >= _FEWEST_LEADERS:
            draws, for_walks = stars // (leaders + 1) // 2 * 2, budget // 4
        else:
            leaders, draws, for_walks = min(n_features, _MOST_LEADERS), 0, budget
        walks = 2 * max(1, for_walks // 2 // n_features)
        rows = walks * (n_features + 1) + draws * n_background * (leaders + 1)
        return cls(False, walks, leaders, draws, rows)


def solver(game: Game, plan: SamplingPlan, *, like: Game | None = None) -> Solver:
    """Each patient's values add up to their probabilities less the background's mean.

    A cheaper game `like` this one can do the work that comes before the first patient.
    """
    return _Enumeration(game) if plan.is_exact else _Sampling(game, plan, like or game)


class _Enumeration:
    def __init__(self, game: Game) -> None:
        n, n_background = game.n_features, len(game.background)
        every = (np.arange(1 << n)[:, None] >> np.arange(n) & 1).astype(bool)
        # The chance that exactly these others come before a feature, by their number.
        chance = np.array([1 / n / math.comb(n - 1, others) for others in range(n)] + [0])
        sizes = every.sum(axis=1, keepdims=True)
        self._weights = np.where(every, chance[sizes - 1], -chance[sizes]).T
        self._game, self._coalitions = game, every.repeat(n_background, axis=0)
        self._rest = np.tile(np.arange(n_background), len(every))

    def __call__(self, patients: Inputs) -> Floats:
        played = self._game.play(patients, self._coalitions, self._rest)
        worth = played.reshape(len(patients), self._weights.shape[1], -1, played.shape[-1])
        return np.asarray(self._weights @ worth.mean(axis=2))


class _Sampling:
    def __init__(self, game: Game, plan: SamplingPlan, like: Game) -> None:
        self._game, self._plan = game, plan
        n, n_background, rng = game.n_features, len(game.background), np.random.default_rng(0)
        self._start = game.predict(game.background)

        # A Shapley value is the mean gain from joining a coalition that takes each feature with
        # chance q, for q uniform on 0 to 1 (Owen, 1972). Each pair of draws covers q evenly.
        pairs = _SURROGATE_DRAWS * min(max(plan.draws // 2, 1), 4) + plan.draws // 2
        slots = rng.random((pairs, n_background)).argsort(axis=1).T
        chances = (slots + rng.random(slots.shape)) / (2 * n_background)
        drawn = rng.random((n_background, pairs, n)) < chances[..., None]
        self._drawn = np.stack([drawn, ~drawn], axis=2).reshape(n_background, -1, n)
        self._drawn_as_numbers = self._drawn.astype(np.float64)

        # What each background value adds to the log-odds, over the mean of them.
        alone = np.eye(n, dtype=bool)
        swaps = like.play(game.background, alone, np.zeros(n, np.intp))
        self._background_adds = game.link.scores(swaps) - game.link.scores(swaps).mean(axis=0)

    def __call__(self, patients: Inputs) -> Floats:
        game, plan = self._game, self._plan
        n = game.n_features
        turns, origins = map(np.array, zip(*map(self._routes, patients), strict=True))
        steps = turns[:, :, None] < np.arange(n + 1, dtype=turns.dtype)[:, None]
        walked = game.play(patients, steps.reshape(len(patients), -1, n), origins.repeat(n + 1, 1))
        walked = walked.reshape(len(patients), plan.walks, n + 1, -1)
        estimates = list(map(self._surrogate, walked, turns, origins))
        if plan.draws:
            stars = np.array([self._stars(estimate.leaders) for estimate in estimates])
            rest = np.arange(len(game.background)).repeat(plan.draws * (plan.leaders + 1))
            played = game.play(patients, stars.reshape(len(patients), len(rest), -1), rest)
            for estimate, own in zip(estimates, played.reshape(*stars.shape[:-1], -1), strict=True):
                estimate.correct(own[:, :, 1:] - own[:, :, :1])
        totals = walked[:, 0, -1] - self._start.mean(axis=0)
        return np.array([e.adding_up_to(total) for e, total in zip(estimates, totals, strict=True)])

    def _routes(self, patient: Inputs) -> tuple[NDArray[np.int32], NDArray[np.intp]]:
        """For each walk, the step at which each feature joins, and its background row.

        If all patients took the same few routes, their errors would not cancel in a mean.
        """
        rng = np.random.default_rng(zlib.crc32((np.nan_to_num(patient) + 0).tobytes()))
        n, walks, n_background = self._game.n_features, self._plan.walks, len(self._game.background)
        turns = rng.random((walks // 2, n)).argsort(axis=1).astype(np.int32)
        origins = (2 * rng.integers(n_background) + np.arange(walks)) % n_background
        return np.stack([turns, n - 1 - turns], axis=1).reshape(-1, n), origins

    def _surrogate(
        self, walks: Floats, turns: NDArray[np.int32], origins: NDArray[np.intp]
    ) -> "_Estimate":
        link = self._game.link
        odds, start = link.scores(walks), link.scores(self._start)
        gains = np.take_along_axis(np.diff(odds, axis=1), turns[..., None], axis=1)
        own_adds = (gains + self._background_adds[origins]).mean(axis=0)
        # From each background row; what is left over is shared so that all end at the patient.
        moves = own_adds - self._background_adds
        sizes = np.abs(moves).sum(axis=2, keepdims=True) + _TINY
        left_over = odds[0, -1] - start - moves.sum(axis=1)
        moves += left_over[:, None] * (sizes / sizes.sum(axis=1, keepdims=True))

        scores = start[:, None] + self._drawn_as_numbers @ moves
        before = link.predictions(scores)
        linear = link.changes(before, moves)
        values, mean_square = linear.mean(axis=0), np.square(linear).mean(axis=0).sum(axis=1)
        leaders = np.argsort(-mean_square, kind="stable")[: self._plan.leaders]
        signs = np.where(self._drawn[..., leaders, None], -1.0, 1.0)
        flips = link.predictions(scores[:, :, None] + signs * moves[:, None, leaders])
        flips -= before[:, :, None]
        values[leaders] = (signs * flips).sum(axis=0).sum(axis=0) / self._drawn[..., 0].size
        # A feature's mean square is a rough guide to the variance of its value.
        return _Estimate(values, mean_square / (4 * len(walks)), leaders, signs, flips)

    def _stars(self, leaders: NDArray[np.intp]) -> Coalitions:
        """The first draws, each followed by itself with one leader after another flipped."""
        stars = self._drawn[:, : self._plan.draws, None].repeat(len(leaders) + 1, axis=2)
        stars[:, :, 1 + np.arange(len(leaders)), leaders] ^= True
        return stars


@dataclass
class _Estimate:
    values: Floats  # (features, classes)
    variances: Floats
    leaders: NDArray[np.intp]
    # Both (background rows, draws, leaders, ...): +1 where a flip adds the leader, and what the
    # flip does to the surrogate's probabilities.
    signs: Floats
    flips: Floats

    def correct(self, true_flips: Floats) -> None:
        n_background, draws = true_flips.shape[:2]
        errors = self.signs[:, :draws] * (true_flips - self.flips[:, :draws])
        self.values[self.leaders] += errors.mean(axis=(0, 1))
        self.variances[self.leaders] = errors.var(axis=(0, 1)).sum(axis=1) / (n_background * draws)

    def adding_up_to(self, total: Floats) -> Floats:
        """The least certain values take most of the difference, as in least squares."""
        shares = (self.variances + _TINY) / (self.variances + _TINY).sum()
        return np.asarray(self.values + shares[:, None] * (total - self.values.sum(axis=0)))
