"""The network's rounds: warm start, a strategy, early stopping and the best round."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import safetensors.numpy
from flwr.app import ConfigRecord, MetricRecord

from flame_common.networks import build_network
from flame_common.networks.trainer import train
from flame_common.study import Study
from flame_common.terminal import PASSING, log
from flame_server.federation import Federation
from flame_server.preprocessing import Prepared
from flame_server.reference import Reference
from flame_server.run_folder import Checkpoint, RunFolder
from flame_server.strategies import STRATEGIES
from flame_server.strategies.fedavg import from_record, to_record


@dataclass
class Progress:
    rounds: int = 0
    best_round: int = 0
    best_score: float | None = None


class NetworkTraining:
    def __init__(
        self, federation: Federation, study: Study, prepared: Prepared, checkpoint: Checkpoint
    ) -> None:
        schema = prepared.inputs
        self._federation = federation
        self._settings = study.network
        self._seed = study.seed
        self._prepared = prepared
        self._facts = checkpoint.facts
        self._network = build_network(
            study.network, len(schema.input_names), len(schema.classes), study.seed
        )
        self._strategy = STRATEGIES[study.network.strategy](
            federation, study.network, prepared.rows["train"], self._network.n_parameters
        )
        self.progress = Progress(**checkpoint.facts.get("network", {}))
        self._state = dict(checkpoint.arrays)
        self._best = self._state.pop("best", self._network.read())

    def run(self, reference: Reference | None, folder: RunFolder) -> None:
        strategy, federation, progress = self._strategy, self._federation, self.progress
        if not progress.rounds:
            if reference and self._settings.warm_start_epochs:
                self._warm_start(reference, self._settings.warm_start_epochs)
            self._best = self._network.read()
            self._state = strategy.initial_state(self._best)
        strategy.summary()
        record = to_record(self._state)
        federation.take_traffic()
        while progress.rounds < self._settings.rounds and not self._out_of_patience():
            number = progress.rounds + 1
            messages = strategy.configure_train(number, record, ConfigRecord(), federation.grid)
            record, metrics = strategy.aggregate_train(number, federation.exchange(messages))
            self._judge(metrics)
            self._state, progress.rounds = from_record(record), number
            self._log_round(metrics, folder)

        last = progress.rounds
        messages = strategy.configure_evaluate(last, record, ConfigRecord(), federation.grid)
        self._judge(strategy.aggregate_evaluate(last, federation.exchange(messages)))
        log.info("Ran %d rounds, and kept round %d.", last, self.kept_round)

    @property
    def kept_round(self) -> int:
        return self.progress.rounds if self._settings.keep == "last" else self.progress.best_round

    def member(self) -> bytes:
        """The best network so far, as a model file."""
        self._network.write(self._best)
        return safetensors.numpy.save(self._network.named_arrays())

    def _warm_start(self, reference: Reference, epochs: int) -> None:
        log.info("Warm start: %d epochs on %s.", epochs, reference.source)
        table, labels = reference.table[~reference.held_out], reference.labels[~reference.held_out]
        counts = np.bincount(labels, minlength=len(self._prepared.inputs.classes)).tolist()
        train(
            self._network,
            self._prepared.inputs.network_inputs(table, reference.source),
            labels,
            counts,
            self._settings,
            epochs=epochs,
            rng=np.random.default_rng([self._seed, 0]),
        )

    def _judge(self, validation: MetricRecord) -> None:
        """Weigh the current weights against the best. Untrained weights are no candidate."""
        progress, score = self.progress, validation.get("macro_f1")
        if not progress.rounds:
            return
        assert score is None or isinstance(score, float)
        is_better = score is None or progress.best_score is None or score >= progress.best_score
        if is_better:
            progress.best_round, progress.best_score = progress.rounds, score
        if is_better or self._settings.keep == "last":
            self._best = self._state["weights"]

    def _out_of_patience(self) -> bool:
        # The newest round is validated only as the next one starts.
        waited = self.progress.rounds - 1 - self.progress.best_round
        return 0 < self._settings.patience <= waited

    def _log_round(self, metrics: MetricRecord, folder: RunFolder) -> None:
        number, traffic = self.progress.rounds, self._federation.take_traffic()
        figures: dict[str, Any] = {"train_loss": metrics.pop("train_loss")}
        text = f"Round {number}/{self._settings.rounds}  loss {figures['train_loss']:.4f}"
        if metrics:
            figures["validation"] = {"of_round": number - 1, **metrics}
            text += f"  validation macro-F1 {metrics['macro_f1']:.3f} (round {number - 1})"
        checkpoint = Checkpoint(
            {**self._facts, "network": asdict(self.progress)}, {**self._state, "best": self._best}
        )
        folder.end_round("network", number, traffic, checkpoint, **figures)
        log.info("%s  %d sites", text, traffic.sites, extra=PASSING)
