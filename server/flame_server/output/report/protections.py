"""Which protections a run had, so that its model card claims no other."""

import math
from dataclasses import dataclass
from typing import Literal

from flame_common.protocol.shared_noise import most_colluders
from flame_common.study import Privacy
from flame_server.storage.record import RunRecord

_EXACT_TOTALS_RELEASE = "0.1.0"  # it added noise to the trees' cells at most


@dataclass(frozen=True)
class Promise:
    """What the run's ε means."""

    factor: float  # by which one patient can change the chance of any result
    even_guess: float  # the most that someone who starts at one half can come to believe
    colluders: int | None  # the most that shared noise withstands; None if each site added its own
    is_seeded: bool


@dataclass(frozen=True)
class Protections:
    is_masked: bool
    noise_on: Literal["every total", "trees", "nothing"]
    is_noise_lowered: bool
    is_of_earlier_release: bool  # in whole or in part
    absent_sites: list[str]  # those known by name to have missed a request
    incomplete_rounds: int
    promise: Promise | None  # under ε


def protections_of(run: RunRecord) -> Protections:
    metrics, privacy = run.metrics, run.metrics["privacy"]
    is_earlier = _EXACT_TOTALS_RELEASE in (metrics.get("begun_by"), metrics["flame_version"])
    noise_on: Literal["every total", "trees", "nothing"] = "nothing"
    if privacy["epsilon"] or (privacy.get("cell_noise") and not is_earlier):
        noise_on = "every total"
    elif privacy.get("cell_noise") and run.setting("trees.mode") == "federated":
        noise_on = "trees"

    # A site that was refused at the start is in no sum. One that was away for a resume is in
    # fewer than the others, though no request found it missing.
    sites = set(metrics["sites"])
    missing = [sites & each.get("missing", {}).keys() for each in run.rounds]
    is_short = [0 < each["sites"] < len(sites) for each in run.rounds]
    return Protections(
        is_masked=privacy["secure_aggregation"],
        noise_on=noise_on,
        is_noise_lowered=privacy.get("cell_noise", 0) < Privacy().cell_noise,
        is_of_earlier_release=is_earlier,
        absent_sites=sorted(set().union(*missing)),
        incomplete_rounds=sum(map(any, zip(missing, is_short, strict=True))),
        promise=_promise(run) if privacy["epsilon"] else None,
    )


def _promise(run: RunRecord) -> Promise:
    metrics, privacy = run.metrics, run.metrics["privacy"]
    factor, colluders = math.exp(privacy["epsilon"]), None
    if privacy.get("noise") == "shared":
        fewest = min(each["sites"] for each in run.rounds if each["sites"])
        colluders = most_colluders(metrics["scope"]["min_sites"], fewest)
    # Until the setting existed, every simulation's noise was seeded.
    is_seeded = bool(run.setting("data")) and privacy.get("seeded_noise", True)
    return Promise(factor, factor / (1 + factor), colluders, is_seeded)
