"""The patient-flow diagram, from the rows that were read to the parts of the split."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from unicodedata import east_asian_width

from markupsafe import Markup

from flame_common.system.terminal import counted, printable, some
from flame_server.output.charts.drawing import Chart
from flame_server.output.charts.style import BLUE, GREY, INK
from flame_server.output.validation import validation_of
from flame_server.storage.record import Json, RunRecord

_WIDTH, _BOX, _LINE, _PADDING, _GAP = 560, 265, 16, 8, 18  # in the SVG's own units
_LONGEST_LINE, _MOST_CLASSES = 160, 8
_NOT_ANALYSED = {
    "already_converted": "Converted already",
    "other_stage": "At another stage",
    "no_follow_up": "No follow-up after the landmark",
}
_PARTS = {"train": "Training", "validation": "Validation", "test": "Test"}


class Box(NamedTuple):
    lines: Sequence[str]  # the first is its title
    is_aside: bool = False  # these patients leave the flow
    is_joined: bool = True


def flow_chart(run: RunRecord) -> Chart | None:
    """None under ε, and for a run of a release that did not count patients."""
    if not run.metrics.get("flow"):
        return None
    return Chart("Patient flow", _drawn(list(boxes_of(run))))


def boxes_of(run: RunRecord) -> Iterator[Box]:
    metrics, flow = run.metrics, run.metrics["flow"]
    by_class = [sum(counts) for counts in zip(*flow["patients"].values(), strict=True)]
    conversion, steps = metrics.get("conversion") or {}, metrics["exclusions"]
    lost = {"No outcome recorded": flow["unlabelled"]}
    lost |= {why: conversion.get(key, 0) for key, why in _NOT_ANALYSED.items()}
    eligible, sites = sum(by_class) + sum(lost.values()), counted(len(metrics["sites"]), "site")

    if flow["rows"] is None:
        yield Box([f"Read at {sites}", "Not counted, as the rules exclude so few"])
    else:
        read = eligible + sum(step["excluded"] for step in steps)
        rows = counted(flow["rows"], "visit" if run.setting("visits.time") else "row")
        yield Box([f"Read at {sites}", f"{counted(read, 'patient')}, in {rows}"])
    for step in steps:
        rules = " and ".join(f"“{rule}”" for rule in step["rules"])
        yield Box([f"Excluded: {step['text']}", f"Not meeting {rules}"], is_aside=True)
    if reasons := [f"{why}: {patients:,}" for why, patients in lost.items() if patients]:
        if steps:
            yield Box(["Eligible", counted(eligible, "patient")])
        yield Box([f"Excluded: {counted(sum(lost.values()), 'patient')}", *reasons], is_aside=True)
    yield Box([f"Analysed: {counted(sum(by_class), 'patient')}", *_by_outcome(metrics, by_class)])
    yield _split(run, flow["patients"])
    if names := run.setting("split.held_out"):
        patients = (metrics.get("held_out") or {}).get("patients")
        title = f"Held out: {counted(patients, 'further patient')}" if patients else "Held out"
        yield Box([title, f"Only scored, at {some(names)}"], is_aside=True, is_joined=False)


def _by_outcome(metrics: Json, patients: list[int]) -> list[str]:
    if len(patients) < 2:
        return []
    lines = [f"{name}: {n:,}" for name, n in zip(metrics["classes"], patients, strict=True)]
    if len(lines) <= _MOST_CLASSES:
        return lines
    rest = patients[_MOST_CLASSES - 1 :]
    return [*lines[: _MOST_CLASSES - 1], f"{len(rest)} other classes: {sum(rest):,}"]


def _split(run: RunRecord, patients: dict[str, list[int]]) -> Box:
    parts = {name: n for part, name in _PARTS.items() if (n := sum(patients[part]))}
    if (validation := validation_of(run.metrics)).is_crossed:
        return Box([validation.name.capitalize(), validation.promise])
    return Box(["Split", *(f"{name}: {n:,}" for name, n in parts.items())])


def _wrapped(line: str) -> list[str]:
    text = printable(line).replace("\n", " ")
    if len(text) > _LONGEST_LINE:  # its end holds the count
        text = f"{text[: _LONGEST_LINE - 20]}…{text[-19:]}"
    is_wide = any(east_asian_width(letter) in "WF" for letter in text)
    letter = 12 if is_wide else 8.5 if text.isupper() else 6.9
    return textwrap.wrap(text, int((_BOX - 2 * _PADDING) / letter))


def _drawn(boxes: Sequence[Box]) -> Markup:
    """The flow runs down the left, and those who leave it are on the right."""
    shapes, top, last_top, last_bottom, middle = [], 1, 1, None, _BOX // 2
    for box in boxes:
        texts = [(text, at == 0) for at, line in enumerate(box.lines) for text in _wrapped(line)]
        height, left = len(texts) * _LINE + 2 * _PADDING, _WIDTH - _BOX - 1 if box.is_aside else 1
        own_top = top if box.is_joined else last_top
        if not box.is_aside:
            if last_bottom:
                shapes.append(_arrow(f"M{middle} {last_bottom}V{top}m-4 -7l4 7l4 -7"))
            last_top, last_bottom = top, top + height
        elif box.is_joined:
            shapes.append(_arrow(f"M{middle} {top + height // 2}H{left}m-7 -4l7 4l-7 4"))
        shapes.append(
            Markup(
                '<rect x="{}" y="{}" width="{}" height="{}" rx="4" fill="white" stroke="{}"/>'
            ).format(left, own_top, _BOX, height, GREY if box.is_aside else BLUE)
        )
        shapes += [
            Markup('<text x="{}" y="{}" font-weight="{}">{}</text>').format(
                left + _PADDING, own_top + _PADDING + 12 + at * _LINE, 600 if bold else 400, text
            )
            for at, (text, bold) in enumerate(texts)
        ]
        top = max(top, own_top + height + _GAP)
    svg = Markup('<svg viewBox="0 0 {} {}" font-size="12" fill="{}">{}</svg>')
    return svg.format(_WIDTH, top - _GAP + 1, INK, Markup().join(shapes))


def _arrow(path: str) -> Markup:
    return Markup('<path d="{}" fill="none" stroke="{}"/>').format(path, INK)
