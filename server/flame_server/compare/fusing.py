"""An arm's test predictions, from its members' saved ones, by the product's own fusion."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flame_common.computations.fusion import FusionRequest
from flame_common.fitting.fusion import fuse
from flame_common.fitting.fusion.answers import answer_fusion
from flame_common.fitting.fusion.decisions import choose_decisions
from flame_common.fitting.fusion.weights import choose_weights
from flame_common.model import Manifest, Member, Model
from flame_common.numerics.metrics import Floats
from flame_common.protocol.requests import SumRequest
from flame_common.protocol.sums import Totals
from flame_common.study import Study, TableFormat
from flame_common.study.file import update
from flame_server.compare.folder import Trained
from flame_server.preprocessing import Prepared

GA_SEEDS = 30


@dataclass
class Fusion:
    study: Study
    prepared: Prepared
    members: Mapping[Member, Trained]
    validation_labels: NDArray[np.intp]

    def fit(self, *, even: bool = False) -> Model:
        """A model with no members' files: it can calibrate, weigh and decide."""
        study, prepared = self.study, self.prepared
        even_weights = dict.fromkeys(self.members, 1 / len(self.members))
        manifest = Manifest(
            target=study.target,
            id=None,
            synthetic=study.synthetic,
            table=TableFormat(),
            inputs=update(prepared.inputs, features=prepared.inputs.features[:1]),  # quick to copy
            architecture=study.network.architecture,
            weights=even_weights,
        )
        unfused = Model(manifest, dict.fromkeys(self.members, b""))
        model, _ = fuse(self._sum, unfused, study, prepared, 0)
        if even:
            model = model.with_manifest(weights=even_weights)
            ask = self._sum if len(self.validation_labels) else None
            decisions, _ = choose_decisions(ask, model, study, prepared.rows["train"])
            model = model.with_manifest(decision_weights=decisions)
        return model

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

    def _calibrated(self, model: Model, part: str) -> dict[Member, Floats]:
        return {
            member: np.nan_to_num(model.calibrated(member, trained.probabilities[part]))
            for member, trained in self.members.items()
        }

    def _sum(self, request: SumRequest) -> Totals:
        """What the sites' answers would add up to."""
        assert isinstance(request, FusionRequest)
        members = self._calibrated(request.model(), "validation")
        layout = request.layout(self.prepared.inputs)
        answer = answer_fusion(request, members, self.validation_labels)
        return layout.decode(layout.encode(answer, 1))
