"""What a comparison ranks by, reports and tests, for each kind of outcome."""

from dataclasses import dataclass

from flame_server.output.pages import named

_NAMES = {"c_index": "C-index", "r2": "R²", "rmse": "RMSE", "mae": "MAE"}


@dataclass(frozen=True)
class Measures:
    metrics: tuple[str, ...]  # models are ranked by the first, of which more is better
    brief: tuple[str, ...]  # those that the terminal shows beside it
    in_words: str  # the first, within a sentence
    test: str
    tested: str  # what a small p shows to differ

    @property
    def main(self) -> str:
        return self.metrics[0]


def title_of(metric: str) -> str:
    return _NAMES.get(metric) or named(metric)


MEASURES = {
    "classes": Measures(
        (
            *("macro_f1", "accuracy", "balanced_accuracy", "weighted_f1"),
            *("precision", "recall", "kappa", "mcc", "roc_auc"),
        ),
        ("accuracy", "roc_auc"),
        "macro-F1",
        "McNemar's exact test",
        "errors",
    ),
    "survival": Measures(
        ("c_index", "roc_auc", "brier", "observed_expected", "calibration_slope"),
        ("roc_auc", "brier"),
        "C-index",
        "a paired test of the C-index",
        "C-indices",
    ),
    "continuous": Measures(
        ("r2", "rmse", "mae", "calibration_slope", "coverage"),
        ("rmse", "mae"),
        "R²",
        "a paired test of R²",
        "squared errors",
    ),
}
