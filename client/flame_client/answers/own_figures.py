"""Models' figures on one site's test rows, with a paired bootstrap over its patients."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from flame_client.answers.evaluation import predictions_on
from flame_client.site.rows import Rows
from flame_common.computations.alone import Headline
from flame_common.model import Model
from flame_common.numerics.counts import count_patients
from flame_common.numerics.metrics import Floats, auc, class_metrics

Interval = tuple[float, float]
Indices = NDArray[np.intp]
_BATCHES, _RESAMPLES_A_BATCH = 40, 25
# A percentile interval is too narrow when a class has only a few patients to draw from.
FEWEST_PATIENTS = 10


class Scored:
    """One model's predictions. Its figures can be worked out under any weights of the patients."""

    def __init__(self, labels: Indices, patients: Indices, fused: Floats, decided: Indices) -> None:
        self._labels, self._fused, self._decided = labels, fused, decided
        self._patients = np.unique(patients, return_inverse=True)[1]
        self.n_patients = int(self._patients.max()) + 1
        self._ranks = {
            label: np.unique(fused[:, label], return_inverse=True)[1] for label in np.unique(labels)
        }

    @classmethod
    def of(cls, model: Model, rows: Rows) -> "Scored":
        found = predictions_on(rows, model)
        return cls(rows.labels, rows.patients, found.probabilities[-1], found.predicted[-1])

    def headline(self) -> Headline:
        found = self._figures(np.ones((1, self.n_patients)))
        return Headline.model_validate(
            {name: None if np.isnan(value) else value for name, (value,) in found.items()}
        )

    def confusion(self) -> Floats:
        return np.asarray(self._confusions(np.ones((1, self.n_patients)))[0])

    def resampled(self) -> dict[str, Floats]:
        """Every model on these rows gets the same resamples, so differences are paired.

        Empty unless two classes have enough patients.
        """
        sizes = [count_patients(self._patients[self._labels == label]) for label in self._ranks]
        if sum(size >= FEWEST_PATIENTS for size in sizes) < 2:
            return {}
        batches = [self._figures(weights) for weights in _resamples(self.n_patients)]
        return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}

    def _count(self, weights: Floats, cells: Indices, n_cells: int) -> Floats:
        """For each row of the patients' weights, the weighted number of rows in each cell."""
        by_patient = sparse.csr_array(
            (np.ones(len(cells)), (self._patients, cells)), shape=(self.n_patients, n_cells)
        )
        return np.asarray(weights @ by_patient)

    def _confusions(self, weights: Floats) -> Floats:
        n = self._fused.shape[1]
        return self._count(weights, self._labels * n + self._decided, n * n).reshape(-1, n, n)

    def _figures(self, weights: Floats) -> dict[str, Floats]:
        """Over the site's own classes: one slip into a class it lacks must not halve its F1."""
        confusions = self._confusions(weights)
        support = confusions.sum(axis=-1)
        n_classes = (support > 0).sum(axis=-1)
        aucs = np.zeros(len(weights))
        for label, ranks in self._ranks.items():
            counts = self._count(weights, 2 * ranks + (self._labels == label), 2 * ranks.max() + 2)
            aucs += auc(counts[:, 0::2], counts[:, 1::2])  # 0 for a class that was not drawn
        return {
            "roc_auc": np.where(n_classes > 1, aucs / n_classes, np.nan),
            "macro_f1": class_metrics(confusions)["f1"].sum(axis=-1) / n_classes,
            "accuracy": np.trace(confusions, axis1=-2, axis2=-1) / support.sum(axis=-1),
        }


def _resamples(n_patients: int) -> Iterator[Floats]:
    rng, chances = np.random.default_rng(0), np.full(n_patients, 1 / n_patients)
    for _ in range(_BATCHES):
        yield rng.multinomial(n_patients, chances, _RESAMPLES_A_BATCH).astype(np.float64)


def _interval(draws: Floats) -> Interval:
    low, high = np.nanpercentile(draws, [2.5, 97.5]).tolist()
    return low, high


def intervals(scored: Scored) -> dict[str, Interval]:
    return {name: _interval(draws) for name, draws in scored.resampled().items()}


def gain_intervals(first: Scored, second: Scored) -> dict[str, Interval]:
    """95% intervals of each figure of `first` less that of `second`, on the same rows."""
    others = second.resampled()
    return {name: _interval(draws - others[name]) for name, draws in first.resampled().items()}
