"""A run's figures of classes, as the report shows them."""

from collections import Counter
from copy import deepcopy
from math import hypot

from flame_common.scoring.uncertainty import wilson_interval
from flame_server.output.readings import legible
from flame_server.output.report.classes.finding import patient_interval
from flame_server.storage.record import Json, RunRecord

_MOST_ODDS = 10
_FEWEST_ROWS = 5  # of a class in a subgroup, where the study sets no report.min_group


def as_shown(run: RunRecord, scored: Json | None) -> Json | None:
    scored = _completed(scored, run.setting("report.min_group") or _FEWEST_ROWS)
    return legible(scored) if scored and run.metrics["privacy"]["epsilon"] else scored


def omissions(test: Json | None) -> dict[str, str]:
    return {"Curves": _why_no_curves(test)} if test and not test.get("curves") else {}


def _why_no_curves(test: Json) -> str:
    if test.get("is_swamped"):
        return "They are lost in the protective noise."
    if test["withheld_classes"]:
        return "They would rest on too few patients."
    return "This run stored none."


def _completed(scored: Json | None, fewest_rows: int) -> Json | None:
    """With the keys that runs of earlier releases lack, and a lone member only as it is used."""
    if not scored:
        return None
    defaults: Json = {"cell_noise": 0, "withheld_classes": [], "withheld_groups": {}}
    scored = defaults | deepcopy(scored)
    if len(scored["models"]) == 2:
        scored |= {"models": {"fused": scored["models"]["fused"]}, "mcnemar": None}
    for groups in scored.get("subgroups", {}).values():
        for group in filter(None, groups.values()):
            interval = wilson_interval(group["accuracy"] * group["rows"], group["rows"])
            group.setdefault("accuracy_interval", interval)
            group["found"] = [
                _found(scored, row[index], sum(row), fewest_rows)
                for index, row in enumerate(group["confusion"])
            ]
    return scored


def _found(
    scored: Json, right: int, rows: int, fewest_rows: int
) -> tuple[float | None, tuple[float, float] | None]:
    """The share of a class that is found in a subgroup, and its interval, for two classes."""
    noise = scored["cell_noise"]
    if rows < fewest_rows + 6 * noise:
        return None, None
    share = right / rows
    return share, patient_interval(scored, right, rows, noise * hypot(share, 1 - share) / rows)


def standings(by_site: Json, key: str) -> Counter[str]:
    """How many sites' figure is higher, the same or lower when federated, as it is printed."""
    found: Counter[str] = Counter()
    for own in by_site.values():
        if own["alone"][key] is None or own["federated"][key] is None:
            continue
        alone, federated = (round(own[kind][key], 2) for kind in ("alone", "federated"))
        found["same" if federated == alone else "higher" if federated > alone else "lower"] += 1
    return found


def strongest_odds(ratios: list[Json]) -> list[Json]:
    """Halving the odds is as strong as doubling them."""

    def strength(ratio: Json) -> float:
        odds = ratio["per_deviation"] or ratio["per_unit"] or 1
        return float(max(odds, 1 / odds))

    return sorted(ratios, key=strength, reverse=True)[:_MOST_ODDS]
