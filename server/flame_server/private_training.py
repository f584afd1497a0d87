"""DP-SGD across the sites (Abadi et al. 2016): each round is one step on everyone's sample.

With a single local step the four strategies are the same algorithm. More local steps would need
each site's own size, and would let a small site's noise carry it far from the others.
"""

import numpy as np
import safetensors.numpy
import torch

from flame_common.networks import build_network
from flame_common.private_requests import Gradient
from flame_common.scores import balanced_weights
from flame_common.study import Study
from flame_common.terminal import PASSING, log
from flame_server.federation import Federation, RepeatError
from flame_server.network_training import warm_start, warn_skipped
from flame_server.preprocessing import Prepared
from flame_server.privacy_plan import PrivacyPlan
from flame_server.reference import Reference
from flame_server.run_folder import Checkpoint, RunFolder

_MOMENTUM = 0.9
_LARGEST_STEP = 0.3
_NOISE_IN_A_WEIGHT = 0.03  # about the size of an initial weight
_AVERAGING = (
    0.9  # the kept network is a running average of the steps', which cancels noise for free
)


class PrivateTraining:
    """Nothing is selected on validation rows, so training spends none of their budget."""

    def __init__(
        self, federation: Federation, study: Study, prepared: Prepared, checkpoint: Checkpoint
    ) -> None:
        schema = prepared.inputs
        self._federation, self._study, self._prepared = federation, study, prepared
        self._facts, self._state = checkpoint.facts, checkpoint.arrays
        self._network = build_network(
            study.network, len(schema.input_names), len(schema.classes), study.seed
        )
        self.rounds = self.kept_round = checkpoint.facts.get("private_rounds", 0)

    def run(self, reference: Reference | None, folder: RunFolder) -> None:
        study = self._study
        patients, sites = sum(self._prepared.rows["train"]), len(self._prepared.sites)
        rate = min(1.0, study.privacy.batch_size / patients)
        noise = PrivacyPlan(study.privacy).training(study.network.rounds, rate)
        log.info(
            "DP-SGD: %d steps, each on %.0f%% of patients, with noise %.2f at each site.",
            study.network.rounds,
            100 * rate,
            noise,
        )
        if not self.rounds:
            warm_start(self._network, reference, study, self._prepared.inputs)
            start = self._network.read()
            self._state = {"weights": start, "average": start, "velocity": 0 * start}
        # The step shrinks with the noise that all steps together would leave in a weight.
        spread = noise * np.sqrt(sites * study.network.rounds) / (rate * patients)
        step_size = min(_LARGEST_STEP, _NOISE_IN_A_WEIGHT * (1 - _MOMENTUM) / spread)

        self._federation.take_traffic()
        for number in range(self.rounds + 1, study.network.rounds + 1):
            state = self._state
            request = Gradient(
                architecture=study.network.architecture,
                round=number,
                sample_rate=rate,
                noise=noise,
                arrays={"weights": state["weights"]},
            )
            try:
                gradient = self._federation.sum(request)["gradient"] / (rate * patients)
            except RepeatError:
                warn_skipped(number)
                continue
            velocity = (_MOMENTUM * state["velocity"] + gradient).astype(np.float32)
            weights = state["weights"] - np.float32(step_size) * velocity
            kept = min(_AVERAGING, (number - 1) / (number + 4))
            average = kept * state["average"] + (1 - kept) * weights
            self._state = {"weights": weights, "average": average, "velocity": velocity}
            self.rounds = self.kept_round = number
            checkpoint = Checkpoint({**self._facts, "private_rounds": number}, self._state)
            folder.end_round("network", number, self._federation.take_traffic(), checkpoint)
            log.info("Round %d/%d", number, study.network.rounds, extra=PASSING)

    def member(self) -> bytes:
        self._network.write(self._state["average"])
        if self._study.network.class_weights != "none":
            # Clipping would undo weights in the loss, so the classes are balanced afterwards.
            weights = balanced_weights(np.array(self._prepared.rows["train"], np.float64))
            bias = self._network.module.head.bias.data
            bias += torch.tensor(np.log(weights), dtype=bias.dtype, device=bias.device)
        return safetensors.numpy.save(self._network.named_arrays())
