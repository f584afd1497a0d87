"""The methods of this very run, as paragraphs for a manuscript. They hold for any outcome."""

from flame_common.data.schema import Schema
from flame_common.system.terminal import counted, some
from flame_server.output.pages import figure, listed, named, percent
from flame_server.output.report.equation import parameters_of
from flame_server.output.report.parts import Events, OutcomeMethods
from flame_server.output.report.protections import Protections
from flame_server.output.validation import Validation
from flame_server.storage.record import Json, RunRecord


def patients_by_part(metrics: Json) -> dict[str, list[int]]:
    """Runs without a `flow` have only rows, which under ε are patients."""
    found: dict[str, list[int]] = (metrics.get("flow") or {}).get("patients") or metrics["rows"]
    return found


def learnt_from(metrics: Json) -> list[int]:
    """The delivered model's patients, by the strata of `rows`."""
    parts = patients_by_part(metrics)
    thin = (metrics.get("scope") or {}).get("thin_classes", ())
    if not metrics.get("refitted") or "validation" not in parts:
        return list(parts["train"])
    pairs = enumerate(zip(parts["train"], parts["validation"], strict=True))
    return [train + (0 if at in thin else validation) for at, (train, validation) in pairs]


def events_per_parameter(events: Events, schema: Schema) -> float:
    return events.number / max(parameters_of(schema) * events.equations, 1)


def on_sample_size(events: Events, schema: Schema) -> str:
    each = f" in each of {events.equations} equations" if events.equations > 1 else ""
    return (
        f"The model learnt from {events.number:,} {events.of}. A regression on these predictors "
        f"has {counted(parameters_of(schema), 'parameter')}{each}, which gives "
        f"{figure(events_per_parameter(events, schema), 1)} {events.unit} per parameter."
    )


def methods_of(
    run: RunRecord,
    schema: Schema | None,
    validation: Validation,
    outcome: OutcomeMethods,
    protections: Protections,
) -> dict[str, str]:
    paragraphs = {
        "Data": [*_data(run), outcome.outcome],
        "Predictors": _predictors(run, schema),
        "Model": [*_model(run, outcome.regression), outcome.output],
        "Validation": [*_validation(run, validation), outcome.measures],
        "Privacy and software": _privacy(run, protections),
    }
    return {topic: " ".join(filter(None, said)) for topic, said in paragraphs.items()}


def _quoted(names: list[str]) -> str:
    quoted = [f"“{name}”" for name in names]
    return listed(quoted) if len(names) <= 8 else some(quoted, 5)


def _data(run: RunRecord) -> list[str]:
    metrics = run.metrics
    sites, size = counted(len(metrics["sites"]), "site"), sum(map(sum, metrics["rows"].values()))
    if metrics["privacy"]["epsilon"]:
        who = f"about {counted(size, 'training patient')}"
    elif metrics.get("flow"):
        patients = sum(map(sum, metrics["flow"]["patients"].values()))
        copies = "" if metrics.get("id") else "; identical rows count as one patient"
        who = counted(patients, "patient")
        who += f" ({size:,} rows{copies})" if size != patients else ""
    else:
        who = counted(size, "row")
    said = [f"We developed a prediction model by federated learning on {who} at {sites}."]
    if tables := run.setting("data"):
        is_dealt = len(tables) == 1 and not run.setting("site_column")
        how = ", by dealing one table’s patients to the sites" if is_dealt else ""
        said.append(f"The federation was simulated on one machine{how}.")
    if metrics["synthetic"]:
        said.append("The data were synthetic.")
    if rules := run.setting("include"):
        said.append(f"Patients were eligible if they met {_quoted(rules)}.")
    if unlabelled := (metrics.get("flow") or {}).get("unlabelled"):
        said.append(f"We excluded {counted(unlabelled, 'patient')} with no recorded outcome.")
    return said


