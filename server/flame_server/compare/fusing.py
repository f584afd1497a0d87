"""An arm's test predictions, from its members' saved ones, by the product's own fusion."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from flame_common.computations.fusion import FusionRequest
from flame_common.data.outcomes import Observed
from flame_common.fitting import FitState
from flame_common.fitting.fusion import fuse
from flame_common.fitting.fusion.answers import answer_fusion
from flame_common.fitting.fusion.decisions import choose_decisions
from flame_common.fitting.fusion.scores import with_margin
from flame_common.fitting.fusion.weights import choose_weights
from flame_common.members.base import MemberState, Task
from flame_common.model import Model
from flame_common.numerics.metrics import Floats
from flame_common.protocol.requests import Setup, SumRequest
from flame_common.protocol.sums import Totals
from flame_common.study import Study
from flame_common.study.file import update
from flame_server.compare.folder import JobResult
from flame_server.preprocessing import Prepared

GA_SEEDS = 30


@dataclass
class ArmFusion:
    study: Study
    prepared: Prepared
    members: Mapping[str, JobResult]
    validation: Observed

    def fit(self, *, even: bool = False) -> Model:
        """A model with no members' files: it can calibrate, weigh and decide."""
        study, prepared = self.study, self.prepared
        schema = update(prepared.inputs, features=prepared.inputs.features[:1])  # quick to copy
        setup = Setup(run="0" * 32, cohort=study.cohort, inputs=schema, scope=prepared.scope)
        task = Task(self._sum, setup.without_noise(), study, prepared.rows)
        state = FitState(members={name: MemberState(file=b" ") for name in self.members})
        unfused = state.model(task)
        if schema.scored:
            return self._weighed(task, unfused)
        model, _ = fuse(task, unfused)
        if even:
            model = model.with_manifest(weights=unfused.manifest.weights)
            ask = self._sum if task.can_validate else None
            decisions, _ = choose_decisions(ask, model, study, task.class_counts())
            model = model.with_manifest(decision_weights=decisions)
        return model

    def _weighed(self, task: Task, model: Model) -> Model:
        """The rest of the fusion, for members whose predictions are calibrated already."""
        if len(self.members) > 1 and task.can_validate:
            counts, sized = task.rows["validation"], with_margin(task, model)
            weights, _ = choose_weights(self._sum, sized, self.study, 0, 1, counts)
            model = model.with_manifest(weights=weights)
        return with_margin(task, model)

    def search_again(self, model: Model, *, guard: bool) -> list[Model]:
        """The members' weights under each of the GA's seeds, with all else held still."""
        study = update(self.study, fusion=update(self.study.fusion, guard=guard))
        asked: list[Totals] = []

        def ask_once(request: SumRequest) -> Totals:  # the question does not depend on the seed
            asked[:] = asked or [self._sum(request)]
            return asked[0]

        found = (
            choose_weights(ask_once, model, update(study, seed=seed), 0, 1)[0]
            for seed in range(GA_SEEDS)
        )
        return [model.with_manifest(weights=weights) for weights in found]

    def on_test_rows(self, model: Model) -> Floats:
        return model.fuse(self._calibrated(model, "test"))

    def _calibrated(self, model: Model, part: str) -> dict[str, Floats]:
        saved = {member: trained.probabilities[part] for member, trained in self.members.items()}
        if self.prepared.inputs.scored:
            return saved
        return {name: np.nan_to_num(model.calibrated(name, own)) for name, own in saved.items()}

    def _sum(self, request: SumRequest) -> Totals:
        """What the sites' answers would add up to."""
        assert isinstance(request, FusionRequest)
        members = self._calibrated(Model.carried_by(request), "validation")
        layout = request.layout(self.prepared.inputs)
        answer = answer_fusion(request, members, *self.validation)
        return layout.decode(layout.encode(answer, 1))
