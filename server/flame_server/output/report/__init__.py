"""RUN/report.html: one file with no script, which needs nothing else to be read or printed.

It is ordered as a paper. All that depends on the kind of outcome comes in one `OutcomeParts`.
"""

from pathlib import Path

from flame_common.errors import FlameError
from flame_common.system.files import write_atomically
from flame_common.system.terminal import log
from flame_server.output.charts import effects, results, training
from flame_server.output.charts.flow import flow_chart
from flame_server.output.pages import compile_templates, render
from flame_server.output.report import notices
from flame_server.output.report.checklist import CHECKLIST
from flame_server.output.report.classes import class_parts
from flame_server.output.report.equation import stored_model
from flame_server.output.report.exports import write_exports
from flame_server.output.report.limitations import limitations_of
from flame_server.output.report.methods import methods_of, on_sample_size
from flame_server.output.report.outcomes import outcome_parts
from flame_server.output.report.protections import protections_of
from flame_server.output.table1 import excerpt_of
from flame_server.output.validation import HELD_OUT, validation_of
from flame_server.storage.record import RunRecord


def prepare_report() -> None:
    """Do ahead of time what needs no results."""
    compile_templates("report")


def write_report(path: Path) -> None:
    run = RunRecord(path)
    if not run.files.metrics.is_file():
        raise FlameError(f"{path} has no metrics.json. Give the folder of a finished run.")
    page = report_of(run.refresh())
    write_atomically(run.files.report, page.encode(errors="replace"))
    write_exports(run.files.exports, page)
    log.info("The report is %s", run.files.report)


def report_of(run: RunRecord, model_from: Path | None = None) -> str:
    """`model_from` is the run that holds the model, if this one does not."""
    for file, content in ((run.files.study, run.study), (run.files.rounds, run.rounds)):
        if not content:
            raise FlameError(
                f"{file} is missing or empty, and the report needs it to say how the model was "
                "made. Copy the whole run folder again."
            )
    metrics, validation = run.metrics, validation_of(run.metrics)
    if validation == HELD_OUT:  # those rows are then the only test
        metrics = metrics | {"test": metrics["held_out"], "held_out": None}
    model = stored_model(model_from or run.files.path)
    schema, protections = model.manifest.inputs if model else None, protections_of(run)
    if "outcome" in metrics:
        outcome = outcome_parts(metrics, validation, model)
    else:
        outcome = class_parts(run, metrics, validation, model)
    metrics, importance = outcome.metrics, metrics.get("importance")
    return render(
        "report.html",
        run=run,
        metrics=metrics,
        test=metrics["test"],
        validation=validation,
        outcome=outcome,
        question=outcome.question,
        alerts=notices.alerts(run),
        warnings=notices.warnings(run),
        methods=methods_of(run, schema, validation, outcome.methods, protections),
        flow=flow_chart(run),
        table1=excerpt_of(metrics),
        sample_size=on_sample_size(outcome.events, schema) if schema else "",
        limitations=[
            *outcome.limitations,
            *limitations_of(run, schema, validation, outcome.events),
        ],
        omissions=notices.omissions(run, metrics) | outcome.omissions,
        protections=protections,
        checklist=CHECKLIST,
        charts={
            "convergence": training.convergence([run]),
            "fusion": training.fusion_search(metrics["fusion"]),
            "effects": effects.ratios(metrics.get("inference") or {}),
            "importance": results.importance(importance) if importance else None,
            **outcome.charts,
        },
        **outcome.values,
    )
