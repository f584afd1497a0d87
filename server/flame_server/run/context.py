"""What every phase of a run works with, once its sites have agreed on the features."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from flame_common.members.network.defaults import resolve_network
from flame_common.study import Study
from flame_common.study.network import TrainingSettings
from flame_server.federation.federation import Federation
from flame_server.preprocessing import Prepared
from flame_server.storage.folder import Checkpoint, RunFolder


@dataclass(frozen=True)
class OngoingRun:
    federation: Federation
    study: Study
    prepared: Prepared
    folder: RunFolder
    resumed: Checkpoint  # as it stood when this process took the run up

    @cached_property
    def network(self) -> TrainingSettings:
        # Under ε a step is on a sample, so a large cohort needs no fewer of them than a small one.
        rows = 0 if self.study.privacy.epsilon else sum(self.prepared.rows["train"])
        return resolve_network(self.study.network, rows)

    def end_round(
        self, phase: str, number: int = 1, checkpoint: Checkpoint | None = None, **figures: Any
    ) -> None:
        """Log a round with all the traffic since the last."""
        self.folder.end_round(phase, number, self.federation.take_traffic(), checkpoint, **figures)
