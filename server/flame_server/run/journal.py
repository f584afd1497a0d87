"""Logging a run's rounds, saving its checkpoint, and telling the terminal and the status."""

import time
from typing import Any

from flame_common.fitting import Watcher
from flame_common.members.base import Round
from flame_common.system.terminal import PASSING, log
from flame_server.federation.federation import Federation
from flame_server.run.checkpoint import Checkpoint
from flame_server.run.status import Status
from flame_server.storage.folder import RunFolder


class Journal(Watcher):
    def __init__(
        self, federation: Federation, folder: RunFolder, status: Status, checkpoint: Checkpoint
    ) -> None:
        self._federation, self._folder, self._status = federation, folder, status
        self._checkpoint = checkpoint

    def begin(self, phase: str) -> None:
        self._status.phase = phase
        # The next round's time and sites are its own, though bytes and absences carry over.
        traffic = self._federation.dispatcher.traffic
        traffic.started, traffic.sites = time.perf_counter(), 0

    def end_round(self, done: Round, member: str | None = None) -> None:
        """Log a round with all the traffic since the last."""
        figures: dict[str, Any] = dict(done.figures)
        planned = self._status.planned_rounds.get(done.phase)
        text = f"Round {done.number}/{planned}"
        if done.phase == "refit":
            figures["member"], text = member, f"Refit of the {member}, round {done.number}"
        if done.train_loss is not None:
            figures["train_loss"] = done.train_loss
            text += f"  loss {done.train_loss:.4f}"
        if validation := done.validation:
            figures["validation"] = {"of_round": done.number - 1, **validation._asdict()}
            score = validation.macro_f1
            shown = f"loss {validation.loss:.4f}" if score is None else f"macro-F1 {score:.3f}"
            text += f"  validation {shown} (round {done.number - 1})"
        traffic = self._federation.take_traffic()
        if planned or done.phase == "refit":
            log.info("%s  %d sites", text, traffic.sites, extra=PASSING)
        self._federation.dispatcher.statuses.end_round(
            traffic.seconds_by_site, traffic.bytes_by_site
        )
        saved = self._checkpoint.pack() if done.saves else None
        self._folder.end_round(done.phase, done.number, traffic, saved, **figures)

    def end_member(self, member: str) -> None:
        self._folder.save(self._checkpoint.pack())
        own = self._checkpoint.fitting.members[member]
        if own.stage == "fitted" and own.summary.get("rounds"):
            log.info("Ran %(rounds)d rounds, and kept round %(kept_round)d.", own.summary)
