"""Asking a site whether joining paid."""

from flame_common.protocol.requests import ModelRequest
from flame_common.study import (
    AdditiveSettings,
    FusionSettings,
    LinearSettings,
    NetworkSettings,
    Settings,
    TreeSettings,
)


class TrainAlone(ModelRequest):
    """Train on your own rows, and test that beside this model. Answered with a `Comparison`."""

    discloses = "the site's own test figures, if its policy releases them"

    network: NetworkSettings
    trees: TreeSettings
    linear: LinearSettings
    additive: AdditiveSettings
    fusion: FusionSettings
    is_only_site: bool = False  # then the model is the site's own


class Headline(Settings):
    macro_f1: float
    accuracy: float
    roc_auc: float | None


class Comparison(Settings):
    """Empty, unless the site's policy releases its figures."""

    rows: int = 0
    alone: Headline | None = None
    federated: Headline | None = None
