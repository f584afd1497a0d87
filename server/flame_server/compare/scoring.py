"""Each arm's figures on one seed's test rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flame_common.data.outcomes import Classes
from flame_common.data.splits import Part
from flame_common.errors import FlameError
from flame_common.numerics.metrics import Floats, label_metrics
from flame_common.numerics.scores import confusion
from flame_common.scoring import score_classifier
from flame_common.scoring.outcomes import score_predictions
from flame_common.scoring.predictions import Predictions
from flame_server.compare.folder import JobResult
from flame_server.compare.fusing import ArmFusion
from flame_server.compare.influence import INFLUENCED, Influenced
from flame_server.compare.jobs import Job
from flame_server.compare.measures import MEASURES
from flame_server.compare.plan import Arm
from flame_server.compare.rows import LabelledRows
from flame_server.preprocessing import Prepared


@dataclass(frozen=True)
class ArmScore:
    arm: Arm
    figures: dict[str, Any]  # as in a run's metrics.json, and the time
    chosen: dict[str, Any]  # what tuning, stopping or the GA chose
    patients: NDArray[np.intp]  # of each test row
    paired: NDArray[np.bool_] | Influenced  # what the test needs: for classes, which rows are right


@dataclass
class Scorer:
    rows: LabelledRows
    prepared: Prepared
    load: Callable[[Job], JobResult]

    def score(self, arm: Arm) -> ArmScore:
        fusion, model = self._fusion(arm), None
        first = next(iter(fusion.members.values()))
        predictions, chosen = first.probabilities["test"], first.facts["tuned"]
        if arm.family != "classical":
            model = fusion.fit(even=arm.even)
            predictions = fusion.on_test_rows(model)
            chosen = model.manifest.weights if len(arm.jobs) > 1 else chosen
        outcome, observed = self.prepared.inputs.outcome, self.rows.observed_in(Part.TEST)
        patients = self.rows.patients[self.rows.parts == Part.TEST]
        figures: dict[str, Any]
        paired: NDArray[np.bool_] | Influenced
        if isinstance(outcome, Classes):
            decided = model.decide(predictions) if model else predictions.argmax(axis=1)
            ask = Predictions(observed.labels, patients, predictions[None], decided[None]).ask
            figures = {**score_classifier(ask, outcome.names, arm.study.seed)["models"]["fused"]}
            paired = decided == observed.labels
        else:
            interval = model.interval(predictions) if model and model.manifest.margin else None
            scored = score_predictions(outcome, observed, patients, predictions, interval)
            figures = scored["models"]["fused"] | {"horizon": scored.get("horizon")}
            paired = INFLUENCED[outcome.kind](predictions[:, -1], observed)
        if figures[(measures := MEASURES[outcome.kind]).main] is None:
            raise FlameError(
                f"The test rows of seed {arm.study.seed} are too few or too alike to give the "
                f"{measures.in_words}. Raise split.test."
            )
        for time in ("seconds", "cpu_seconds"):
            figures[time] = sum(trained.facts[time] for trained in fusion.members.values())
        return ArmScore(arm, figures, chosen, patients, paired)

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
        return ArmFusion(arm.study, self.prepared, members, self.rows.observed_in(Part.VALIDATION))

    def _confusion(self, predicted: NDArray[np.intp]) -> Floats:
        labels, n_classes = self.rows.observed_in(Part.TEST).labels, len(self.rows.classes)
        return confusion(labels, predicted, n_classes).astype(np.float64)
