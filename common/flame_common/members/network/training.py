"""The network's rounds: warm start, a strategy, early stopping and the best round."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, cast

import numpy as np
import safetensors.numpy
from flwr.app import ConfigRecord, MetricRecord

from flame_common.members.network.kelm_head import fit_kelm_head
from flame_common.members.network.mdl_cuts import find_thresholds
from flame_common.members.network.strategies import STRATEGIES
from flame_common.members.network.strategies.fedavg import to_record
from flame_common.networks import build_network
from flame_common.networks.base import FlatNetwork
from flame_common.networks.tokens import Steps
from flame_common.networks.trainer import train
from flame_common.study.network_catalogue import has_kelm_head
from flame_common.system.terminal import PASSING, log
from flame_server.federation.federation import RepeatError
from flame_server.run.context import OngoingRun
from flame_server.run.reference import Reference
from flame_server.storage.folder import Checkpoint


@dataclass
class Progress:
    rounds: int = 0
    best_round: int = 0
    best_score: float | None = None
    best_loss: float = 0.0


def warm_start(run: OngoingRun, network: FlatNetwork, reference: Reference | None) -> None:
    settings, schema = run.network, run.prepared.inputs
    if not reference or not (epochs := settings.warm_start_epochs):
        return
    log.info("Warm start: %d epochs on %s.", epochs, reference.source)
    table, labels = reference.table[~reference.held_out], reference.labels[~reference.held_out]
    counts = np.bincount(labels, minlength=len(schema.classes)).tolist()
    inputs = schema.network_inputs(table, reference.source)
    rng = np.random.default_rng([run.study.seed, 0])
    train(network, inputs, labels, counts, settings, epochs=epochs, rng=rng)


def warn_skipped(number: int) -> None:
    log.warning("Round %d is skipped: it was interrupted, and one of its sites is away.", number)


class NetworkTraining:
    def __init__(self, run: OngoingRun) -> None:
        study, prepared, checkpoint = run.study, run.prepared, run.resumed
        self._run, self._federation, self.settings = run, run.federation, run.network
        self._network = build_network(self.settings, prepared.inputs, study.seed)
        self._strategy = STRATEGIES[study.network.strategy](
            run.federation, self.settings, prepared.class_counts(), self._network.n_parameters
        )
        self._progress = Progress(**checkpoint.facts.get("progress", {}))
        self._state = dict(checkpoint.arrays)
        self._best = self._state.pop("best", self._network.read())
        self._with_head: FlatNetwork | None = None

    def run(self, reference: Reference | None) -> None:
        if self.settings.model != "kelm":  # which has no layer to train
            self._run_rounds(reference)
        if has_kelm_head(self.settings.model):
            self._with_head = fit_kelm_head(self._run, self._kept())

    def _run_rounds(self, reference: Reference | None) -> None:
        strategy, federation, progress = self._strategy, self._federation, self._progress
        if not progress.rounds:
            self._place_thresholds()
            warm_start(self._run, self._network, reference)
            self._best = self._network.read()
            self._state = strategy.initial_state(self._best)
        strategy.summary()
        record, config = to_record(self._state), ConfigRecord()
        federation.take_traffic()
        while progress.rounds < self.settings.rounds and not self._out_of_patience():
            number = progress.rounds + 1
            try:
                messages = strategy.configure_train(number, record, config, federation.grid)
                record, metrics = strategy.aggregate_train(number, federation.exchange(messages))
            except RepeatError:
                # The next round draws other batches, but its validation would be the same sum.
                warn_skipped(number)
                progress.rounds, config = number, ConfigRecord({"validate": False})
                continue
            if not config:
                self._judge(metrics)
            self._state, progress.rounds, config = strategy.state, number, ConfigRecord()
            self._log_round(metrics)

        with suppress(RepeatError):
            if not config:
                messages = strategy.configure_evaluate(self.rounds, record, config, federation.grid)
                self._judge(strategy.aggregate_evaluate(self.rounds, federation.exchange(messages)))
        if not progress.best_round:
            self._judge(MetricRecord())
        log.info("Ran %d rounds, and kept round %d.", self.rounds, self.kept_round)

    @property
    def rounds(self) -> int:
        return self._progress.rounds

    @property
    def kept_round(self) -> int:
        return self.rounds if self.settings.keep == "last" else self._progress.best_round

    def member(self) -> bytes:
        """The network to keep, as a model file."""
        return safetensors.numpy.save((self._with_head or self._kept()).named_arrays())

    def _kept(self) -> FlatNetwork:
        is_last = self.settings.keep == "last" and self.rounds
        self._network.write(self._state["weights"] if is_last else self._best)
        return self._network

    def _place_thresholds(self) -> None:
        for layer in self._network.module.modules():
            if isinstance(layer, Steps):
                self._federation.take_traffic()
                rows = sum(self._run.prepared.rows["train"])
                noise = self._federation.setup.cell_noise
                layer.place(find_thresholds(self._federation.sum, rows, noise))
                self._run.end_round("thresholds")

    def _judge(self, validation: MetricRecord) -> None:
        """Weigh the current weights against the best. Untrained weights are no candidate."""
        progress, figures = self._progress, cast(dict[str, float], validation)
        if progress.rounds <= self.settings.pretraining_rounds:
            return
        if "loss" in figures:
            score = figures["macro_f1"] if self.settings.score == "macro_f1" else -figures["loss"]
            # Macro-F1 often ties on a few hundred rows, and then the loss decides.
            best = progress.best_score, -progress.best_loss
            if progress.best_score is not None and (score, -figures["loss"]) < best:
                return
            progress.best_score, progress.best_loss = score, figures["loss"]
        progress.best_round, self._best = progress.rounds, self._state["weights"]

    def _out_of_patience(self) -> bool:
        # The newest round is validated only as the next one starts.
        since = max(self._progress.best_round, self.settings.pretraining_rounds)
        waited = self._progress.rounds - 1 - since
        return 0 < self.settings.patience <= waited

    def _log_round(self, metrics: MetricRecord) -> None:
        number = self._progress.rounds
        figures: dict[str, Any] = {"train_loss": metrics.pop("train_loss")}
        text = f"Round {number}/{self.settings.rounds}  loss {figures['train_loss']:.4f}"
        if metrics:
            figures["validation"] = {"of_round": number - 1, **metrics}
            text += f"  validation macro-F1 {metrics['macro_f1']:.3f} (round {number - 1})"
        log.info("%s  %d sites", text, self._federation.answered, extra=PASSING)
        facts = {**self._run.resumed.facts, "progress": asdict(self._progress)}
        checkpoint = Checkpoint(facts, {**self._state, "best": self._best})
        self._run.end_round("network", number, checkpoint, **figures)
