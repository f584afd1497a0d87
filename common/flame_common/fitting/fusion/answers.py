"""How a model's members do on validation rows, alone and together."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from flame_common.computations.fusion import Calibrate, Decide, FusionRequest, Sweep
from flame_common.computations.outcomes import (
    MARGINS,
    MAX_CALIBRATED_LOSS,
    Baseline,
    CountMisses,
    SlopeLosses,
)
from flame_common.data.outcomes import Observed
from flame_common.model import Model
from flame_common.numerics.scores import confusion, log_of, softmax
from flame_common.protocol.requests import MAX_LOSS, Answer

ByMember = Mapping[str, NDArray[np.float64]]
Labels = NDArray[np.intp]


def answer_fusion(
    request: FusionRequest,
    members: ByMember,
    labels: Labels,
    values: NDArray[np.float64] | None = None,
) -> Answer:
    """`members` holds predictions under the calibrations of the request's model."""
    n_classes = len(request.manifest.inputs.classes)
    if isinstance(request, Calibrate):
        return _calibrate(request, members, labels, n_classes)
    observed = Observed(labels, np.full(len(labels), np.nan) if values is None else values)
    if isinstance(request, CountMisses):
        return _misses(request, members, observed.values)
    if isinstance(request, Sweep):
        return _sweep(request, members, observed, n_classes)
    assert isinstance(request, Decide)
    return _decide(request, members, labels)


def _calibrate(request: Calibrate, members: ByMember, labels: Labels, n_classes: int) -> Answer:
    losses, gradients, hessians = [], [], []
    own = np.arange(len(labels)), labels
    for member, candidates in zip(request.members, request.candidates, strict=True):
        logs = log_of(members[member])
        for slope, *offsets in candidates:
            predicted = softmax(slope * logs + offsets)
            expected = predicted.sum(axis=0)
            losses.append(np.minimum(-log_of(predicted[own]), MAX_LOSS).sum())
            gradients.append(expected - np.bincount(labels, minlength=n_classes))
            hessians.append(np.diag(expected) - predicted.T @ predicted)
    return {
        "loss": np.array(losses),
        "gradient": np.array(gradients),
        "hessian": np.array(hessians),
    }


def _sweep(request: Sweep, by_name: ByMember, observed: Observed, n_classes: int) -> Answer:
    members = np.array([by_name[member] for member in request.members])
    outcome, labels = request.manifest.inputs.outcome, observed.labels
    errors = np.array([outcome.errors(own, observed, request.manifest.margin) for own in members])
    confusions = [
        confusion(labels, np.tensordot(weights, members, 1).argmax(axis=1), n_classes)
        for weights in request.candidates
    ]
    return {
        "confusion": np.reshape(confusions, (-1, n_classes, n_classes)),
        "error_products": np.einsum("arc,brc->ab", errors, errors),
    }


def _decide(request: Decide, members: ByMember, labels: Labels) -> Answer:
    schema = request.manifest.inputs
    fused = schema.by_class(Model.carried_by(request).fuse(members))
    one_hot = np.eye(len(schema.decided_classes))
    truth = one_hot[labels] if request.observed and not schema.scored else fused
    predictions = ((fused * weights).argmax(axis=1) for weights in request.candidates)
    return {"confusion": np.array([truth.T @ one_hot[predicted] for predicted in predictions])}


def answer_baseline(
    request: Baseline, scores: ByMember, observed: Observed, fold: Model | None = None
) -> Answer:
    """The scores are not yet calibrated. They are those of `fold`, if one is given."""
    outcome = request.manifest.inputs.scored
    assert outcome
    found = []
    for member, candidates in zip(request.members, request.candidates, strict=True):
        own = fold.manifest.calibrations[member] if fold else outcome.uncalibrated
        found.append([outcome.excess(scores[member], own.then(c), observed) for c in candidates])
    return {"excess": np.array(found)[:, :, 0], "derivative": np.array(found)[:, :, 1]}


def answer_slopes(request: SlopeLosses, scores: ByMember, observed: Observed) -> Answer:
    outcome = request.manifest.inputs.scored
    assert outcome
    losses = [
        [outcome.calibrated_losses(scores[member], each, observed) for each in candidates]
        for member, candidates in zip(request.members, request.candidates, strict=True)
    ]
    return {"loss": np.minimum(losses, MAX_CALIBRATED_LOSS).sum(axis=2)}


def _misses(request: CountMisses, members: ByMember, values: NDArray[np.float64]) -> Answer:
    errors = np.abs(Model.carried_by(request).fuse(members) - values[:, None])
    return {"misses": (errors > MARGINS * request.manifest.inputs.outcome.unit).sum(axis=0)}
