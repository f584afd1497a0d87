"""The network's rounds. One loop serves plain training, private training and the refit."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import safetensors.numpy

from flame_common.computations.validation import Validation, magnification
from flame_common.errors import DivergedError, RepeatError
from flame_common.members.base import MemberState, Round, Task
from flame_common.members.network.defaults import settings_for
from flame_common.members.network.kelm_head import fit_kelm_head
from flame_common.members.network.mdl_cuts import find_thresholds
from flame_common.members.network.strategies import STRATEGIES
from flame_common.members.network.strategies.dp_sgd import DpSgd
from flame_common.members.network.strategies.fedavg import FedAvg
from flame_common.networks import build_network, load_network
from flame_common.networks.base import FlatNetwork
from flame_common.networks.tokens import CutOffs
from flame_common.networks.trainer import train
from flame_common.study.file import update
from flame_common.study.network import TrainingSettings
from flame_common.study.network_catalogue import has_kelm_head
from flame_common.system.terminal import log

_REFIT_ROUNDS = 3  # of one epoch
_REFIT_STEP = 0.5  # of the learning rate, since nothing is left to catch a bad step


def fit_network(task: Task, state: MemberState) -> Iterator[Round]:
    settings, progress = settings_for(task), state.progress
    network = build_network(settings, task.schema, task.study.seed)
    if settings.model != "kelm":  # which has no layer to train
        strategy = _strategy(task, settings, network)
        if not progress.rounds:
            yield from _prepare(task, settings, network)
            state.arrays = strategy.initial_state(network.read())
        task.say(strategy.description)
        try:
            yield from _rounds(task, strategy, state)
        except DivergedError:
            if progress.best_step:  # for the run to keep the last sound network
                network.write(state.arrays["best"])
                state.file = safetensors.numpy.save(network.named_arrays())
            raise
        strategy.finish(network, state.arrays)
    if has_kelm_head(settings.model):
        network, found = fit_kelm_head(task, settings, network)
        yield Round("kelm", figures=found)
    state.arrays, state.file = {}, safetensors.numpy.save(network.named_arrays())
    state.summary = {"rounds": progress.rounds, "kept_round": progress.best_step}


def refit_network(task: Task, state: MemberState) -> Iterator[Round]:
    """A few short rounds of plain averaging. A resume repeats them, so none is saved."""
    settings = settings_for(task)
    # A second Gram matrix, less the first, would be that of the few validation rows alone.
    if not (task.refits and state.file) or has_kelm_head(settings.model):
        return
    network = load_network(settings, task.schema, safetensors.numpy.load(state.file))
    settings = update(
        settings,
        strategy="fedavg",
        server_momentum=0.0,
        learning_rate=_REFIT_STEP * settings.learning_rate,
        rounds=min(settings.rounds, _REFIT_ROUNDS),
        local_epochs=1,
    )
    strategy = FedAvg(settings, task.class_counts(refit=True), network.n_parameters, refit=True)
    task.say("Refitting the network with the validation rows.")
    refitted = MemberState(arrays=strategy.initial_state(network.read()))
    for done in _rounds(task, strategy, refitted):
        yield replace(done, phase="refit", saves=False)
    strategy.finish(network, refitted.arrays)
    state.file = safetensors.numpy.save(network.named_arrays())


def _strategy(task: Task, settings: TrainingSettings, network: FlatNetwork) -> FedAvg:
    if task.privacy_plan:
        return DpSgd(task, task.privacy_plan, settings, network.n_parameters)
    return STRATEGIES[settings.strategy](settings, task.class_counts(), network.n_parameters)


def _prepare(task: Task, settings: TrainingSettings, network: FlatNetwork) -> Iterator[Round]:
    """Place the learnt cut-offs, if the network has them, and warm it on the reference rows."""
    for layer in network.module.modules():
        if isinstance(layer, CutOffs):
            layer.place(find_thresholds(task.ask, sum(task.rows["train"]), task.setup.cell_noise))
            yield Round("thresholds")
    if (reference := task.reference) and (epochs := settings.warm_start_epochs):
        task.say(f"Warm start: {epochs} epochs on {reference.source}.")
        table, labels = reference.table[~reference.held_out], reference.labels[~reference.held_out]
        counts = np.bincount(labels, minlength=len(task.schema.classes)).tolist()
        inputs = task.schema.network_inputs(table, reference.source)
        rng = np.random.default_rng([task.study.seed, 0])
        train(network, inputs, labels, counts, settings, epochs=epochs, rng=rng)


def _rounds(task: Task, strategy: FedAvg, state: MemberState) -> Iterator[Round]:
    """Leaves the weights to keep under "best". A round validates those that it starts from."""
    settings, progress, validate = strategy.settings, state.progress, strategy.validates

    def is_out_of_patience() -> bool:
        waited = progress.rounds - 1 - max(progress.best_step, settings.pretraining_rounds)
        return strategy.validates and 0 < settings.patience <= waited

    while progress.rounds < settings.rounds and not is_out_of_patience():
        number = progress.rounds + 1
        strategy.magnified = magnification(task.schema, progress.best_loss)
        try:
            totals = task.ask(strategy.training_request(number, state.arrays, validate=validate))
        except RepeatError:
            # The next round draws other batches, but its validation would be the same sum.
            log.warning("Round %d is skipped: it was interrupted, and a site is away.", number)
            progress.rounds, validate = number, False
            continue
        moved, done = strategy.apply(number, state.arrays, totals)
        if validate:
            _judge(settings, state, done.validation)
        state.arrays, progress.rounds, validate = state.arrays | moved, number, strategy.validates
        yield done

    strategy.magnified = magnification(task.schema, progress.best_loss)
    with suppress(RepeatError):
        if validate:
            _judge(settings, state, strategy.validate(task.ask, state.arrays))
    if settings.keep == "last" or not progress.best_step:
        progress.best_step = progress.rounds
        state.arrays = state.arrays | {"best": state.arrays["weights"]}


def _judge(settings: TrainingSettings, state: MemberState, validation: Validation | None) -> None:
    """Weigh the current weights against the best. Untrained weights are no candidate."""
    progress = state.progress
    if progress.rounds <= settings.pretraining_rounds:
        return
    if validation:
        by_loss = settings.score == "loss" or validation.macro_f1 is None
        score = -validation.loss if by_loss else validation.macro_f1 or 0.0
        # Macro-F1 often ties on a few hundred rows, and then the loss decides.
        best = progress.best_score, -(progress.best_loss or 0)
        if progress.best_score is not None and (score, -validation.loss) < best:
            return
        progress.best_score, progress.best_loss = score, validation.loss
    progress.best_step = progress.rounds
    state.arrays = state.arrays | {"best": state.arrays["weights"]}
