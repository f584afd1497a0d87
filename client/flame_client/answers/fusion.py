"""How a model's members do on a site's validation rows, alone and together."""

import numpy as np

from flame_client.answers.predictions import by_member
from flame_client.site import Rows
from flame_common.fusion_requests import Calibrate, Decide, Sweep
from flame_common.requests import Answer
from flame_common.scores import confusion, log_losses, log_of, softmax


def calibrate(rows: Rows, request: Calibrate) -> Answer:
    members, labels = by_member(request.model(), rows), rows.labels
    n_classes, losses, gradients, hessians = len(rows.setup.inputs.classes), [], [], []
    for member, candidates in zip(request.members, request.candidates, strict=True):
        logs = log_of(members[member])
        for slope, *offsets in candidates:
            predicted = softmax(slope * logs + offsets)
            errors = predicted - np.eye(n_classes)[labels]
            centred = logs - (predicted * logs).sum(axis=1, keepdims=True)
            hessian = np.empty((n_classes + 1, n_classes + 1))
            hessian[0, 0] = (predicted * centred**2).sum()
            hessian[0, 1:] = hessian[1:, 0] = (predicted * centred).sum(axis=0)
            hessian[1:, 1:] = np.diag(predicted.sum(axis=0)) - predicted.T @ predicted
            losses.append(log_losses(labels, predicted).sum())
            gradients.append([(errors * logs).sum(), *errors.sum(axis=0)])
            hessians.append(hessian)
    return {
        "loss": np.array(losses),
        "gradient": np.array(gradients),
        "hessian": np.array(hessians),
    }


def sweep(rows: Rows, request: Sweep) -> Answer:
    n_classes, by_name = len(rows.setup.inputs.classes), by_member(request.model(), rows)
    members = np.array([by_name[member] for member in request.members])
    errors = members - np.eye(n_classes)[rows.labels]
    confusions = [
        confusion(rows.labels, np.tensordot(weights, members, 1).argmax(axis=1), n_classes)
        for weights in request.candidates
    ]
    return {
        "confusion": np.reshape(confusions, (-1, n_classes, n_classes)),
        "error_products": np.einsum("arc,brc->ab", errors, errors),
    }


def decide(rows: Rows, request: Decide) -> Answer:
    model = request.model()
    fused = model.fuse(by_member(model, rows))
    n_classes, observed, expected = fused.shape[1], [], []
    for weights in request.candidates:
        predicted = (fused * weights).argmax(axis=1)
        observed.append(confusion(rows.labels, predicted, n_classes))
        expected.append([np.bincount(predicted, own, n_classes) for own in fused.T])
    return {"observed": np.array(observed), "expected": np.array(expected)}
