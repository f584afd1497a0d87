"""The synthetic rows of the speed benchmarks."""

import numpy as np
from numpy.typing import NDArray

N_SITES = 5
N_TRAIN_ROWS = 280
N_VALIDATION_ROWS = 70
N_FEATURES = 370
N_CLASSES = 5


def site_rows(site: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Features [350, 370] and labels [350] of site 0 to 4. The first 280 rows are for training."""
    class_centres = np.random.default_rng(0).normal(0, 0.2, (N_CLASSES, N_FEATURES))
    rng = np.random.default_rng(1 + site)
    labels = rng.integers(N_CLASSES, size=N_TRAIN_ROWS + N_VALIDATION_ROWS)
    return rng.normal(class_centres[labels]).astype(np.float32), labels


def unseen_rows() -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    features, labels = zip(*map(site_rows, range(1000, 1020)), strict=True)
    return np.concatenate(features), np.concatenate(labels)
