"""FedAvg (McMahan et al. 2017), which the others extend, and FedProx (Li et al. 2020)."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy
from numpy.typing import NDArray

from flame_common.computations.network import Train, Validate
from flame_common.computations.validation import Validation, validation_of
from flame_common.errors import QuorumError
from flame_common.members.base import Arrays, Round
from flame_common.networks.base import FlatNetwork
from flame_common.protocol.requests import Ask, SumRequest
from flame_common.protocol.sums import Totals
from flame_common.study.network import TrainingSettings
from flame_common.system.terminal import log


class MaskedSum(Protocol):
    """A federation's sum, in the two halves that Flower's own loop takes apart."""

    def messages(self, request: SumRequest) -> list[Message]: ...

    def total(self, request: SumRequest, replies: Iterable[Message]) -> Totals: ...


class FedAvg(Strategy):
    """w ← w + Σ pᵢ·Δᵢ, where pᵢ is site i's share of the rows that took part.

    A strategy's whole state is arrays: `weights` (parameters, then buffers), the `velocity` of
    server momentum (Hsu et al. 2019) and whatever a subclass adds.
    """

    federation: MaskedSum  # set it to drive the strategy with Flower's `start`
    magnified = 1.0  # the validation loss

    def __init__(
        self,
        settings: TrainingSettings,
        class_counts: tuple[int, ...],
        n_parameters: int,
        *,
        refit: bool = False,
    ) -> None:
        self.settings, self.n_parameters, self.validates = settings, n_parameters, not refit
        self._class_counts, self._refit = class_counts, refit

    @property
    def description(self) -> str:
        return (
            f"Training {self.settings.model} ({self.n_parameters:,} parameters) with "
            f"{type(self).__name__} for up to {self.settings.rounds} rounds."
        )

    def initial_state(self, weights: NDArray[np.float32]) -> Arrays:
        return {"weights": weights, "velocity": np.zeros(self.n_parameters, np.float32)}

    def step(self, state: Arrays, totals: Totals, share: float) -> NDArray[np.float64]:
        """The round's move, before momentum. `share` is the part of all rows behind `totals`."""
        return totals["update"] / share

    def training_request(self, number: int, state: Arrays, *, validate: bool) -> SumRequest:
        return Train(
            network=self.settings,
            round=number,
            class_counts=self._class_counts,
            n_parameters=self.n_parameters,
            with_validation=validate,
            refit=self._refit,
            magnified=self.magnified,
            arrays={name: state[name] for name in ("weights", "variate") if name in state},
        )

    def apply(self, number: int, state: Arrays, totals: Totals) -> tuple[Arrays, Round]:
        """The state after a round, in new arrays."""
        if totals["rows"] <= 0:
            raise QuorumError(f"No site that answered round {number} has training rows.")
        share = float(totals["rows"]) / sum(self._class_counts)
        state = {name: values.copy() for name, values in state.items() if name != "best"}
        state["velocity"] *= self.settings.server_momentum or 0
        state["velocity"] += self.step(state, totals, share)
        state["weights"][: self.n_parameters] += state["velocity"]
        # Normalisation statistics are not trained, so under every strategy they are only averaged.
        state["weights"][self.n_parameters :] += totals["buffers"] / share
        loss = float(totals["loss"]) / share
        return state, Round("network", number, True, loss, validation_of(totals, self.magnified))

    def validate(self, ask: Ask, state: Arrays) -> Validation | None:
        arrays = {"weights": state["weights"]}
        request = Validate(
            network=self.settings,
            class_counts=self._class_counts,
            magnified=self.magnified,
            arrays=arrays,
        )
        return validation_of(ask(request), self.magnified)

    def finish(self, network: FlatNetwork, state: Arrays) -> None:
        """Give the network the weights to keep."""
        network.write(state["best"])

    # Flower's interface.

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._state = {name: array.numpy() for name, array in arrays.items()}
        self._request = self.training_request(server_round, self._state, validate=self.validates)
        return self.federation.messages(self._request)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        totals = self.federation.total(self._request, replies)
        state, done = self.apply(server_round, self._state, totals)
        metrics = MetricRecord(done.validation._asdict() if done.validation else {})
        return ArrayRecord({name: Array(values) for name, values in state.items()}), metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return []  # the next round of training validates these weights

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> None:
        return None

    def summary(self) -> None:
        log.info("%s", self.description)


class FedProx(FedAvg):
    """FedAvg's step. The sites add μ/2·‖w − w₀‖² to their loss."""
