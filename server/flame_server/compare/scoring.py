"""Each arm's figures on one seed's test rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flame_common.data.splits import Part
from flame_common.numerics.metrics import Floats, label_metrics
from flame_common.numerics.scores import confusion
from flame_common.scoring import score_classifier
from flame_common.scoring.predictions import Predictions
from flame_server.compare.folder import JobResult
from flame_server.compare.fusing import ArmFusion
from flame_server.compare.jobs import Job
from flame_server.compare.plan import Arm
from flame_server.compare.rows import LabelledRows
from flame_server.preprocessing import Prepared


@dataclass(frozen=True)
class ArmScore:
    arm: Arm
    figures: dict[str, Any]  # as in a run's metrics.json, and the time
    chosen: dict[str, Any]  # what tuning, stopping or the GA chose
    patients: NDArray[np.intp]  # of each test row
    is_right: NDArray[np.bool_]


@dataclass
class Scorer:
    rows: LabelledRows
    prepared: Prepared
    load: Callable[[Job], JobResult]

    def score(self, arm: Arm) -> ArmScore:
        fusion, rows = self._fusion(arm), self.rows
        first = next(iter(fusion.members.values()))
        if arm.family == "classical":
            probabilities, chosen = first.probabilities["test"], first.facts["tuned"]
            predicted = probabilities.argmax(axis=1)
        else:
            model = fusion.fit(even=arm.even)
            probabilities = fusion.on_test_rows(model)
            predicted = model.decide(probabilities)
            chosen = model.manifest.weights if len(arm.jobs) > 1 else first.facts["tuned"]
        labels, patients = rows.labels_of(Part.TEST), rows.patients[rows.parts == Part.TEST]
        ask = Predictions(labels, patients, probabilities[None], predicted[None]).ask
        scored = score_classifier(ask, self.prepared.inputs.classes, arm.study.seed)
        figures: dict[str, Any] = dict(scored["models"]["fused"])
        for time in ("seconds", "cpu_seconds"):
            figures[time] = sum(trained.facts[time] for trained in fusion.members.values())
        return ArmScore(arm, figures, chosen, patients, predicted == labels)

    def stability(self, arm: Arm) -> Iterator[dict[str, Any]]:
        """A record for each of the GA's seeds, under FLAME's fitness and under the paper's."""
        fusion = self._fusion(arm)
        fitted = fusion.fit()
        for fitness, guard in (("Brier score", True), ("macro-F1", False)):
            for seed, model in enumerate(fusion.search_again(fitted, guard=guard)):
                counts = self._confusion(model.decide(fusion.on_test_rows(model)))
                yield {
                    "model": arm.name,
                    "fitness": fitness,
                    "ga_seed": seed,
                    "macro_f1": float(label_metrics(counts)["macro_f1"]),
                    **{f"weight_{member}": w for member, w in model.manifest.weights.items()},
                }

    def _fusion(self, arm: Arm) -> ArmFusion:
        members = {member: self.load(job) for member, job in arm.jobs.items()}
        return ArmFusion(arm.study, self.prepared, members, self.rows.labels_of(Part.VALIDATION))

    def _confusion(self, predicted: NDArray[np.intp]) -> Floats:
        labels, n_classes = self.rows.labels_of(Part.TEST), len(self.rows.classes)
        return confusion(labels, predicted, n_classes).astype(np.float64)
