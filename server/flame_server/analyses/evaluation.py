"""The finished model's figures on the sites' test rows."""

from flame_common.model import Model
from flame_common.scoring import Protection, score_model
from flame_common.scoring.figures import Figures
from flame_common.study import Study
from flame_server.analyses.subgroups import add_subgroups
from flame_server.federation.federation import Federation


def evaluate(federation: Federation, model: Model, study: Study, noise: float) -> Figures | None:
    """None if no site has test rows. `noise` is what each site adds under ε."""
    protection = Protection.of(federation.setup, noise, lambda: federation.answered)
    if figures := score_model(federation.sum, model, study.seed, protection):
        add_subgroups(figures, federation, model, study)
    return figures
