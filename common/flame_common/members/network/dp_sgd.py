"""DP-SGD across the sites (Abadi et al. 2016): each round is one step on everyone's sample.

With a single local step the four strategies are the same algorithm. More local steps would need
each site's own size, and would let a small site's noise carry it far from the others.
"""

import math

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray

from flame_common.computations.private import Gradient
from flame_common.explanation.background import background
from flame_common.members.network.training import warm_start, warn_skipped
from flame_common.networks import build_network
from flame_common.numerics.scores import log_of, softmax
from flame_common.protocol.privacy_plan import PrivacyPlan
from flame_common.system.terminal import PASSING, log
from flame_server.federation.federation import RepeatError
from flame_server.run.context import OngoingRun
from flame_server.run.reference import Reference
from flame_server.storage.folder import Checkpoint

_MOMENTUM = 0.9
_SYNTHETIC_ROWS, _RECENTRING_STEPS = 2048, 200
_LARGEST_STEP = 0.5
_NOISE_IN_A_WEIGHT = 0.05  # about the size of an initial weight
_QUIET_STEP = 0.1  # where the noise allows this step, clipping's bias costs more than noise does
_AVERAGING = (
    0.9  # the kept network is a running average of the steps', which cancels noise for free
)


class PrivateTraining:
    """Nothing is selected on validation rows, so training spends none of their budget."""

    def __init__(self, run: OngoingRun) -> None:
        study, prepared, checkpoint = run.study, run.prepared, run.resumed
        self._run, self.settings, self._state = run, run.network, checkpoint.arrays
        self._network = build_network(self.settings, prepared.inputs, study.seed)
        self.rounds = self.kept_round = checkpoint.facts.get("private_rounds", 0)

        steps, counts = self.settings.rounds, np.array(prepared.rows["train"], np.float64)
        self._rate = min(1.0, study.privacy.batch_size / counts.sum())
        self._sampled = self._rate * counts.sum()
        self._noise = PrivacyPlan(study.privacy).training(
            steps, self._rate, beside_trees=study.trees.mode == "federated"
        )
        # The step shrinks with the noise that all steps together would leave in a weight.
        spread = self._noise * math.sqrt(len(prepared.sites) * steps) / self._sampled
        self._step = min(_LARGEST_STEP, _NOISE_IN_A_WEIGHT * (1 - _MOMENTUM) / spread)
        self._is_quiet = bool(self._step >= _QUIET_STEP)
        # Little noise leaves true probabilities, which are balanced afterwards at no cost. Much
        # noise leaves little but the boundary, which must then be in the right place to begin with.
        balance = counts.min() / counts if study.network.class_weights != "none" else counts**0
        self._weights_during = counts**0 if self._is_quiet else balance
        self._weights_after = balance / self._weights_during

    def run(self, reference: Reference | None) -> None:
        run = self._run
        log.info(
            "DP-SGD: %d steps, each on %.0f%% of patients, with noise %.2f at each site.",
            self.settings.rounds,
            100 * self._rate,
            self._noise,
        )
        if not self.rounds:
            warm_start(run, self._network, reference)
            start = self._network.read()
            self._state = {"weights": start, "average": start, "velocity": 0 * start}
        run.federation.take_traffic()
        for number in range(self.rounds + 1, self.settings.rounds + 1):
            state = self._state
            request = Gradient(
                architecture=run.study.network.architecture,
                round=number,
                sample_rate=self._rate,
                class_weights=tuple(self._weights_during),
                by_error=self._is_quiet,
                noise=self._noise,
                arrays={"weights": state["weights"]},
            )
            try:
                gradient = run.federation.sum(request)["gradient"] / self._sampled
            except RepeatError:
                warn_skipped(number)
                continue
            velocity = (_MOMENTUM * state["velocity"] + gradient).astype(np.float32)
            weights = state["weights"] - np.float32(self._step) * velocity
            kept = min(_AVERAGING, (number - 1) / (number + 4))
            average = kept * state["average"] + (1 - kept) * weights
            self._state = {"weights": weights, "average": average, "velocity": velocity}
            self.rounds = self.kept_round = number
            checkpoint = Checkpoint({**run.resumed.facts, "private_rounds": number}, self._state)
            run.end_round("network", number, checkpoint)
            log.info("Round %d/%d", number, self.settings.rounds, extra=PASSING)

    def member(self) -> bytes:
        self._network.write(self._state["average"])
        bias = self._network.module.head.bias.data
        shift = np.log(self._weights_after) if self._is_quiet else self._recentring()
        bias += torch.tensor(shift, dtype=bias.dtype, device=bias.device)
        return safetensors.numpy.save(self._network.named_arrays())

    def _recentring(self) -> NDArray[np.float64]:
        """Heavy noise can tilt every prediction to one class. Synthetic patients, which cost no
        budget, show the shift that gives each class its share again."""
        schema, counts = self._run.prepared.inputs, np.array(self._run.prepared.rows["train"])
        inputs = schema.network_inputs(background(schema, _SYNTHETIC_ROWS), "The synthetic rows")
        unweighted = log_of(self._network.probabilities(inputs)) - np.log(self._weights_during)
        shift = np.zeros(len(counts))
        for _ in range(_RECENTRING_STEPS):
            shift += log_of(counts / counts.sum()) - log_of(
                softmax(unweighted + shift).mean(axis=0)
            )
        return shift
