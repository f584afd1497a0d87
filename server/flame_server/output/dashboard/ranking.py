"""Several runs side by side: the settings in which they differ, and which scored best."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from flame_server.output.readings import headline_auc, is_swamped
from flame_server.output.validation import HELD_OUT, validation_of
from flame_server.storage.record import Json, RunRecord

# The setting that switches each member off, and the value that does so.
_SWITCHES = {"network": ("model", "none"), "trees": ("mode", "none"), "linear": ("enabled", False)}
_NOT_LISTED = ("name", "target", "format_version", "compare")


class FinalScore(NamedTuple):
    """The finished model's macro-F1 and its ROC-AUC; or its C-index, or R²."""

    value: float
    interval: Sequence[float] | None
    rows: int
    part: str  # cross-validated, test or held-out
    auc: Json | None  # the report's `HeadlineAuc`
    name: str = "macro-F1"


def final_scores(run: RunRecord) -> list[FinalScore]:
    scores, is_private = [], bool(run.setting("privacy.epsilon"))
    for key, validation in (("test", validation_of(run.metrics)), ("held_out", HELD_OUT)):
        figures = run.metrics.get(key)
        if figures and "kind" in figures:
            scores += _of_outcome(figures, validation.adjective)
        elif figures and (fused := figures["models"]["fused"]).get("macro_f1") is not None:
            interval = fused.get("intervals", {}).get("macro_f1")
            auc = None if is_private and is_swamped(figures) else headline_auc(figures)
            part = validation.adjective
            scores.append(FinalScore(fused["macro_f1"], interval, figures["rows"], part, auc))
    return scores


def _of_outcome(figures: Json, part: str) -> list[FinalScore]:
    fused, rows = figures["models"]["fused"], figures["rows"]
    if c_index := figures.get("headline_auc"):
        name = "C-index within a hospital" if c_index["within_hospitals"] else "C-index"
        return [FinalScore(c_index["value"], c_index["interval"], rows, part, None, name)]
    if fused.get("r2") is not None:
        return [FinalScore(fused["r2"], fused["intervals"]["r2"], rows, part, None, "R²")]
    return []


def best_runs(runs: Sequence[RunRecord]) -> set[str]:
    """The highest scorers, among two or more runs that ask the same question of the same tables."""
    rivals: dict[str, dict[str, float]] = {}
    for run in runs:
        if scores := final_scores(run):
            tables = run.setting("data") or run.metrics["sites"]
            question = [
                *map(run.setting, ("target", "outcome.time", "conversion.years")),
                scores[0].name,
            ]
            key = json.dumps([question, tables, sorted(run.metrics["classes"]), scores[0].part])
            rivals.setdefault(key, {})[run.name] = scores[0].value
    return {
        name
        for group in rivals.values()
        for name, value in group.items()
        if min(group.values()) < value == max(group.values())
    }


def differing_settings(runs: Sequence[RunRecord]) -> dict[str, dict[str, str]]:
    """By run. A key that a run's release lacked, or of a member that is off, is no difference."""
    settings = {run.name: dict(_settings_in_use(run.study)) for run in runs}
    values: dict[str, set[str]] = {}
    for own in settings.values():
        for key, value in own.items():
            values.setdefault(key, set()).add(value)
    return {
        name: {key: value for key, value in own.items() if len(values[key]) > 1}
        for name, own in settings.items()
    }


def _settings_in_use(section: Json, prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in section.items():
        if not prefix and key in _NOT_LISTED:
            continue
        if prefix or not isinstance(value, dict):  # a deeper mapping is one setting's value
            yield f"{prefix}{key}", _as_typed(value)
            continue
        switch, off = _SWITCHES.get(key, ("", ""))
        is_off = value.get(switch) == off
        yield from _settings_in_use({switch: off} if is_off else value, f"{key}.")


def _as_typed(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
