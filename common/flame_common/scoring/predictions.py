"""Models' predictions for labelled rows, and the sums over them that scoring asks for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flame_common.computations.calibration import CalibrationStep, RiskMoments
from flame_common.computations.evaluation import Placements, PrivateScore, Score, ScoreHistograms
from flame_common.model import Model
from flame_common.numerics.counts import count_patients
from flame_common.numerics.metrics import Floats
from flame_common.numerics.scores import confusion, score_positions
from flame_common.protocol.requests import Answer, SumRequest
from flame_common.scoring.auc import placements
from flame_common.scoring.logistic import log_odds, newton_sums
from flame_common.scoring.rows import ScoredRows


@dataclass(frozen=True)
class Predictions(ScoredRows):
    labels: NDArray[np.intp]
    patients: NDArray[np.intp]
    probabilities: Floats  # [model, row, class], with the fused model last
    predicted: NDArray[np.intp]  # [model, row]
    rows_a_patient: float = np.inf

    @classmethod
    def of(
        cls,
        model: Model,
        members: Sequence[str],
        as_trained: Mapping[str, Floats],
        labels: NDArray[np.intp],
        patients: NDArray[np.intp],
        rows_a_patient: float = np.inf,
    ) -> "Predictions":
        """Each of `members` as it was trained, and the fused model as it predicts."""
        fused = model.fuse({name: model.calibrated(name, p) for name, p in as_trained.items()})
        alone = [as_trained[name] for name in members]
        predicted = np.array([*(p.argmax(axis=1) for p in alone), model.decide(fused)])
        return cls(labels, patients, np.array([*alone, fused]), predicted, rows_a_patient)

    def answer(self, request: SumRequest) -> Answer:
        overall: Answer = {}
        match request:
            case Score():
                return self._score(request)
            case PrivateScore():
                return self._private_score(request)
            case Placements():
                by_class = [self._placements(request, index) for index in request.ranked]
            case ScoreHistograms():
                by_class = [self._histograms(request, index) for index in request.ranked]
            case RiskMoments():
                overall = self._errors()
                by_class = [self._moments(index) for index in request.ranked]
            case CalibrationStep():
                by_class = [self._calibration_step(request, index) for index in request.ranked]
            case _:
                raise TypeError(f"{type(request).__name__} is no request of scoring.")
        return dict(overall) | {
            f"{name} {index}": sums
            for index, answer in zip(request.ranked, by_class, strict=True)
            for name, sums in answer.items()
        }

    def confusion_among(self, is_counted: NDArray[np.bool_]) -> Floats:
        """The fused model's, with weighted rows."""
        counts = np.zeros((self.probabilities.shape[2],) * 2)
        np.add.at(counts, (self.labels, self.predicted[-1]), self.weights * is_counted)
        return counts

    def _score(self, request: Score) -> Answer:
        labels, n_classes = self.labels, self.probabilities.shape[2]
        confusions = np.array([confusion(labels, each, n_classes) for each in self.predicted])
        right = self.predicted == labels
        alone, fused = right[:-1], right[-1]
        patients = [
            [count_patients(self.patients[side]) for side in (labels != index, labels == index)]
            for index in range(n_classes)
        ]
        return {
            "confusion": confusions,
            "discordant": np.stack([fused & ~alone, alone & ~fused], axis=1).sum(axis=2),
            "patients": np.array(patients),
            "all_patients": count_patients(self.patients),
        }

    def _private_score(self, request: PrivateScore) -> Answer:
        edges, n_classes = request.arrays["edges"], self.probabilities.shape[2]
        counts = np.zeros((*edges.shape[:2], 2, edges.shape[2] + 1))
        for model, at in np.ndindex(*edges.shape[:2]):
            index = 1 if n_classes == 2 else at
            bins = np.searchsorted(edges[model, at], self.probabilities[model, :, index])
            np.add.at(counts[model, at], ((self.labels == index).astype(np.intp), bins), 1)
        if n_classes == 2:
            return {"histograms": counts}
        confusions = [confusion(self.labels, each, n_classes) for each in self.predicted]
        return {"histograms": counts, "confusion": np.array(confusions)}

    def _sides(self, index: int) -> Floats:
        """Each row's weight among the other rows [0] and among the class's own [1]."""
        return np.asarray(np.array([self.labels != index, self.labels == index]) * self.weights)

    def _histograms(self, request: ScoreHistograms, index: int) -> Answer:
        sides, positions = self._sides(index), score_positions(self.probabilities[:, :, index])
        histograms = []
        for scores, edges in zip(positions, request.edges(index), strict=True):
            bins = np.searchsorted(edges[1:-1], scores, side="right")
            histograms.append([np.bincount(bins, side, len(edges) - 1) for side in sides])
        return {"histograms": np.array(histograms), "totals": sides.sum(axis=1)}

    def _placements(self, request: Placements, index: int) -> Answer:
        sides, positions = self._sides(index), score_positions(self.probabilities[:, :, index])
        by_model = zip(positions, request.edges(index), request.distributions(index), strict=True)
        values = np.array([placements(*arrays) for arrays in by_model])
        risks, edges = np.clip(self.probabilities[-1, :, index], 0, 1), request.groups(index)
        groups, n_groups = np.searchsorted(edges[1:-1], risks, side="right"), len(edges) - 1
        offsets = risks - (edges[groups] + edges[groups + 1]) / 2
        return {
            "totals": sides.sum(axis=1),
            "sums": (sides * values).sum(axis=2),
            "squares": (sides * values**2).sum(axis=2),
            "groups": np.array([np.bincount(groups, side, n_groups) for side in sides]),
            "offsets": np.bincount(groups, self.weights * offsets, n_groups),
        }

    def _errors(self) -> Answer:
        outcomes = np.eye(self.probabilities.shape[2])[self.labels]
        errors = np.minimum(np.square(self.probabilities - outcomes).sum(axis=2) / 2, 1)
        sums = np.column_stack([errors @ self.weights, errors**2 @ self.weights])
        return {"rows": self.weights.sum(), "errors": sums}

    def _moments(self, index: int) -> Answer:
        sides, risks = self._sides(index), np.clip(self.probabilities[:, :, index], 0, 1)
        scores = log_odds(risks)
        return {
            "totals": sides.sum(axis=1),
            "risks": risks @ sides.T,
            "squared risks": risks**2 @ self.weights,
            "log odds": scores @ sides.T,
            "squared log odds": scores**2 @ self.weights,
        }

    def _calibration_step(self, request: CalibrationStep, index: int) -> Answer:
        scores, outcomes = log_odds(self.probabilities[:, :, index]), (self.labels == index) * 1.0
        low, high = np.hsplit(request.windows(index), 2)
        intercepts, slopes = np.hsplit(request.lines(index), 2)
        inputs = np.clip(2 * (scores - low) / (high - low) - 1, -1, 1)
        fits = {
            "line": newton_sums(intercepts + slopes * inputs, inputs, 2, outcomes, self.weights),
            "shift": newton_sums(request.shifts(index) + scores, inputs, 1, outcomes, self.weights),
        }
        return {f"{fit} {name}": sums for fit, own in fits.items() for name, sums in own.items()}
