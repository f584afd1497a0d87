"""What a reader must know before the figures, and why a part of the report is not there."""

from collections import Counter, defaultdict

from flame_common.tables import value_key
from flame_server.output.pages import listed, named
from flame_server.output.validation import validation_of
from flame_server.storage.record import Json, RunRecord

_UNNAMED = "A site that the log does not name"


def alerts(run: RunRecord) -> list[str]:
    """What can make the figures wrong: a give-away feature, and sites that were absent."""
    metrics = run.metrics
    found = [
        f"{warning} Until then, the figures here may be far too good."
        for warning in metrics.get("giveaways", ())
    ]
    held_out = run.setting("split.held_out") or []
    took_part = {value_key(site) for site in (*metrics["sites"], *held_out)}
    if never := [site for site in run.status.get("sites", ()) if value_key(site) not in took_part]:
        found.append(f"{listed(sorted(never))} took no part in the study.")
    found += _absences(run)
    test, sites = metrics["test"], len(metrics["sites"])
    if test and test["sites"] < sites:
        kind = validation_of(metrics).adjective
        found.append(f"The {kind} figures cover only {test['sites']} of the {sites} sites.")
    if held_out and not metrics.get("held_out"):
        found.append(f"This report has no figures from the held-out sites: {listed(held_out)}.")
    elif held_out and (scored := metrics["held_out"]["sites"]) < len(held_out):
        found.append(f"The held-out figures cover only {scored} of the {len(held_out)} sites.")
    return found


def _absences(run: RunRecord) -> list[str]:
    """A round names only the sites that it lost. They are away for as long as the count says so."""
    sites = set(run.metrics["sites"])
    missed: dict[str, Counter[str]] = defaultdict(Counter)
    away: set[str] = set()
    for each in run.rounds:
        lost = sites & each.get("missing", {}).keys()
        short = len(sites) - each["sites"] if each["sites"] else 0
        if each["sites"]:
            away = away | lost if len(away | lost) <= short else lost
        absent = away if each["sites"] else lost
        for site in [*absent, *([_UNNAMED] if short > len(absent) else [])]:
            missed[site][each["phase"]] += 1

    def phase(name: str, rounds: int) -> str:
        held = len(run.by_phase[name])
        return named(name).lower() + (f" ({rounds} of {held} rounds)" if rounds < held else "")

    return [
        f"{site} was absent from: {', '.join(phase(*pair) for pair in phases.items())}."
        for site, phases in sorted(missed.items())
    ]


def warnings(run: RunRecord) -> list[str]:
    metrics = run.metrics
    found = [
        warning for warning in metrics["warnings"] if warning not in metrics.get("giveaways", ())
    ]
    if any((metrics.get(key) or {}).get("lost_subgroups") for key in ("test", "held_out")):
        found.append("There are no figures by subgroup, as too few sites were left for them.")
    if metrics["pooled_rows"]:
        found.append(
            "The coordinator trained on rows pooled from the sites, as only a simulation can."
        )
    return found


def omissions(run: RunRecord, metrics: Json) -> dict[str, str]:
    """Why each part that is missing is missing. `metrics` are as the report shows them."""
    test, is_private = metrics["test"], bool(metrics["privacy"]["epsilon"])
    found = {}
    if not test:
        found["Performance"] = "No rows were scored, so there are no curves or subgroups either."
    if test and not test.get("subgroups"):
        found["Subgroups"] = _why_no_subgroups(run, test, is_private)
    if not metrics.get("sites_alone"):
        found["Training alone against federated"] = _why_no_sites(run, is_private)
    if is_private:
        found["Influence of each column"] = "Differential privacy does not cover it."
    elif not metrics.get("importance"):
        found["Influence of each column"] = (
            "The study has importance_rows=0."
            if run.setting("importance_rows") == 0
            else "This run did not measure it."
        )
    return found


def _why_no_subgroups(run: RunRecord, test: Json, is_private: bool) -> str:
    if is_private:
        return "Differential privacy does not cover them."
    if test.get("lost_subgroups"):
        return "Too few sites were left for them."
    if run.setting("report.subgroups") is None:
        return "No feature was recognised as sex, ethnicity or age. Name some in report.subgroups."
    return "The study’s report.subgroups names no column."


def _why_no_sites(run: RunRecord, is_private: bool) -> str:
    if run.setting("sites_alone") is False:
        return "The study has sites_alone=false."
    if run.setting("split.folds") == "sites":
        return "With split.folds=sites, a site has no rows of its own to both train and test on."
    if not run.metrics["test"]:
        return "No training site’s rows were scored."
    if is_private:
        return "Differential privacy does not cover them."
    if run.metrics.get("sites_alone") == {}:
        return "No site released them. A site’s policy must have release_metrics: true."
    return "These results hold none. Only the admin’s report can, if a site’s policy releases them."
