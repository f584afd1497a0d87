"""A survival model in a paper's terms."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from flame_common.data.outcomes import Survival
from flame_server.output.charts import hospitals, risks
from flame_server.output.charts.drawing import Chart
from flame_server.output.charts.outcomes import incidence
from flame_server.output.outcome_readings import event_name, interval_text, risk_name
from flame_server.output.pages import exact, figure, listed
from flame_server.output.report.classes import finding
from flame_server.output.report.equation import Equation, StoredModel, equation_of
from flame_server.output.report.methods import learnt_from
from flame_server.output.report.parts import Events, OutcomeMethods, Tile
from flame_server.storage.record import Json

_FEW_EVENTS = 100


def question(metrics: Json) -> str:
    return (
        finding.question(metrics)
        if metrics.get("conversion")
        else f"the time to “{event_name(metrics)}”"
    )


def _horizons(metrics: Json) -> str:
    times = listed([f"{horizon:g}" for horizon in metrics["outcome"]["horizons"]])
    if metrics.get("conversion"):
        return f"year {times}"
    return f"{times}, in the unit of “{metrics['outcome']['time']}”"


def headline(test: Json, metrics: Json, asked: str, basis: str) -> tuple[str, list[Tile]]:
    fused, tiles = test["models"]["fused"], []
    text = f"A model of {asked} was scored {basis}."
    if c_index := test.get("headline_auc"):
        where = " within a hospital" if c_index["within_hospitals"] else ""
        value, interval = figure(c_index["value"], 2), interval_text(c_index["interval"])
        text = f"The model of {asked} has a C-index of {value}{where} (95% CI {interval}), {basis}."
        if c_index["interval"][0] <= 0.5:
            text += " That is not clearly better than chance."
        tiles.append(Tile(f"C-index{where}", value, f"95% CI {interval}"))
    if horizon := test["horizon"]:
        at = f"year {horizon}" if metrics.get("conversion") else horizon
        titles = {
            "roc_auc": "AUC",
            "observed_expected": "O/E",
            "calibration_slope": "Slope",
        }
        tiles += [
            Tile(
                f"{title} at {at}",
                figure(fused[key], 2),
                f"95% CI {interval_text(fused['intervals'][key])}",
            )
            for key, title in titles.items()
            if fused[key] is not None
        ]
    return text, tiles


def charts(scored: Json | None, metrics: Json) -> Json:
    if not scored or scored["withheld"]:
        return {}
    time = "Years" if metrics.get("conversion") else f"Time ({metrics['outcome']['time']})"
    groups = dict(scored["incidence"])
    overall = incidence("Cumulative incidence", {"all": groups.pop("all")}, time)
    by_group = incidence("Incidence by predicted risk", groups, time)
    by_name = {risk_name(metrics, at): own for at, own in scored["curves"].items()}
    calibration = _dated(
        [risks.calibration({name: own["calibration"]}) for name, own in by_name.items()], scored
    )
    decisions = _dated(
        [risks.decision_curve(name, own["decision"]) for name, own in by_name.items()], scored
    )
    return {
        "leading": [by_group or overall, *calibration[-1:], *decisions[-1:]],
        "incidence": [each for each in (overall, by_group) if each],
        "calibration": calibration,
        "decisions": decisions,
        "hospitals": hospitals.forests(scored["hospitals"]) if "hospitals" in scored else [],
    }


def _dated(by_horizon: Sequence[Chart | None], scored: Json) -> list[Chart]:
    pairs = zip(scored["curves"], by_horizon, strict=True)
    return [replace(chart, title=f"{chart.title} at {at}") for at, chart in pairs if chart]


def methods(metrics: Json) -> OutcomeMethods:
    competes, test = bool(metrics["outcome"]["competing"]), metrics["test"]
    outcome = f"The outcome was {question(metrics)}. "
    outcome += "Patients without the event were censored at their last contact."
    if competes:
        named = "" if metrics.get("conversion") else f" ({listed(metrics['outcome']['competing'])})"
        outcome += f" A competing event{named} was modelled by its own hazard."
    measures, estimator = "", "Aalen-Johansen" if competes else "Kaplan-Meier"
    if test and not test["withheld"]:
        measures = (
            "We assessed discrimination by Harrell’s C-index of the last horizon’s risk"
            f"{', with Wolbers’ adaptation to competing events,' if competes else ''} and by the "
            "time-dependent AUC; calibration by observed over expected, a slope and a curve, "
            f"against the {estimator} estimate over wide intervals; "
            "and clinical utility by net benefit. The AUC, Brier score, slope and net benefit were "
            "weighted by the inverse probability of not being censored. The 95% intervals count "
            "patients, not rows."
        )
        if any(each["mean"] for each in test.get("hospitals", {}).get("figures", {}).values()):
            measures += " Figures within a hospital are weighted means of the sites’ own."
    if (metrics.get("inference") or {}).get("hazard_ratios"):
        measures += " Hazard ratios come from a separate, unpenalised Cox regression."
    return OutcomeMethods(
        outcome=outcome,
        regression="proportional-odds survival regression",
        output="Scores were calibrated as proportional hazards with a piecewise constant baseline. "
        f"The model gives the {'cumulative incidence' if competes else 'risk'} of the event by "
        f"{_horizons(metrics)}.",
        measures=measures.strip(),
    )


def events(metrics: Json) -> Events:
    unit = "patients" if metrics.get("flow") else "rows"
    return Events(learnt_from(metrics)[1], f"{unit} with the event")


def equation(model: StoredModel) -> Equation:
    schema, outcome = model.manifest.inputs, model.manifest.inputs.outcome
    assert isinstance(outcome, Survival)
    assert model.linear
    calibration = model.manifest.calibrations.get("linear") or outcome.uncalibrated
    baseline = np.exp(calibration.offsets).reshape(outcome.n_scores, -1) * outcome.hazards
    if outcome.competing:
        intervals = "; ".join(
            f"{exact(event)} and {exact(other)} up to {end:g}"
            for end, event, other in zip(outcome.ends, *baseline, strict=True)
        )
        headings, link = (
            ["For the event", "For the competing event"],
            (
                "Each cause’s hazard is exp(its score) times its baseline, which is constant "
                "within an interval. The risk is their cumulative incidence. Over whole "
                f"intervals, the baselines of the event and the competing one are {intervals}."
            ),
        )
    else:
        cumulative = outcome.elapsed(np.array(outcome.horizons)) @ baseline[0]
        values = [
            f"{exact(h)} at {at:g}" for h, at in zip(cumulative, outcome.horizons, strict=True)
        ]
        headings, link = (
            ["Coefficient"],
            f"The risk is 1 − exp(−H × exp(score)), where H is {listed(values)}.",
        )
    weights, intercepts = (
        calibration.slope * np.asarray(each, float)
        for each in (model.linear.weights, model.linear.intercepts)
    )
    return equation_of(schema, weights, intercepts, headings, link)


def limitations(metrics: Json) -> Iterator[str]:
    if (test := metrics["test"]) and not test["withheld"]:
        if test["events"] < _FEW_EVENTS:
            yield (
                f"Only {test['events']} of the scored patients had the event. With under "
                f"{_FEW_EVENTS}, discrimination and calibration are imprecise."
            )
        yield (
            "The figures assume that censoring is unrelated to risk. If sicker patients were lost "
            "sooner, the observed risks are too low."
        )
    yield "Each member assumes that a predictor’s effect on the hazard does not change over time."
