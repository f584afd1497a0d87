"""A small network that imitates a slow member, to be explained in its place (Hinton et al., 2015).

It learns from the kind of row that Shapley values ask about: part patient and part background.
The slow member then scores about ten rows for each patient, where it would score hundreds.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from flame_common.explanation.links import Link
from flame_common.explanation.shapley import Floats, Inputs
from flame_common.networks.base import FlatNetwork, Network, one_thread

_WIDTH = 64
_PASSES, _CUTS_A_PASS = 8, 12
_CELLS_FOR_CUTS = 1_000_000
_SHARPNESS = 10.0  # of a step, at first
_RIDGE = 0.01
_MOST_DEVIATIONS = 8
_UPDATES, _WARM_UP, _BATCH_ROWS, _RATE = 2000, 50, 256, 0.02
_SLOWLY = 0.1  # the pace of weights that start near their best values


class _Student(Network):
    """A linear model of the inputs and of soft steps in them, plus two hidden layers on the same.

    Least squares gives the linear model its start, and sizes each term for the hidden layers, so
    that they attend to the few inputs that matter among hundreds.
    """

    def __init__(self, rows: Tensor, scores: Tensor, background: Tensor) -> None:
        super().__init__(rows.shape[1])
        self.centre = background.nanmean(dim=0).nan_to_num()
        spread = (background - self.centre).nan_to_num().std(dim=0)
        self.spread = torch.where(spread > 1e-6, spread, 1)
        self.incomplete = rows.isnan().any(dim=0).nonzero()[:, 0]
        self.offset, self.unit = scores.mean(dim=0), scores.std(dim=0).max().clamp(min=1e-9)
        values, scores = self._standardised(rows), (scores - self.offset) / self.unit

        stride = -(-values.numel() // _CELLS_FOR_CUTS)
        self.cut, self.thresholds = _find_cuts(values[::stride], scores[::stride])
        self.shifts = nn.Parameter(torch.zeros_like(self.thresholds))
        self.log_sharpness = nn.Parameter(torch.zeros_like(self.thresholds))
        weights, _ = _least_squares(_with_steps(values, self.cut, self.thresholds), scores)
        self.linear = nn.Parameter(weights / _SLOWLY)
        self.sizes = 2 * nn.functional.normalize(weights.norm(dim=1), dim=0)

        first = nn.Linear(len(weights), _WIDTH)
        nn.init.normal_(first.weight, std=0.5)
        self.body = nn.Sequential(first, nn.SiLU(), nn.Linear(_WIDTH, _WIDTH), nn.SiLU())
        self.head = nn.Linear(_WIDTH, scores.shape[1])

    def _standardised(self, rows: Tensor) -> Tensor:
        values = ((rows - self.centre) / self.spread).clamp_(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        return torch.cat([values.nan_to_num_(), rows[:, self.incomplete].isnan()], dim=1)

    def logits(self, inputs: Tensor) -> Tensor:
        thresholds = self.thresholds + _SLOWLY * self.shifts
        sharpness = _SHARPNESS * self.log_sharpness.exp()
        terms = _with_steps(self._standardised(inputs), self.cut, thresholds, sharpness)
        scores = terms @ (_SLOWLY * self.linear) + super().logits(terms * self.sizes)
        return self.offset + self.unit * scores


def _with_steps(
    values: Tensor, cut: Tensor, thresholds: Tensor, sharpness: Tensor | float = _SHARPNESS
) -> Tensor:
    return torch.cat([values, ((values[:, cut] - thresholds) * sharpness).tanh()], dim=1)


def _least_squares(terms: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """The weights, and the residuals."""
    terms, scores = terms - terms.mean(dim=0), scores - scores.mean(dim=0)
    gram = terms.T @ terms + _RIDGE * len(terms) * torch.eye(terms.shape[1])
    weights = torch.linalg.solve(gram, terms.T @ scores)
    return weights, scores - terms @ weights


def _find_cuts(values: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """Each step's input and threshold. A pass adds the stumps that best fit what is left."""
    ordered, order = values.T.contiguous().sort(dim=1)
    below = torch.arange(1, len(values))
    balance = (ordered[:, 1:] > ordered[:, :-1]) / (below * (len(values) - below))
    cut, thresholds = torch.zeros(0, dtype=torch.long), torch.zeros(0)
    for _ in range(_PASSES):
        _, residuals = _least_squares(_with_steps(values, cut, thresholds), scores)
        gains = torch.zeros_like(balance)
        for residual in residuals.T.contiguous():
            gains += residual.take(order).cumsum(dim=1)[:, :-1].square()
        gains, at = (gains * balance).max(dim=1)
        best = gains.argsort(descending=True, stable=True)[:_CUTS_A_PASS]
        between = (ordered[best, at[best]] + ordered[best, at[best] + 1]) / 2
        cut, thresholds = torch.cat([cut, best]), torch.cat([thresholds, between])
    return cut, thresholds


def distil(
    rows: Inputs, predictions: Floats, background: Inputs, link: Link
) -> Callable[[Inputs], Floats]:
    """A function that gives nearly these `predictions` for rows like these."""
    with one_thread(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        scores = torch.from_numpy(link.scores(predictions)).float()
        student = FlatNetwork(_Student(torch.from_numpy(rows), scores, torch.tensor(background)))
        _train(student, rows, predictions, link)
    return lambda inputs: link.predictions(student.scores(inputs))


def _train(student: FlatNetwork, rows: Inputs, predictions: Floats, link: Link) -> None:
    """Adam, at a rate that falls to zero."""
    rng, gradient = np.random.default_rng(0), student.gradient
    mean, square = torch.zeros_like(gradient), torch.zeros_like(gradient)
    for update in range(1, _UPDATES + 1):
        batch = rng.integers(len(rows), size=_BATCH_ROWS)
        scores = student.module(torch.from_numpy(rows[batch]))
        # Under each link, the gradient of its own loss (cross-entropy, or squares) is the error.
        errors = link.predictions(scores.detach().double().numpy()) - predictions[batch]
        gradient.zero_()
        scores.backward(torch.from_numpy(errors).float())
        mean.lerp_(gradient, 0.1)
        square.lerp_(gradient.square(), max(0.01, 1 / update))
        rate = _RATE * min(update / _WARM_UP, 1 - update / _UPDATES)
        student.parameters.addcdiv_(mean, square.sqrt() + 1e-12, value=-rate)
