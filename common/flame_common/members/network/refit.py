"""A few more rounds for the kept network, once its validation rows have made their choices."""

import safetensors.numpy
from flwr.app import ConfigRecord

from flame_common.members.network.strategies.fedavg import FedAvg, to_record
from flame_common.members.network.training import warn_skipped
from flame_common.networks import load_network
from flame_common.study.file import update
from flame_common.study.network_catalogue import has_kelm_head
from flame_common.system.terminal import log
from flame_server.federation.federation import RepeatError
from flame_server.run.context import OngoingRun

_ROUNDS = 3  # of one epoch
# Nothing is left to catch a bad step, so these are short.
_STEP_SHARE = 0.5


def refit_network(run: OngoingRun, member: bytes) -> bytes:
    """Go on training `member` on training and validation rows, by plain averaging.

    It saves no checkpoint: a resumed study asks the same questions and gets the same answers.
    """
    federation, settings, prepared = run.federation, run.network, run.prepared
    # A second Gram matrix, less the first, would be that of the few validation rows alone.
    if has_kelm_head(settings.model):
        return member
    network = load_network(settings, prepared.inputs, safetensors.numpy.load(member))
    settings = update(
        settings,
        strategy="fedavg",
        server_momentum=0.0,
        learning_rate=_STEP_SHARE * settings.learning_rate,
        rounds=min(settings.rounds, _ROUNDS),
        local_epochs=1,
    )
    strategy = FedAvg(federation, settings, prepared.class_counts(refit=True), network.n_parameters)
    log.info("Refitting the network with the validation rows.")
    record = to_record(strategy.initial_state(network.read()))
    config = ConfigRecord({"validate": False, "refit": True})
    federation.take_traffic()
    for number in range(1, settings.rounds + 1):
        try:
            messages = strategy.configure_train(number, record, config, federation.grid)
            record, metrics = strategy.aggregate_train(number, federation.exchange(messages))
        except RepeatError:
            warn_skipped(number)
            continue
        run.end_round("refit", number, member="network", train_loss=metrics["train_loss"])
    network.write(record["weights"].numpy())
    return safetensors.numpy.save(network.named_arrays())
