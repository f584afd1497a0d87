"""The finished model's figures on the sites' test rows."""

from typing import Any

from flame_common.evaluation_requests import Score
from flame_common.model import Model
from flame_common.scores import SCORE_BINS
from flame_common.study import Study
from flame_server.curves import class_curves
from flame_server.federation import Federation
from flame_server.metrics import mcnemar, summarise
from flame_server.privacy_plan import noise_in_total
from flame_server.subgroups import plan_groupings, summarise_groups

_PRIVATE_SCORE_BINS = 32  # each bin carries noise


def evaluate(
    federation: Federation, model: Model, study: Study, noise: float
) -> dict[str, Any] | None:
    """None if no site has test rows."""
    schema = model.manifest.inputs
    # A lone member is the fused model, and scoring it twice would only add noise.
    members = tuple(model.members) if len(model.members) > 1 else ()
    request = Score.carrying(
        model,
        members=members,
        n_bins=_PRIVATE_SCORE_BINS if noise else SCORE_BINS,
        noise=noise,
        paired=bool(members) and not noise,
        groupings=plan_groupings(study, schema),
        min_group=study.report.min_group,
    )
    totals = federation.sum(request)
    if (rows := round(totals["confusion"][-1].sum())) <= 0:
        return None
    deviation = noise_in_total(request, schema, federation.answered)
    scored = zip(totals["confusion"], totals["histograms"], strict=True)
    figures = [summarise(*sums, schema.classes, study.seed, deviation) for sums in scored]
    test = {
        "rows": rows,
        "sites": federation.answered,
        "models": {**dict(zip(model.members, figures, strict=False)), "fused": figures[-1]},
        "curves": class_curves(totals["histograms"][-1], schema.classes, deviation),
    }
    if request.paired:
        pairs = zip(members, totals["discordant"].astype(int).tolist(), strict=True)
        test["mcnemar"] = {
            member: {"only_fused": fused, "only_member": alone, "p": mcnemar(fused, alone)}
            for member, (fused, alone) in pairs
        }
    if request.groupings:
        test["subgroups"] = summarise_groups(request.groupings, totals["subgroups"])
    return test
