"""The finished model's figures on the sites' test rows."""

from typing import Any

from flame_common.evaluation_requests import Score
from flame_common.model import Model
from flame_common.scores import SCORE_BINS
from flame_common.study import Study
from flame_server.federation import Federation
from flame_server.metrics import summarise
from flame_server.privacy_plan import noise_in_total

_PRIVATE_SCORE_BINS = 32  # each bin carries noise


def evaluate(
    federation: Federation, model: Model, study: Study, noise: float
) -> dict[str, Any] | None:
    """None if no site has test rows."""
    schema = model.manifest.inputs
    # A lone member is the fused model, and scoring it twice would only add noise.
    members = tuple(model.members) if len(model.members) > 1 else ()
    n_bins = _PRIVATE_SCORE_BINS if noise else SCORE_BINS
    request = Score.carrying(model, members=members, n_bins=n_bins, noise=noise)
    totals = federation.sum(request)
    if (rows := round(totals["confusion"][-1].sum())) <= 0:
        return None
    deviation = noise_in_total(request, schema, federation.answered)
    scored = zip(totals["confusion"], totals["histograms"], strict=True)
    figures = [summarise(*sums, schema.classes, study.seed, deviation) for sums in scored]
    models = {**dict(zip(model.members, figures, strict=False)), "fused": figures[-1]}
    return {"rows": rows, "sites": federation.answered, "models": models}
