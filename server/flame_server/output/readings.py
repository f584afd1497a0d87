"""Calibration, net benefit and hospitals' figures in plain words, for the report and terminal."""

from copy import deepcopy
from itertools import groupby

from flame_common.scoring.hospitals import ranking_key
from flame_server.output.pages import figure, listed, named, percent
from flame_server.storage.record import Json

_WIDEST_AUC_INTERVAL = 0.4


def headline_auc(scored: Json) -> Json | None:
    """The `HeadlineAuc` that every page quotes. Earlier releases stored only the pooled one."""
    fused = scored["models"]["fused"]
    if not (interval := fused.get("intervals", {}).get("roc_auc")):
        return None
    pooled = {"value": fused["roc_auc"], "interval": interval, "within_hospitals": False}
    return scored.get("headline_auc") or pooled


def is_swamped(scored: Json) -> bool:
    """Whether, under ε, the noise leaves an AUC that says nothing."""
    interval = scored["models"]["fused"].get("intervals", {}).get("roc_auc")
    return bool(interval and interval[1] - interval[0] > _WIDEST_AUC_INTERVAL)


def legible(scored: Json) -> Json:
    """Less any AUCs and curves that the noise of ε swamps, which a reader would take as real."""
    if not is_swamped(scored):
        return scored
    scored = deepcopy(scored) | {"curves": {}, "is_swamped": True}
    for model in scored["models"].values():
        for figures in (model, model["intervals"], *model["per_class"].values()):
            figures["roc_auc"] = None
    return scored


def on_calibration(scored: Json) -> str:
    fused = scored["models"]["fused"]
    if not (ratio := fused.get("observed_expected")):
        return ""
    (low, high), expected = fused["intervals"]["observed_expected"], fused["mean_risk"]
    risks = expected, min(ratio * expected, 1)
    # In whole percent, a rare outcome's risks could be a third too low and read the same.
    mean, observed = (
        f"{risk:.1%}" if 0.005 <= min(risks) < 0.1 else percent(risk) for risk in risks
    )
    text = f"The mean risk of “{scored['risk_class']}” is {mean}, against {observed} observed"
    if low > 1 or high < 1:
        text += f", so its risks are too {'low' if low > 1 else 'high'}"
    text += "."
    if (slope := fused["calibration_slope"]) is not None:
        low, high = fused["intervals"]["calibration_slope"]
        text += f" The calibration slope is {figure(slope, 2)} ({_between([low, high])})"
        if high < 1:
            return f"{text}, so its risks are too extreme."
        return f"{text}, so its risks are too moderate." if low > 1 else f"{text}, and 1 is ideal."
    return text


def on_net_benefit(scored: Json) -> str:
    """Names the longest run of thresholds at which the model beats both other policies."""
    if not (curve := scored.get("curves", {}).get(scored.get("risk_class"), {}).get("decision")):
        return ""
    is_better = [
        low > 0 and benefit > treat_all + 1e-4
        for low, benefit, treat_all in zip(
            curve["low"], curve["net_benefit"], curve["treat_all"], strict=True
        )
    ]
    by_run = groupby(zip(is_better, curve["thresholds"], strict=True), lambda pair: pair[0])
    runs = [[threshold for _, threshold in run] for wins, run in by_run if wins]
    if len(longest := max(runs, key=len, default=[])) < 3:
        return (
            f"Over no range of thresholds does acting on its risk of “{scored['risk_class']}” "
            "clearly beat treating all or none."
            + (" It does at isolated ones, which may be chance." if runs else "")
        )
    return (
        f"In these rows, acting on its risk of “{scored['risk_class']}” beats treating all or none "
        f"at thresholds from {percent(longest[0])} to {percent(longest[-1])}."
    )


def pools_unseen(scored: Json) -> bool:
    """Whether the AUC pools real hospitals, with none within a hospital to check it against."""
    if not (hospitals := scored.get("hospitals")) or hospitals["are_dealt"]:
        return False
    return not hospitals["figures"].get(ranking_key(scored), {}).get("mean")


def on_hospitals(scored: Json) -> str:
    key, measure = ranking_key(scored), named(ranking_key(scored))
    hospitals, pooled = scored.get("hospitals"), scored["models"]["fused"][key]
    if not hospitals or hospitals["are_dealt"] or pooled is None:
        return ""
    across, pooled = hospitals["figures"], figure(pooled, 2)
    if pools_unseen(scored):
        why = hospitals["withheld"] or across[key]["withheld"]
        return (
            f"The {measure} of {pooled} pools the hospitals, which flatters it if their rates "
            f"differ. That within a hospital is not given. {why}"
        )
    auc = across[key]
    text = f"{measure} is {figure(auc['mean']['value'], 2)} within a hospital, and {pooled} pooled."
    if auc["sites"] < scored["sites"]:
        text += f" The first covers the {auc['sites']} of {scored['sites']} with enough patients."
    if scored["headline_auc"]["within_hospitals"]:
        text += " Pooling also credits the model for telling the hospitals apart."
    released = hospitals["released"].values()
    ranges = [
        f"{title} runs from {_between([min(values), max(values)])}"
        for name, title in ((key, measure), ("observed_expected", "observed over expected"))
        for values in [[own[name]["value"] for own in released if name in own]]
        if len(values) > 1
    ]
    if ranges:
        text += f" At the hospitals that released theirs, {listed(ranges)}."
    if auc["spread"]:
        text += f" At a new hospital, expect a {measure} of {_between(auc['spread']['prediction'])}"
        text += f"; {auc['sites']} hospitals cannot tell more." if auc["sites"] < 5 else "."
    if (spread := across["observed_expected"]["spread"]) and spread["i_squared"] >= 0.5:
        text += " Its calibration differs between hospitals, so check it at each before use."
    return text


def _between(interval: list[float]) -> str:
    return " to ".join(figure(end, 2) for end in interval)
