"""A model of classes in a paper's terms: its methods, its events and its equation."""

import numpy as np

from flame_server.output.pages import listed, percent
from flame_server.output.report.classes.finding import question
from flame_server.output.report.equation import Equation, StoredModel, equation_of
from flame_server.output.report.methods import learnt_from
from flame_server.output.report.parts import Events, OutcomeMethods
from flame_server.storage.record import Json, RunRecord

_AIMS = {"macro_f1": "macro-F1", "balanced_accuracy": "balanced accuracy", "accuracy": "accuracy"}


def class_events(metrics: Json) -> Events:
    """The smallest class that is learnt, even where the event is the commoner of two."""
    rare = (metrics.get("scope") or {}).get("rare_classes", ())
    sizes = {at: size for at, size in enumerate(learnt_from(metrics)) if at not in rare}
    smallest = min(sizes, key=sizes.__getitem__)
    unit = "patients" if metrics.get("flow") or metrics["privacy"]["epsilon"] else "rows"
    which = "rarer" if len(sizes) == 2 else "rarest"
    of = f"{unit} of the {which} class, “{metrics['classes'][smallest]}”"
    return Events(sizes[smallest], of, max(len(sizes) - 1, 1))


def class_equation(metrics: Json, event: str | None, model: StoredModel | None) -> Equation | None:
    """Log odds against one class. The member's calibration is linear in them, and is included."""
    if not model or not model.linear:
        return None
    schema, weights, intercepts = (
        model.manifest.inputs,
        model.linear.weights,
        model.linear.intercepts,
    )
    if calibration := model.manifest.calibrations.get("linear"):
        weights = calibration.slope * weights.astype(float)
        intercepts = calibration.slope * intercepts + np.array(calibration.offsets)
    classes = schema.classes
    if event in classes:
        base = 1 - classes.index(event)
        link = f"The risk of “{event}” is 1 / (1 + exp(−score))."
    else:
        base = int(np.argmax(metrics["rows"]["train"]))
        link = (
            f"Each class has a score, and that of “{classes[base]}” is 0. A class’s probability is "
            "exp(its score) over the sum of exp(score) for all classes."
        )
    others = [at for at in range(len(classes)) if at != base]
    return equation_of(
        schema,
        weights[:, others] - weights[:, [base]],
        intercepts[others] - intercepts[base],
        ["Coefficient"] if event else [f"For {classes[at]}" for at in others],
        link,
    )


def class_methods(run: RunRecord, metrics: Json, event: str | None) -> OutcomeMethods:
    classes = [f"“{name}”" for name in metrics["classes"]]
    if event:
        other = next(name for name in classes if name != f"“{event}”")
        outcome = (
            f"The outcome was {question(metrics)}, with “{event}” as the event against {other}."
        )
    else:
        names = f": {listed(classes)}" if len(classes) <= 8 else ""
        outcome = f"The outcome was {question(metrics)}, in {len(classes)} classes{names}."
    if (censored := (metrics.get("conversion") or {}).get("censored")) and censored > 0:
        outcome += f" Patients whose follow-up was too short ({censored:,}) were excluded."
    if rare := [classes[at] for at in (metrics.get("scope") or {}).get("rare_classes", ())]:
        outcome += f" Too few patients were {listed(rare)} for the model to learn from them."
    test, is_private = metrics["test"], bool(metrics["privacy"]["epsilon"])
    measures = _measures(test, event, is_private=is_private) if test else ""
    return OutcomeMethods(
        outcome=outcome,
        regression="logistic regression" if event else "multinomial logistic regression",
        output=f"{_imbalance(run)} {_decision(run, event)}",
        measures=" ".join(filter(None, [measures, _odds(metrics)])),
    )


def _imbalance(run: RunRecord) -> str:
    weighted = [
        f"the {member}"
        for member in run.metrics["fusion"]["weights"]
        if run.setting(f"{member}.class_weights") not in (None, "none")
    ]
    if not weighted:
        return "Classes were neither resampled nor reweighted in training."
    return f"Classes were reweighted for imbalance in training {listed(weighted)}."


def _decision(run: RunRecord, event: str | None) -> str:
    decision = run.metrics["fusion"].get("decision") or {}
    weights = decision.get("weights", {})
    gives = f"The model gives {'the risk of the event' if event else 'each class’s probability'}"
    if len(set(weights.values())) < 2:
        return f"{gives}, and answers with the likeliest class."
    aim = "the least cost" if run.setting("fusion.costs") else _AIMS.get(decision["objective"], "")
    aim += " and a required recall" if run.setting("fusion.recall") else ""
    if not event:
        return f"{gives}, and answers with the largest after weights that were tuned for {aim}."
    threshold = 1 - weights[event] / sum(weights.values())
    own = " (each fold’s model tuned its own)" if run.metrics.get("fold_rows") else ""
    return f"{gives}, and flags risks above {percent(threshold)}, a cut-off tuned for {aim}{own}."


def _measures(test: Json, event: str | None, *, is_private: bool) -> str:
    fused, said = test["models"]["fused"], ["the answers by their confusion matrix"]
    if any("decision" in curve for curve in test.get("curves", {}).values()):
        said.insert(0, "clinical utility by net benefit (decision curves)")
    if fused.get("observed_expected"):
        said.insert(0, "calibration by its curve, slope and intercept and observed over expected")
    if fused["roc_auc"] is not None:
        mean = "" if event else ", averaged over the classes"
        said.insert(0, f"discrimination by the area under the ROC curve (ROC-AUC{mean})")
    text = f"We assessed {'; '.join(said[:-1])}{'; and ' if said[1:] else ''}{said[-1]}."
    if "patients" in test and not is_private:
        text += " The 95% intervals count patients, not rows; those of ROC-AUC follow DeLong."
    if any(each["mean"] for each in test.get("hospitals", {}).get("figures", {}).values()):
        text += (
            " The model has no term for the site. Figures within a hospital are weighted means of "
            "the sites’ own; given enough sites, random effects estimated their spread."
        )
    if groups := test.get("subgroups"):
        text += f" We examined subgroups by {listed([f'“{column}”' for column in groups])}."
    return text


def _odds(metrics: Json) -> str:
    if not (inference := metrics.get("inference")) or inference["withheld"]:
        return ""
    site = ", adjusted for site" if inference.get("by_site") else ""
    return f"Odds ratios, with Wald intervals, came from a separate unpenalised regression{site}."
