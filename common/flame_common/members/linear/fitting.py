"""Fitting a penalised regression by Newton's method, as a function of any way to get sums.

It minimises the summed loss plus penalty/2·‖weights‖², as scikit-learn does with C = 1/penalty.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from flame_common.computations.linear import (
    HessianForm,
    LinearLoss,
    hessian_blocks,
    hessian_form,
    is_crowded,
)
from flame_common.errors import RepeatError
from flame_common.members.base import Arrays, Task
from flame_common.members.linear.predictor import Linear
from flame_common.numerics.newton import Descent, Floats, Noise, Solve, positive_definite
from flame_common.numerics.scores import softmax
from flame_common.protocol.requests import MAX_LOSS, Ask
from flame_common.protocol.sums import Totals, pooled
from flame_common.system.terminal import log

_USUAL_PENALTY = 20.0  # the median of a log-normal prior, whose deviation is a factor of ten
_SEARCH_TOLERANCE, _FINAL_TOLERANCE = 0.3, 1e-4  # for the Newton decrement, in nats
# The most sums in each of the two stages. A diagonal, or a block for each class, needs more.
_SUMS, _ROUGH_SUMS, _NOISELESS_SUMS = 6, 10, 100
_LEAST_CURVATURE = 1e-5  # without noise, a class with no rows would have none


@dataclass(frozen=True, eq=False)
class Design:
    """The columns that a model is linear in, and the request that sums over them."""

    priors: Floats  # the variance of each column's weight, which divides the penalty
    form: HessianForm
    penalties: Sequence[float]  # to choose among
    kind: Callable[..., LinearLoss] = LinearLoss
    arrays: Arrays = field(default_factory=dict)

    def request(self, fits: Sequence[Floats], **fields: object) -> LinearLoss:
        weights = np.stack(fits, axis=1).astype(np.float32)
        return self.kind(arrays={**self.arrays, "weights": weights}, **fields)

    def start(self, task: Task) -> Floats:
        start = np.zeros((len(self.priors) + 1, task.schema.outcome.n_scores))
        if not task.schema.scored:
            prior = np.log(np.maximum(task.class_counts(), 0.5))
            start[-1] = prior - prior.mean()
        return start

    def hessian_at_start(self, task: Task) -> Totals | None:
        return _ask_same_sites(task.ask, self.request([self.start(task)], hessian=self.form))


def plain_design(task: Task) -> Design:
    """That of the linear member, whose columns are the inputs themselves."""
    form, given = hessian_form(task.setup, sum(task.class_counts())), task.study.linear.penalty
    penalties = (given,) if given else task.schema.outcome.penalties
    return Design(np.ones(len(task.schema.input_names)), form, penalties)


def search_penalty(
    task: Task, design: Design, *, needs_a_sum: bool = False
) -> tuple[Linear, float]:
    """Fit every candidate penalty in the same sums, and average them by their posterior weights.

    A few validation rows and noisy losses would make the single best a matter of chance.
    """
    penalties, setup, start = design.penalties, task.setup, design.start(task)
    fits, losses = _minimise(task, design, start, penalties, _SEARCH_TOLERANCE, refit=False)
    if needs_a_sum and not fits:
        raise RepeatError("A regression cannot start until the sites that have left come back.")
    validating = max(sum(task.rows.get("validation", ())), 1)
    dispersion = task.schema.outcome.dispersion(losses.min() / validating or np.inf)
    temperature = np.hypot(dispersion, setup.noise(pooled(bound=MAX_LOSS)))
    distances = np.log10(np.divide(penalties, _USUAL_PENALTY * dispersion))
    shares = softmax(-losses / temperature - distances**2 / 2)
    weights = np.average(fits, axis=0, weights=shares) if fits else start
    chosen = float(f"{np.exp(shares @ np.log(penalties)):.2g}")
    return Linear(weights[:-1], weights[-1]), chosen if len(penalties) > 1 else penalties[0]


def converge(task: Task, design: Design, linear: Linear, penalty: float) -> Linear:
    """The search stops short of the optimum, and has not learnt from the validation rows."""
    start = np.vstack([linear.weights, linear.intercepts])
    fits, _ = _minimise(task, design, start, (penalty,), _FINAL_TOLERANCE, refit=task.refits)
    return Linear(fits[0][:-1], fits[0][-1]) if fits else linear


def _minimise(
    task: Task,
    design: Design,
    start: Floats,
    penalties: Sequence[float],
    tolerance: float,
    *,
    refit: bool,
) -> tuple[list[Floats], Floats]:
    """Each penalty's weights and validation loss: the last sound ones or none, if a site leaves."""
    ask, setup, rows = task.ask, task.setup, sum(task.whole.class_counts())
    # An additive model's terms can outnumber the patients although its inputs do not.
    is_wide = is_crowded(setup, rows) or len(design.priors) > rows / setup.scope.rows_a_patient

    def request(models: list[Floats], hessian: HessianForm | None = None) -> LinearLoss:
        return design.request(
            models,
            refit=refit,
            hessian=hessian,
            with_validation=len(penalties) > 1,
            models=len(task.whole.fold_rows) + 1 if is_wide else 1,
        )

    has_classes = not task.schema.scored
    form, is_binary = design.form, has_classes and start.shape[1] == 2
    centred = _centred if has_classes else np.asarray
    most_sums = _SUMS if form == "full" and is_binary and not task.parent else _ROUGH_SUMS
    first, validation_losses = request([start], form), np.zeros(len(penalties))
    # Two folds' Hessians would differ by the rows of the few patients with some flag.
    totals = _ask_same_sites(ask, request([start]) if task.parent else first)
    curvature = task.shared(design.hessian_at_start) if task.parent else totals
    if not (totals and curvature):
        return [], validation_losses

    sizes = {name: np.asarray(setup.noise(s)) for name, s in first.summands(setup.inputs).items()}
    noise = Noise(float(sizes["loss"]), sizes["gradient"][:, 0])
    hessian = _damped(curvature["hessian"], sizes["hessian"], len(start))
    if has_classes:  # doubled, the blocks are the Hessian for two, and bound it from above for more
        hessian *= 2
    hessian *= sum(task.class_counts()) / rows
    if refit:
        hessian /= 1 - setup.cohort.split.validation
    # The intercept is free. With two classes each holds half of the usual single vector of weights.
    strengths = np.outer(penalties, np.append((2 if is_binary else 1) / design.priors, 0))
    descents = [Descent(start, _solver(hessian, s, centred), noise, tolerance) for s in strengths]

    def advance(model: int, totals: Totals, place: int) -> None:
        weights = descents[model].trial
        pull = strengths[model, :, None] * weights
        loss = totals["loss"][place] + np.vdot(pull, weights) / 2
        is_sound = descents[model].advance(loss, centred(totals["gradient"][:, place]) + pull)
        if is_sound and first.with_validation:
            validation_losses[model] = totals["validation_loss"][place]

    for model in range(len(descents)):
        advance(model, totals, 0)
    for _ in range(1, most_sums if setup.cell_noise else _NOISELESS_SUMS):
        active = [model for model, descent in enumerate(descents) if not descent.is_done]
        trials = [descents[model].trial for model in active]
        if not active or not (totals := _ask_same_sites(ask, request(trials))):
            break
        for place, model in enumerate(active):
            advance(model, totals, place)
    return [descent.weights for descent in descents], validation_losses


def _ask_same_sites(ask: Ask, request: LinearLoss) -> Totals | None:
    try:
        return ask(request)
    except RepeatError:
        log.warning("A regression stops short of its optimum, since one of its sites is away.")
        return None


def _damped(sent: Floats, noise: Floats, size: int) -> Floats:
    """A positive definite block, or a positive diagonal, for each score."""
    if sent.shape[1] == size:
        return np.maximum(sent, noise + _LEAST_CURVATURE)
    blocks = hessian_blocks(sent, size)
    on_diagonal = hessian_blocks(noise[None], size)[0].diagonal() + _LEAST_CURVATURE
    return np.array([positive_definite(block, on_diagonal) for block in blocks])


def _solver(hessian: Floats, strength: Floats, centred: Solve) -> Solve:
    if hessian.ndim == 2:
        return lambda gradient: centred(centred(gradient) / (hessian + strength).T)
    inverses = np.linalg.inv(hessian + np.diag(strength))
    return lambda gradient: centred((inverses @ centred(gradient).T[..., None])[..., 0].T)


def _centred(by_class: Floats) -> Floats:
    """Adding the same to every class's score changes nothing, so such a part is only noise."""
    return np.asarray(by_class - by_class.mean(axis=1, keepdims=True))
