"""How the finished model's AUC and calibration differ between hospitals."""

import math
from collections.abc import Mapping
from typing import Any

from flame_common.computations.hospitals import HospitalTerms, Name, OwnFigures, Released
from flame_common.errors import QuorumError
from flame_common.model import Model
from flame_common.protocol.sums import Totals
from flame_common.scoring.figures import Hospitals
from flame_common.scoring.hospitals import across_hospitals, ranking_key, released_figures
from flame_common.study import Study
from flame_common.system.terminal import log
from flame_server.federation.federation import Federation

_DEALT = (
    "This simulation dealt one table's patients to its sites at random, so they are no real "
    "hospitals. Dealing by class would also make their calibration differ by construction."
)


def compare_hospitals(
    figures: Mapping[str, Any], federation: Federation, model: Model, study: Study
) -> Hospitals:
    """`figures` are those over all the sites' rows."""
    fused, key, schema = figures["models"]["fused"], ranking_key(figures), model.manifest.inputs
    if study.is_dealt:
        return _withheld(_DEALT, are_dealt=True)
    if study.privacy.epsilon:
        return _withheld("Differential privacy does not cover a hospital's own figures.")
    if fused[key] is None or not figures["horizon" if schema.scored else "risk_class"]:
        few = "Too few patients had the event" if schema.scored else "A class has too few patients"
        return _withheld(f"{few} over all hospitals.")
    if schema.scored:
        about = {
            "risk_class": 1,
            "horizon": schema.outcome.names.index(f"risk_{figures['horizon']}"),
        }
    else:
        about = {"risk_class": schema.classes.index(figures["risk_class"])}

    def ask(**fields: Any) -> Totals:
        return federation.sum(
            HospitalTerms.carrying(model, **about, **fields, sites=figures["sites"])
        )

    pooled: dict[Name, float] = {
        "roc_auc": fused[key],
        "observed_expected": math.log(fused["observed_expected"] or 1),
        "calibration_slope": fused["calibration_slope"] or 1,
    }
    try:
        across, any_release = across_hospitals(ask, pooled, federation.setup.scope.min_sites)
    except QuorumError as error:  # the overall figures stand without them
        log.warning("The hospitals were not compared. %s", error)
        return _withheld("A site left before the hospitals were compared.")
    answers = federation.offer(OwnFigures.carrying(model, **about), Released) if any_release else {}
    released = {name: released_figures(own) for name, own in answers.items() if own.estimates}

    def renamed(found: Mapping[str, Any]) -> dict[str, Any]:
        return {key if name == "roc_auc" else name: each for name, each in found.items()}

    released = {site: renamed(released[site]) for site in sorted(released)}
    return {"figures": renamed(across), "released": released, "withheld": None, "are_dealt": False}


def _withheld(why: str, *, are_dealt: bool = False) -> Hospitals:
    return {"figures": {}, "released": {}, "withheld": why, "are_dealt": are_dealt}