def _predictors(run: RunRecord, schema: Schema | None) -> list[str]:
    metrics = run.metrics
    said = [f"The model had {counted(len(metrics['features']), 'predictor')}."]
    by_reason: dict[str, list[str]] = {}
    for name, why in metrics["left_out"].items():
        reason = {"id": "identifier", "ignored": "excluded by the study"}.get(why, why)
        by_reason.setdefault(reason, []).append(name)
    if by_reason:
        groups = [f"{_quoted(names)} ({why})" for why, names in by_reason.items()]
        rest = f"; and others, for {len(groups) - 6} more reasons" if len(groups) > 6 else ""
        said.append(f"Before training we left out {'; '.join(groups[:6])}{rest}.")
    if not schema:
        return said
    if schema.history:
        said.append("Each patient’s visits were summarised in one row, with their trends.")
    members = list(metrics["fusion"]["weights"])
    steps = ["winsorised at limits from the training data"] if _has_limits(schema) else []
    raw = [f"the {named(name).lower()}" for name in members if name in ("trees", "additive")]
    if len(raw) < len(members):
        steps.append("standardised" + (f" for all but {listed(raw)}" if raw else ""))
    if schema.numbers and steps:
        said.append(f"Numbers were {', and '.join(steps)}.")
    if len(schema.numbers) < len(schema.features):
        said.append("Categories were one-hot encoded.")
    return said + _missing_values(schema, members)


def _has_limits(schema: Schema) -> bool:
    return any(number.limits for number in schema.numbers)


def _missing_values(schema: Schema, members: list[str]) -> list[str]:
    imputed = "A missing value was replaced by the training median or the commonest level"
    if "trees" not in members or schema.preprocessing.impute_for_trees:
        said = [f"{imputed}."]
    elif len(members) == 1:
        said = ["The trees learnt which way to send a missing value."]
    else:
        said = [f"{imputed}, except in the trees, which learnt which way to send it."]
    if "additive" in members and not schema.preprocessing.impute_for_trees:
        said.append("The additive model had an indicator instead, where enough were missing.")
    if drawn := [feature.name for feature in schema.features if feature.is_drawn]:
        said.append(
            f"Missingness in {_quoted(drawn)} differed between sites, so there missing values were "
            "drawn from the predictor’s distribution, and predictions averaged over such draws."
        )
    return said


def _member(run: RunRecord, name: str, regression: str) -> str:
    summary, is_private = run.metrics.get(name) or {}, run.metrics["privacy"]["epsilon"]
    if name == "network":
        strategy = "DP-SGD" if is_private else named(run.setting("network.strategy"))
        return f"a neural network ({run.setting('network.model')}, trained by {strategy})"
    if name == "trees" and run.setting("trees.mode") == "central":
        rows = "the coordinator’s own table" if run.setting("trees.reference") else "pooled rows"
        return f"gradient-boosted trees (LightGBM, trained on {rows})"
    if name == "trees":
        mean = ", and averaged over the folds’ models" if summary.get("averaged") else ""
        return f"gradient-boosted trees (grown from the sites’ summed histograms{mean})"
    if name == "additive" and not is_private:
        return "a generalised additive model (penalised polynomials of each predictor’s rank)"
    if name == "linear":
        penalty = f" (L2 penalty {summary['penalty']:.3g})" if summary.get("penalty") else ""
        return f"a penalised {regression}{penalty}"
    words = named(name).lower()
    return f"{'an' if words[0] in 'aeiou' else 'a'} {words}"


