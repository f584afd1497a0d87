"""The limitations that follow from how this run was made, whatever its outcome."""

from collections.abc import Iterator

from flame_common.data.schema import Schema
from flame_server.output.pages import figure, listed, percent
from flame_server.output.report.methods import events_per_parameter
from flame_server.output.report.parts import Events
from flame_server.output.validation import Validation
from flame_server.storage.record import Json, RunRecord

FEW_EVENTS_PER_PARAMETER = 10
_MANY_GAPS, _MOST_NAMED = 0.2, 5


def limitations_of(
    run: RunRecord, schema: Schema | None, validation: Validation, events: Events
) -> Iterator[str]:
    metrics, test = run.metrics, run.metrics.get("test")
    yield from _of_validation(metrics, validation)
    if schema and (few := events_per_parameter(events, schema)) < FEW_EVENTS_PER_PARAMETER:
        yield (
            f"There are only {figure(few, 1)} {events.unit} per parameter. Penalties limit "
            "overfitting, but another sample could give quite different coefficients and "
            "individual predictions."
        )
    gappy = [f for f in schema.features if (f.gaps or 0) >= _MANY_GAPS] if schema else []
    if gappy := sorted(gappy, key=lambda feature: -(feature.gaps or 0)):
        names = [f"“{f.name}” (about {percent(f.gaps)})" for f in gappy[:_MOST_NAMED]]
        rest = [f"{len(gappy) - len(names):,} more"] if len(gappy) > len(names) else []
        yield (
            f"Many values are missing in {listed(names + rest)}. Imputation used no other "
            "predictor, and the model may do worse where values are missing for other reasons."
        )
    if test and not metrics["privacy"]["epsilon"]:
        if "patients" not in test:
            yield "Intervals treat rows as independent. If patients repeat, they are too narrow."
        if not test.get("subgroups"):
            yield "No subgroup was examined, so the model may do worse for some groups of patients."
    if (metrics.get("conversion") or {}).get("censored") and "outcome" not in metrics:
        yield (
            "Patients whose follow-up ended too early are left out. If they differ from the rest, "
            "so will the true rate of conversion."
        )
    yield "The model repeats the outcomes that the sites recorded, with any bias in them."


def _of_validation(metrics: Json, validation: Validation) -> Iterator[str]:
    if not metrics.get("test"):
        if not metrics.get("held_out"):
            yield "The model was not validated."
        return
    if validation.kind != "sites" and not metrics.get("held_out"):
        yield (
            "Validation was internal: the patients who were scored come from the sites that "
            "trained the model. At another hospital it may do worse."
        )
    if validation.is_crossed:
        yield (
            "The cross-validated figures are those of the folds’ models, each of which learnt from "
            "fewer patients than the final one. Their intervals do not cover how the model would "
            "vary if it were trained again."
        )
    else:
        yield "The test figures rest on one split, and another would give somewhat different ones."
