"""Hospitals that are held out of training, and score the finished model on all their rows.

They form a federation of their own. They are in none of the training sums, where they would
count towards `min_sites` and yet hide nobody.
"""

from collections.abc import Collection
from typing import Any

from flame_common.computations.control import Deliver, Receipt
from flame_common.computations.histories import CanScore
from flame_common.data.schema import Schema
from flame_common.errors import FlameError, QuorumError, suggest
from flame_common.members.base import Task
from flame_common.model import Model
from flame_common.protocol.refusals import Reason
from flame_common.protocol.requests import Setup
from flame_common.study import Study
from flame_common.study.file import update
from flame_common.system.terminal import log
from flame_common.tables import value_key
from flame_server.analyses.evaluation import evaluate
from flame_server.federation.federation import Federation
from flame_server.federation.quorum import ShortfallError
from flame_server.preprocessing import count_conversions

_NO_SCHEMA = Schema(classes=(), features=())


def name_held_out(study: Study, sites: Collection[str]) -> Study:
    """Spell `split.held_out` as the sites are named. A typo would let a site train after all."""
    spelling = {value_key(site): site for site in sites}
    for name in study.split.held_out:
        if value_key(name) not in spelling:
            hint = suggest(name, sites) or f" The sites are: {', '.join(sorted(sites))}."
            raise FlameError(f"split.held_out names '{name}', which is no site.{hint}")
    held_out = tuple(spelling[value_key(name)] for name in study.split.held_out)
    if held_out and len(held_out) == len(sites):
        raise FlameError("split.held_out names every site. Leave at least one to train.")
    if study.split.only_scores:
        raise FlameError("split.test must be less than 1, or no row is left to train on.")
    return update(study, split=update(study.split, held_out=held_out))


class HeldOut:
    """`check` and `deliver` do nothing in a study that holds no site out."""

    def __init__(self, training: Federation, study: Study) -> None:
        self.grid, self.run, self.study = training.grid, training.dispatcher.setup.run, study
        self.scope, self.proposal = training.setup.scope, training.proposal
        self.names = study.split.held_out

    def _federation(self, schema: Schema, quorum: int) -> Federation:
        split = update(self.study.split, test=1.0, column=None)
        setup = Setup(
            run=self.run,
            cohort=update(self.study.cohort, split=split),
            inputs=schema,
            scope=self.scope,
        )
        settings = update(self.study.federation, quorum=quorum)
        federation = Federation(self.grid, settings, setup, self.proposal)
        federation.enrol(self.names, quorum)
        return federation

    def check(self, schema: Schema = _NO_SCHEMA) -> None:
        """Learn before training, and not after it, that a site is away or would refuse."""
        if not self.names:
            return
        try:
            self._federation(schema, len(self.names)).collect(CanScore(), Receipt)
        except ShortfallError as error:
            text = f"A held-out site cannot take part. {error.causes}"
            if Reason.SITES in error.reasons:
                text += " Hold out that many, or ask for `release_metrics: true` in their policies."
            raise QuorumError(text) from None

    def evaluate(self, task: Task, model: Model) -> dict[str, Any] | None:
        """External validation metrics, shaped like the test's. The run goes on without them."""
        try:
            federation = self._federation(model.manifest.inputs, 1)
            figures = evaluate(federation, task, model)
            conversion = count_conversions(federation, self.study)
        except QuorumError as error:
            log.warning("There are no figures from the held-out sites. %s", error)
            return None
        return {**figures, "names": self.names, "conversion": conversion} if figures else None

    def deliver(self, request: Deliver) -> None:
        if self.names:
            federation = self._federation(request.manifest.inputs, 1)
            if missed := federation.deliver(request):
                log.warning("The final model may not have reached %s.", ", ".join(missed))


def evaluate_held_out(federation: Federation, task: Task, model: Model) -> dict[str, Any] | None:
    return HeldOut(federation, task.study).evaluate(task, model)
