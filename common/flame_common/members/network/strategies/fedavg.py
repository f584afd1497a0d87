"""FedAvg (McMahan et al. 2017), which the others extend, and FedProx (Li et al. 2020)."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy
from numpy.typing import NDArray

from flame_common.computations.network import Train, Validate
from flame_common.computations.validation import validation_of
from flame_common.protocol.sums import Totals
from flame_common.study.network import TrainingSettings
from flame_common.system.terminal import log
from flame_server.federation.federation import Federation, QuorumError

State = dict[str, NDArray[Any]]


def to_record(state: State) -> ArrayRecord:
    return ArrayRecord({name: Array(values) for name, values in state.items()})


def from_record(record: ArrayRecord) -> State:
    return {name: array.numpy() for name, array in record.items()}


class FedAvg(Strategy):
    """w ← w + Σ pᵢ·Δᵢ, where pᵢ is site i's share of the rows that took part.

    The array record is the strategy's whole state: `weights` (parameters, then buffers), the
    `velocity` of server momentum (Hsu et al. 2019) and whatever a subclass adds. A round's metrics
    include validation of the weights that it started from.
    """

    def __init__(
        self,
        federation: Federation,
        settings: TrainingSettings,
        class_counts: tuple[int, ...],
        n_parameters: int,
    ) -> None:
        self.settings = settings
        self.n_parameters = n_parameters
        self._federation = federation
        self._class_counts = class_counts
        self.state: State = {}  # of the latest round, as arrays

    def initial_state(self, weights: NDArray[np.float32]) -> State:
        return {"weights": weights, "velocity": np.zeros(self.n_parameters, np.float32)}

    def step(self, state: State, totals: Totals, share: float) -> NDArray[np.float64]:
        """The round's move, before momentum. `share` is the part of all rows behind `totals`."""
        return totals["update"] / share

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self.state = from_record(arrays)
        self._training = Train(
            network=self.settings,
            round=server_round,
            class_counts=self._class_counts,
            n_parameters=self.n_parameters,
            with_validation=bool(config.get("validate", True)),
            refit=bool(config.get("refit", False)),
            arrays={name: values for name, values in self.state.items() if name != "velocity"},
        )
        return self._federation.messages(self._training)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        totals = self._federation.total(self._training, replies)
        if totals["rows"] <= 0:
            raise QuorumError(f"No site that answered round {server_round} has training rows.")
        share = float(totals["rows"]) / sum(self._class_counts)
        state = self.state
        state["velocity"] *= self.settings.server_momentum or 0
        state["velocity"] += self.step(state, totals, share)
        state["weights"][: self.n_parameters] += state["velocity"]
        # Normalisation statistics are not trained, so under every strategy they are only averaged.
        state["weights"][self.n_parameters :] += totals["buffers"] / share
        metrics = _validation_metrics(totals)
        metrics["train_loss"] = float(totals["loss"]) / share
        return to_record(state), metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        weights = {"weights": arrays["weights"].numpy()}
        self._validation = Validate(
            network=self.settings, class_counts=self._class_counts, arrays=weights
        )
        return self._federation.messages(self._validation)

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord:
        return _validation_metrics(self._federation.total(self._validation, replies))

    def summary(self) -> None:
        log.info(
            "Training %s (%s parameters) with %s for up to %d rounds.",
            self.settings.model,
            f"{self.n_parameters:,}",
            type(self).__name__,
            self.settings.rounds,
        )


class FedProx(FedAvg):
    """FedAvg's step. The sites add μ/2·‖w − w₀‖² to their loss."""


def _validation_metrics(totals: Totals) -> MetricRecord:
    validation = validation_of(totals)
    return MetricRecord(validation._asdict() if validation else {})
