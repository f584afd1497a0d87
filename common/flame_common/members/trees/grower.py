"""The rounds of boosting, as a function of any way to get sums: a federation's, or one site's."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flame_common.computations.trees import Bits, Grow, hessian_scale, n_outputs
from flame_common.computations.validation import Validation, even_out, magnification, validation_of
from flame_common.data.schema import Schema
from flame_common.members.base import Arrays, Progress
from flame_common.members.trees.bins import Bins
from flame_common.members.trees.choosing import choose
from flame_common.members.trees.depth import usual_depth
from flame_common.protocol.requests import Ask
from flame_common.protocol.sums import HISTOGRAM, SMALL_HISTOGRAM
from flame_common.study import TreeSettings
from flame_common.trees.cells import Cells
from flame_common.trees.lightgbm_file import write_model
from flame_common.trees.splits import Splits, level_of

_L2 = 3.0
_FEWEST_STEPS = 7  # a few validation rows can favour fewer by chance, which costs 0.007 of AUC
_PROGRESS = 0.999  # of the best validation loss: a smaller fall is not worth its rounds
_CUTS_OF_ANY_DRAW, _CUTS_TO_SHARE, _MOST_CUTS = 4, 100, 31
_LARGE_COHORT = 40_000  # training rows
_FINE_LEVELS = 3  # deeper nodes are small, and get half the cuts


@dataclass(frozen=True)
class GrowthPlan:
    settings: TreeSettings
    class_counts: tuple[int, ...]  # of the training rows
    seed: int
    cell_noise: float = 0.0  # the deviation of the noise in a summed cell
    private_noise: float = 0.0  # under ε, what each request states
    private_draws: int = 0  # under ε each draw adds noise to all, so there are few
    sites: int = 1
    turns: int = 1  # in a large cohort the rows take turns

    @property
    def depth(self) -> int:
        return self.settings.depth or usual_depth(sum(self.class_counts))

    @property
    def is_large(self) -> bool:
        """Under ε no cohort counts as large, since the noise is."""
        return sum(self.class_counts) > _LARGE_COHORT and not self.private_noise

    def bits(self, refit: bool) -> Bits:
        """The narrowest cells that hold the sums, with a margin for a table that has grown."""
        most = 1.5 * sum(self.class_counts) + 10 * self.cell_noise
        is_blurred = self.cell_noise >= 0.25 and not self.private_noise  # fine digits are useless
        if is_blurred and not refit and most < SMALL_HISTOGRAM.limit(1):
            return 16
        return 32 if most < HISTOGRAM.limit(self.sites) else 64


class Grower:
    def __init__(self, schema: Schema, bins: Bins, plan: GrowthPlan) -> None:
        self._schema, self._bins, self._plan = schema, bins, plan
        counts = np.maximum(plan.class_counts, 0.5)
        is_balanced = plan.settings.class_weights == "balanced"
        self._class_weights = even_out(plan.class_counts) if is_balanced else (1.0,) * len(counts)
        prior = np.log(np.maximum(counts * self._class_weights, 0.5))
        prior -= prior[0] if len(prior) == 2 else prior.mean()
        self._start = np.zeros(n_outputs(schema)) if schema.scored else prior[-n_outputs(schema) :]
        self._n_cuts = np.isfinite(bins.cuts).sum(axis=1)
        self._usable = np.flatnonzero(self._n_cuts + np.isnan(bins.fills))
        self.progress = Progress()
        self._splits = Splits.none(n_outputs(schema))
        self._gains = np.zeros(0, np.float32)  # of each split
        self._covers = np.zeros((0, 2), np.float32)  # each side's hessians

    def arrays(self) -> Arrays:
        own = {"gains": self._gains, "covers": self._covers, **vars(self._bins)}
        return {**own, **self._splits.arrays()}

    @classmethod
    def restored(
        cls, schema: Schema, plan: GrowthPlan, progress: Progress, arrays: Arrays
    ) -> "Grower":
        grower = cls(schema, Bins(arrays["cuts"], arrays["fills"]), plan)
        grower.progress, grower._splits = progress, Splits.among(arrays)
        grower._gains, grower._covers = arrays["gains"], arrays["covers"]
        return grower

    @property
    def is_done(self) -> bool:
        settings, progress = self._plan.settings, self.progress
        is_stale = 0 < settings.patience < progress.steps - progress.best_step
        return is_stale or progress.rounds >= settings.rounds or not len(self._usable)

    def rounds_to_refit(self, kept_rounds: int) -> int:
        """Validation rows have the larger errors, so a few more rounds learn mostly from them.

        In a large cohort that has stopped early they have little to add.
        """
        has_stopped = kept_rounds + self._plan.settings.patience < self._plan.settings.rounds
        share = 0.15 if self._plan.is_large and has_stopped else 0.6
        return max(8, round(share * kept_rounds)) if len(self._usable) else 0

    def grow(self, ask: Ask, *, validate: bool = True, refit: bool = False) -> Validation | None:
        """One round. Returns the validation of the trees that it started from."""
        plan, progress = self._plan, self.progress
        progress.rounds += 1
        cells = self._draw(np.random.default_rng([plan.seed, progress.rounds]))
        request = Grow(
            round=progress.rounds,
            steps=progress.steps,
            depth=plan.depth,
            start=tuple(self._start),
            class_weights=self._class_weights,
            bits=plan.bits(refit),
            with_validation=validate and not refit,
            refit=refit,
            magnified=magnification(self._schema, progress.best_loss),
            turns=plan.turns,
            noise=plan.private_noise,
            arrays={**cells.arrays(), **self._splits.arrays()},
        )
        totals = ask(request)
        self._split(cells, totals["histograms"], request.magnified)
        validation = validation_of(totals, request.magnified)
        is_early = progress.best_loss is None or progress.steps <= _FEWEST_STEPS
        if validation and (is_early or validation.loss < _PROGRESS * (progress.best_loss or 0)):
            progress.best_step, progress.best_loss = progress.steps, validation.loss
        progress.steps += 1
        if refit or progress.best_loss is None or not plan.settings.patience:
            progress.best_step = progress.steps
        return validation

    def keep_best(self) -> None:
        progress = self.progress
        kept = self._splits.span(0, progress.best_step)
        self._splits, self._gains, self._covers = (
            self._splits[kept],
            self._gains[kept],
            self._covers[kept],
        )
        progress.steps = progress.best_step

    def model_file(self) -> bytes:
        shape = len(self._bins.fills), sum(self._plan.class_counts)
        trees = self._splits, self._gains, self._covers, self._start
        return write_model(*trees, *shape, is_raw=bool(self._schema.scored)).encode()

    def _draw(self, rng: np.random.Generator) -> Cells:
        """Screen the inputs: one that has gained more is drawn more often, and cut more finely."""
        settings, splits, usable = self._plan.settings, self._splits, self._usable
        parents = splits.node[splits.span(self.progress.steps - 1, self.progress.steps)]
        children = (2 * parents[:, None] + np.arange(2)).ravel()
        nodes = np.concatenate([[1], children[children < 2**self._plan.depth]], dtype=np.int32)
        levels = np.unique(level_of(nodes))

        gains = np.bincount(splits.input, self._gains, len(self._n_cuts))[usable]
        shares = gains + (self._gains[:1].sum() + 1) / len(usable)
        shares /= shares.sum()
        most = self._plan.private_draws or int(np.clip(len(usable) / 8, 40, 250))
        if self._plan.is_large:  # its gains screen so well that half the draws are as accurate
            most //= 2
        count = min(most, math.ceil((settings.feature_fraction or 1) * len(usable)))
        lots = rng.exponential(size=(len(levels), len(usable))) / np.sqrt(shares)
        drawn = np.sort(np.argsort(lots, axis=1)[:, :count]).ravel()
        level, inputs = levels.repeat(count), usable[drawn]

        wanted = np.minimum(_CUTS_TO_SHARE * shares[drawn], _MOST_CUTS - _CUTS_OF_ANY_DRAW)
        wanted = _CUTS_OF_ANY_DRAW + wanted / np.where(level < _FINE_LEVELS, 1, 2)
        if self._plan.private_noise:
            wanted[:] = 2
        available = self._n_cuts[inputs, None]
        n_cuts = np.minimum(wanted.astype(np.intp)[:, None], available)
        # One cut from each of as many even stretches of the input's bins.
        stretch = np.arange(max(1, n_cuts.max()))
        low, high = ((stretch + end) * available // np.maximum(n_cuts, 1) for end in (0, 1))
        picked = (low + rng.random(low.shape) * (high - low)).astype(np.intp) * (stretch < n_cuts)
        cuts = np.where(stretch < n_cuts, self._bins.cuts[inputs[:, None], picked], np.inf)
        fills = self._bins.fills[inputs]
        gap_bin = np.where(np.isnan(fills), n_cuts[:, 0] + 1, (fills[:, None] > cuts).sum(axis=1))
        return Cells(nodes, level, inputs.astype(np.int32), cuts, gap_bin.astype(np.int32))

    def _split(self, cells: Cells, summed: NDArray[np.float64], magnified: float) -> None:
        histograms = np.ascontiguousarray(summed.T, np.float32)
        histograms[: len(histograms) // 2] /= magnified
        histograms[len(histograms) // 2 :] /= hessian_scale(self._schema)
        # Noise can pass for a gain in a small node, and shrinking the steps is the defence.
        noise = self._plan.cell_noise
        l2 = max(_L2, _L2 * noise)
        outcome = self._schema.outcome
        least_gain = outcome.least_gain * min(1, sum(self._plan.class_counts) / 500)
        least_gain *= outcome.dispersion(self.progress.best_loss or np.inf)
        best = choose(cells, histograms, l2)
        kept = best.gain > least_gain
        values = (self._plan.settings.learning_rate or 0) * best.gradients / (best.hessians + l2)
        step = np.full(len(kept), self.progress.steps, np.int32)
        splits = Splits(step, best.node, best.input, best.threshold, best.gap_right, values)
        self._splits += splits[kept]
        self._gains = np.concatenate([self._gains, best.gain[kept]])
        self._covers = np.concatenate([self._covers, best.hessians[kept].sum(axis=2)])
