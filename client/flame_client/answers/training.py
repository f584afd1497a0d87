"""A site's half of a network's training: rounds under all four strategies, and the KELM's sums."""

import numpy as np
from numpy.typing import NDArray

from flame_client import variates
from flame_client.site import Rows, Session
from flame_common.network_requests import (
    ClassHistograms,
    KernelLosses,
    KernelMoments,
    KernelRequest,
)
from flame_common.networks import NotInstalledError, build_network, kelm
from flame_common.networks.base import FlatNetwork
from flame_common.networks.trainer import train
from flame_common.refusals import Reason, RefusalError
from flame_common.request_shapes import fits
from flame_common.requests import Answer, SumRequest, Train, Validate
from flame_common.scores import confusion, log_losses
from flame_common.splits import Part
from flame_common.study import Architecture
from flame_common.terminal import PASSING, log


def summands(session: Session, request: SumRequest) -> Answer:
    match request:
        case Train():
            return _train_round(session, request)
        case Validate():
            return _validate(session, request)
        case ClassHistograms():
            return _class_histograms(session.rows(Part.TRAIN), request)
        case KernelMoments():
            return kelm.moments(
                *_kernel_inputs(session, request, Part.TRAIN), request.class_weights
            )
        case KernelLosses():
            given = _kernel_inputs(session, request, Part.VALIDATION)
            candidates = request.arrays["solutions"], request.arrays["slopes"]
            return {"log_losses": kelm.log_losses(*given, *candidates)}
    raise NotImplementedError(type(request))


def _class_histograms(rows: Rows, request: ClassHistograms) -> Answer:
    counts = np.zeros(request.summands(rows.setup.inputs)["counts"].shape, np.float32)
    for histogram, values in zip(counts, rows.network_inputs.T, strict=False):  # visits follow
        cells = request.arrays["edges"].searchsorted(values) * counts.shape[2] + rows.labels
        histogram[:] = np.bincount(cells, minlength=histogram.size).reshape(histogram.shape)
    return {"counts": counts}


def _kernel_inputs(
    session: Session, request: KernelRequest, part: Part
) -> tuple[FlatNetwork, NDArray[np.float32], NDArray[np.float32], NDArray[np.intp]]:
    network, rows = _network(session, request.architecture, request), session.rows(part)
    return network, request.arrays["frequencies"], rows.network_inputs, rows.labels


def _network(session: Session, architecture: Architecture, request: SumRequest) -> FlatNetwork:
    if architecture not in session.kept:
        try:
            session.kept[architecture] = build_network(architecture, session.setup.inputs)
        except NotInstalledError as error:
            raise RefusalError(Reason.NETWORK, str(error), subject=architecture.model) from None
    network: FlatNetwork = session.kept[architecture]
    if not fits(request.arrays.get("weights"), "f", len(network.vector)):
        raise RefusalError(Reason.REQUEST, "A request's weights do not fit its network.")
    network.write(request.arrays["weights"])
    return network


def _validation(session: Session, network: FlatNetwork) -> Answer:
    rows = session.rows(Part.VALIDATION)
    probabilities = network.probabilities(rows.network_inputs)
    return {
        "confusion": confusion(rows.labels, probabilities.argmax(1), probabilities.shape[1]),
        "log_losses": log_losses(rows.labels, probabilities),
    }


def _validate(session: Session, request: Validate) -> Answer:
    return _validation(session, _network(session, request.network.architecture, request))


def _train_round(session: Session, request: Train) -> Answer:
    settings, rows = request.network, session.training_rows(request.refit)
    network = _network(session, request.network.architecture, request)
    shapes = request.summands(session.setup.inputs)
    untrained: Answer = {name: np.zeros(s.shape) for name, s in shapes.items()}
    if request.with_validation:
        untrained = {**untrained, **_validation(session, network)}
    if not len(rows.labels):
        return untrained

    correction: NDArray[np.float32] | None = None
    if settings.strategy == "scaffold":
        own = variates.before(session.state_folder, request.round)
        # With no variate of its own (in round 1, or after losing its state) it corrects nothing.
        shared = request.arrays["variate"]
        correction = np.zeros_like(shared) if own is None else shared - own

    trained = train(
        network,
        rows.network_inputs,
        rows.labels,
        request.class_counts,
        settings,
        epochs=settings.local_epochs,
        # Not the site's name: a deployment must equal its simulation whatever sites are called.
        rng=np.random.default_rng([session.setup.cohort.seed, request.round, len(rows.labels)]),
        pretraining=not request.refit and request.round <= settings.pretraining_rounds,
        proximal_mu=settings.proximal_mu if settings.strategy == "fedprox" else 0.0,
        correction=correction,
    )
    change = network.read()
    change -= request.arrays["weights"]
    if not np.isfinite(change).all():
        raise RefusalError(Reason.DIVERGED, f"Training diverged in round {request.round}.")
    log.info(
        "Round %d of %d: loss %.4f", request.round, settings.rounds, trained.loss, extra=PASSING
    )

    share = len(rows.labels) / sum(request.class_counts)
    moved, buffers = np.split(change, [request.n_parameters])
    # Dividing the move by this gives the site's mean descent direction, whatever its momentum.
    stride = settings.learning_rate * trained.step_weight
    answer = {
        **untrained,
        "rows": len(rows.labels),
        "loss": share * trained.loss,
        "step_weight": share * trained.step_weight,
        "buffers": share * buffers,
        "update": (share / stride if settings.strategy == "fednova" else share) * moved,
    }
    if correction is not None:
        variate = -moved / stride - correction  # option II of Karimireddy et al.
        variates.keep(session.state_folder, request.round, variate)
        answer["variate_update"] = share * (variate - request.arrays["variate"])
    return answer
