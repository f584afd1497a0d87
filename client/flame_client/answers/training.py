"""A site's half of a round, for all four strategies."""

import numpy as np
from numpy.typing import NDArray

from flame_client import variates
from flame_client.site import Session
from flame_common.networks import build_network
from flame_common.networks.base import FlatNetwork
from flame_common.networks.trainer import train
from flame_common.refusals import Reason, RefusalError
from flame_common.requests import Answer, Train, Validate
from flame_common.scores import confusion, log_losses
from flame_common.splits import Part
from flame_common.terminal import PASSING, log


def _network(session: Session, request: Validate) -> FlatNetwork:
    architecture, schema = request.network.architecture, session.setup.inputs
    if architecture not in session.kept:
        session.kept[architecture] = build_network(architecture, schema)
    network: FlatNetwork = session.kept[architecture]
    network.write(request.arrays["weights"])
    return network


def _validation(session: Session, network: FlatNetwork) -> Answer:
    rows = session.rows(Part.VALIDATION)
    probabilities = network.probabilities(rows.network_inputs)
    return {
        "confusion": confusion(rows.labels, probabilities.argmax(1), probabilities.shape[1]),
        "log_losses": log_losses(rows.labels, probabilities),
    }


def validate(session: Session, request: Validate) -> Answer:
    return _validation(session, _network(session, request))


def train_round(session: Session, request: Train) -> Answer:
    settings, rows = request.network, session.training_rows(request.refit)
    network = _network(session, request)
    summands = request.summands(session.setup.inputs)
    untrained: Answer = {name: np.zeros(s.shape) for name, s in summands.items()}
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
