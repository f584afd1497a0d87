"""A site's half of a network's training: rounds under all four strategies, and the KELM's sums."""

import numpy as np
from numpy.typing import NDArray

from flame_client.answers.registry import answer
from flame_client.site import scaffold_state
from flame_client.site.rows import Rows
from flame_client.site.session import Session
from flame_common.computations.network import (
    ClassHistograms,
    KernelLosses,
    KernelMoments,
    KernelRequest,
    Train,
    Validate,
)
from flame_common.computations.validation import even_out, validate
from flame_common.data.splits import Part
from flame_common.networks import NotInstalledError, build_network, kelm
from flame_common.networks.base import FlatNetwork
from flame_common.networks.trainer import train
from flame_common.numerics.counts import count_patients
from flame_common.protocol.refusals import Reason, RefusalError
from flame_common.protocol.requests import MAX_LOSS, Answer, SumRequest
from flame_common.protocol.sums import Measured
from flame_common.study import Architecture
from flame_common.system.terminal import PASSING, log

_FRESH_PASSES, _MOST_WEAR = 20, 9


@answer.register
def _kernel_moments(request: KernelMoments, session: Session) -> Answer:
    rows, schema = session.rows(Part.TRAIN), session.setup.inputs
    weights = np.array(request.class_weights)[rows.labels]
    responses, own_weights = (
        kelm.newton_step(schema.scored, rows.targets)
        if schema.scored
        else (np.eye(len(schema.classes))[rows.labels], 1.0)
    )
    return kelm.moments(*_kernel_inputs(session, request, rows), responses, weights * own_weights)


@answer.register
def _kernel_losses(request: KernelLosses, session: Session) -> Answer:
    rows, outcome = session.rows(Part.VALIDATION), session.setup.inputs.scored
    given = _kernel_inputs(session, request, rows)
    solutions, slopes = request.arrays["solutions"], request.arrays["slopes"]
    if not outcome:
        by_class = kelm.log_losses(*given, rows.labels, solutions, slopes, MAX_LOSS)
        return {"log_losses": by_class @ request.class_weights}
    weights = np.array(request.class_weights)[rows.labels]
    losses = [
        np.minimum(outcome.losses(slope * scores, rows.targets), MAX_LOSS) @ weights
        for scores in kelm.candidate_scores(*given, solutions)
        for slope in slopes
    ]
    return {"log_losses": np.array(losses)}


@answer.register
def _class_histograms(request: ClassHistograms, session: Session) -> Answer:
    rows = session.rows(Part.TRAIN)
    counts = np.zeros(request.summands(rows.setup.inputs)["counts"].shape, np.float32)
    groups = rows.setup.inputs.outcome.groups(rows.observed)
    for histogram, values in zip(counts, rows.network_inputs.T, strict=False):  # visits follow
        cells = request.arrays["edges"].searchsorted(values) * counts.shape[2] + groups
        histogram[:] = np.bincount(cells, minlength=histogram.size).reshape(histogram.shape)
    return {"counts": counts}


def _kernel_inputs(
    session: Session, request: KernelRequest, rows: Rows
) -> tuple[FlatNetwork, NDArray[np.float32], NDArray[np.float32]]:
    network = _network(session, request.architecture, request)
    return network, request.arrays["frequencies"], rows.network_inputs


def _network(session: Session, architecture: Architecture, request: SumRequest) -> FlatNetwork:
    if architecture not in session.kept:
        try:
            session.kept[architecture] = build_network(architecture, session.setup.inputs)
        except NotInstalledError as error:
            raise RefusalError(Reason.NETWORK, str(error), subject=architecture.model) from None
    network: FlatNetwork = session.kept[architecture]
    if len(request.arrays["weights"]) != len(network.vector):
        raise RefusalError(Reason.REQUEST, "A request's weights do not fit its network.")
    network.write(request.arrays["weights"])
    return network


@answer.register
def _validate(request: Validate, session: Session) -> Answer:
    network = _network(session, request.network.architecture, request)
    rows, schema = session.rows(Part.VALIDATION), session.setup.inputs
    outputs = schema.outcome.outputs_of(network)(rows.network_inputs)
    is_balanced = not schema.scored and request.network.class_weights != "none"
    weights = even_out(request.class_counts) if is_balanced else np.ones(len(schema.classes))
    return validate(
        schema, outputs, rows.targets, np.array(weights)[rows.labels], request.magnified
    )


@answer.register
def _train_round(request: Train, session: Session) -> Answer:
    settings, rows = request.network, session.training_rows(request.refit)
    validation = _validate(request, session) if request.with_validation else {}
    network = _network(session, request.network.architecture, request)
    if not len(rows.labels):
        shapes = request.summands(session.setup.inputs)
        return {**{name: np.zeros(each.shape) for name, each in shapes.items()}, **validation}

    correction: NDArray[np.float32] | None = None
    if settings.strategy == "scaffold":
        own = scaffold_state.before(session.state_folder, request.round)
        # With no control variate (in round 1, or after losing its state) it corrects nothing.
        shared = request.arrays["variate"]
        correction = np.zeros_like(shared) if own is None else shared - own

    trained = train(
        network,
        rows.network_inputs,
        rows.targets,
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
    patients = count_patients(rows.patients)
    # With more inputs than patients, the updates of many rounds come to span the patients' rows.
    crowding = max(1, 3 * len(session.setup.inputs.input_features) / sum(request.class_counts))
    # After many passes a network has learnt most patients, and its updates are of the odd few.
    wear = np.clip(request.round * settings.local_epochs / _FRESH_PASSES, 1, _MOST_WEAR) ** 0.5
    own_part = crowding * float(wear) / patients**0.5
    # A mean holds each patient in equal part. Noise on that scale cannot turn a variance negative.
    in_buffers = np.where(buffers, np.abs(request.arrays["weights"][len(moved) :] + buffers), 0)
    found = {
        **validation,
        "rows": len(rows.labels),
        "loss": Measured(share * trained.loss, share * trained.loss / patients),
        "step_weight": Measured(share * trained.step_weight, 0),  # it follows from the rows' count
        "buffers": Measured(share * buffers, share * in_buffers / patients),
        "update": _with_influence(
            (share / stride if settings.strategy == "fednova" else share) * moved, network, own_part
        ),
    }
    if correction is not None:
        variate = -moved / stride - correction  # option II of Karimireddy et al.
        scaffold_state.keep(session.state_folder, request.round, variate)
        update = share * (variate - request.arrays["variate"])
        found["variate_update"] = _with_influence(update, network, own_part)
    return found


def _with_influence(update: NDArray[np.float32], network: FlatNetwork, own_part: float) -> Measured:
    """A patient adds a matrix of about rank one to each layer's update, with about `own_part` of
    its norm. In a matrix of N numbers, noise of that norm over N^¼ hides a rank-one
    term from the singular vectors (Benaych-Georges and Nadakuditi 2012). The default noise is half
    of the influence, hence the 2."""
    sizes = np.array([parameter.numel() for parameter in network.module.parameters()])
    norms = np.sqrt(np.add.reduceat(np.square(update), sizes.cumsum() - sizes))
    influences = 2 * own_part * norms / sizes**0.25
    return Measured(update, influences.astype(np.float32).repeat(sizes))