def _model(run: RunRecord, regression: str) -> list[str]:
    metrics, weights = run.metrics, run.metrics["fusion"]["weights"]
    members = listed([_member(run, name, regression) for name in weights])
    said, chosen = [f"The model was {members}."], []
    if len(weights) > 1:
        shares = listed([percent(weight) for weight in weights.values()])
        said = [f"The model was a weighted mean of {members}, with weights of {shares}."]
    if metrics["privacy"]["epsilon"]:
        return said
    is_stopped = "network" in weights and run.setting("network.keep") != "last"
    if is_stopped or (metrics.get("trees") or {}).get("kept_round"):
        chosen.append("when to stop training")
    if "additive" in weights or ("linear" in weights and not run.setting("linear.penalty")):
        chosen.append("the penalty")
    if run.setting("fusion.calibrate"):
        chosen.append("each member’s calibration" if len(weights) > 1 else "the calibration")
    if metrics["fusion"].get("out_of_fold"):
        said.append("The final weights were chosen on the out-of-fold predictions.")
    elif len(weights) > 1:
        chosen.append("the weights")
    if chosen and (aside := sum(patients_by_part(metrics).get("validation", ()))):
        unit = "patient" if metrics.get("flow") else "row"
        said.append(
            f"A validation (tuning) set of {counted(aside, unit)} decided {listed(chosen)}."
        )
        if metrics.get("refitted"):
            said.append("The model was then refitted with them included.")
    return said


def _validation(run: RunRecord, validation: Validation) -> list[str]:
    metrics, said = run.metrics, []
    if validation.is_crossed:
        said.append(
            f"Performance was estimated by {validation.name}, with a patient’s rows kept in one "
            "fold. All training and tuning were repeated without each fold, whose predictions "
            "were then pooled. The choice of predictors and their scaling, which use no outcome, "
            "were shared by the folds. The final model learnt from all folds. The interval "
            "of any overall ROC-AUC or C-index was widened for the dependence between folds."
        )
    elif test := metrics.get("test"):
        about = "about " if metrics["privacy"]["epsilon"] else ""
        size = counted(
            test.get("patients", test["rows"]), "patient" if "patients" in test else "row"
        )
        column = run.setting("split.column")
        how = f"marked by the column “{column}”" if column else "drawn at random"
        said.append(
            f"Performance was estimated on a test set of {about}{size}, {how}, which took no part "
            "in training or tuning."
        )
    if held_out := metrics.get("held_out"):
        said.append(
            f"The final model was validated externally on {counted(held_out['rows'], 'row')} at "
            f"{counted(held_out['sites'], 'site')} that took no part in training."
        )
    elif not said and run.setting("split.held_out"):
        said.append("The final model was to be scored at held-out sites; no figures are given.")
    return said or ["The model’s performance was not estimated."]


def _privacy(run: RunRecord, protections: Protections) -> list[str]:
    metrics, privacy = run.metrics, run.metrics["privacy"]
    is_simulated = bool(run.setting("data"))
    if metrics["pooled_rows"]:
        said = ["Training rows were pooled at the coordinator."]
    elif protections.is_masked and len(metrics["sites"]) > 1:
        said = ["Sites sent sums under secure aggregation, and no patient’s row."]
    else:
        said = ["The coordinator saw each site’s own sums, but no patient’s row."]
    if epsilon := privacy["epsilon"]:
        said.append(
            f"Noise was added for differential privacy with ε = {epsilon:g} and "
            f"δ = {privacy['delta']:g} for each patient."
        )
    elif protections.noise_on == "every total":
        answers = "" if "outcome" in metrics else " and of right and wrong answers"
        said.append(
            f"Sums other than counts of patients{answers} carried noise, with "
            f"a standard deviation of up to {privacy['cell_noise']:g} of what one patient can add. "
            "This is not differential privacy."
        )
    else:
        where = "Only the trees’ histograms" if protections.noise_on == "trees" else "No sum"
        said.append(f"{where} carried protective noise.")
    if is_simulated and (not epsilon or privacy.get("seeded_noise", True)):
        said.append("As this was a simulation, masks and noise followed the seed and hid nothing.")
    if rounds := protections.incomplete_rounds:
        said.append(f"A site was absent from {rounds:,} of {counted(len(run.rounds), 'round')}.")
    begun = f" (begun by {metrics['begun_by']})" if metrics.get("begun_by") else ""
    return [
        *said,
        f"We used FLAME {metrics['flame_version']}{begun}, with seed {run.setting('seed')}.",
    ]
