"""Gathering what a finished run's metrics.json holds."""

from collections.abc import Iterator, Mapping
from typing import Any, cast

from flame_common import __version__
from flame_common.members.base import Task
from flame_common.members.linear.predictor import Linear
from flame_common.members.registry import MEMBERS
from flame_common.model import Model
from flame_common.tables import value_key
from flame_server.analyses.odds_ratios import odds_ratios
from flame_server.run.checkpoint import Checkpoint
from flame_server.storage.metrics import Metrics


def gather_metrics(task: Task, checkpoint: Checkpoint, model: Model, *, pooled: bool) -> Metrics:
    study, prepared, fitting = task.study, checkpoint.prepared, checkpoint.fitting
    assert fitting.fusion
    members: dict[str, Any] = dict.fromkeys(MEMBERS)
    members |= {name: dict(own.summary) for name, own in fitting.members.items() if own.file}
    if "linear" in model.members and not task.schema.scored:
        linear = Linear.parse(model.members["linear"], task.schema)
        untrained = task.setup.scope.rare_classes
        members["linear"]["odds_ratios"] = odds_ratios(linear, task.schema, untrained)
    metrics = {
        "flame_version": __version__,
        "synthetic": study.synthetic,
        "pooled_rows": pooled,
        "privacy": study.privacy.model_dump(),
        "target": study.target,
        "classes": task.schema.classes,
        "features": task.schema.feature_names,
        **prepared.model_dump(exclude={"inputs", "min_sites"}),
        **members,
        "fusion": {"weights": model.manifest.weights, **fitting.fusion.record},
        "refitted": task.refits,
        "test": None,
        "importance": None,
        **checkpoint.results,
    }
    if task.schema.scored:
        metrics["outcome"] = task.schema.scored.model_dump()
    elif test := checkpoint.results.get("test"):
        metrics["warnings"] = (*prepared.warnings, *_missed_recalls(task, test))
    return cast(Metrics, metrics)


def _missed_recalls(task: Task, test: Mapping[str, Any]) -> Iterator[str]:
    """A scored model's threshold rests on its few validation rows, and so can miss."""
    wanted = {value_key(name): recall for name, recall in task.study.fusion.recall.items()}
    for name, figures in test["models"]["fused"].get("per_class", {}).items():
        found, asked = figures.get("recall"), wanted.get(value_key(name), 0)
        if found is not None and found < asked:
            text = f"fusion.recall asks for {asked:.0%} of '{name}', and {found:.1%} were found."
            if task.fold_rows and not task.setup.scope.fold_sites:
                text += (
                    " That is at each fold's own threshold. The delivered model's is set on all"
                    " patients, so its sensitivity and specificity can differ from those shown."
                )
            yield text
