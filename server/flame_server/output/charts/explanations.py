"""Waterfall and beeswarm plots of an explanation, as SVG files."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from numpy.typing import NDArray

from flame_common.explanation import Explanation
from flame_common.system.files import write_atomically
from flame_common.system.terminal import log, printable
from flame_server.output.charts.style import BLUE, INK, ORANGE, styled

MOST_WATERFALLS = 50
_COLUMNS, _MOST_DOTS, _LONGEST_LABEL = 12, 2000, 64
_DOWN, _UP, _GREY = BLUE, ORANGE, "#b4bcc6"
_LOW_TO_HIGH = LinearSegmentedColormap.from_list("", [_DOWN, "#9a6fa0", _UP]).with_extremes(
    bad=_GREY
)


def write_plots(
    explanation: Explanation,
    folder: str | Path,
    names: Sequence[str] | None = None,
    *,
    synthetic: bool = False,
) -> None:
    """Draw a beeswarm for each class, and a waterfall for each of the first 50 patients.

    Files are numbered, so that two labels or `names` never share one.
    """
    folder, n_patients = Path(folder), len(explanation.values)
    note = "\nThe model was trained on synthetic data." if synthetic else ""
    for index, label in enumerate(explanation.classes):
        with _plot(folder / _file_name(f"beeswarm-{index + 1}-{label}")) as axes:
            _beeswarm(axes, explanation, index, note)
    for row in range(min(n_patients, MOST_WATERFALLS)):
        name = names[row] if names else ""
        with _plot(folder / _file_name(f"waterfall-{row + 1:02}-{name}")) as axes:
            _waterfall(axes, explanation, row, name or f"Row {row + 1}", note)
    log.info("Wrote the plots to %s", folder)
    if n_patients > MOST_WATERFALLS:
        log.info(
            "Waterfalls are of the first %d patients. For others, give a file of just those.",
            MOST_WATERFALLS,
        )


def _file_name(text: str) -> str:
    return re.sub(r"\W+", "-", text)[:50].rstrip("-") + ".svg"


def _label(text: str) -> str:
    text, half = printable(text).replace("\n", " "), _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[:half]}…{text[1 - half :]}"


@contextmanager
def _plot(path: Path) -> Iterator[Axes]:
    with styled({"axes.titlelocation": "left"}):
        figure, data = Figure((7, 5)), io.BytesIO()
        yield figure.add_subplot()
        figure.savefig(data, format="svg", bbox_inches="tight", metadata={"Date": None})
    write_atomically(path, data.getvalue())


def _label_rows(axes: Axes, labels: Sequence[str]) -> None:
    axes.set_yticks(range(len(labels)), map(_label, labels))
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.grid(axis="x")


def _waterfall(axes: Axes, explanation: Explanation, row: int, name: str, note: str) -> None:
    """From the base at the bottom, up through ever larger effects to the prediction."""
    index = explanation.predicted[row]
    values = explanation.values[row, :, index]
    order = np.argsort(-np.abs(values), kind="stable")
    shown, rest = np.split(order, [_COLUMNS - 1 if len(order) > _COLUMNS else _COLUMNS])
    labels, steps = explanation.stated([row] * len(shown), list(shown)), values[shown]
    if len(rest):
        labels, steps = [*labels, f"{len(rest)} other columns"], np.r_[steps, values[rest].sum()]
    base, probability = explanation.base[index], explanation.probabilities[row, index]
    ends = base + steps[::-1].cumsum()[::-1]
    starts, places = ends - steps, np.arange(len(steps))
    axes.barh(places, steps, 0.62, starts, color=np.where(steps < 0, _DOWN, _UP))
    axes.vlines(starts[:-1], places[:-1], places[1:], _GREY, linewidth=0.8, zorder=0.9)
    for place, step, right in zip(places, steps, np.maximum(starts, ends), strict=True):
        text = f"{round(step, 3) + 0:+.3f}".replace("-", "−")
        axes.annotate(text, (right, place), (4, 0), textcoords="offset points", va="center")
    axes.axvline(base, color=_GREY, linewidth=1, linestyle=":", zorder=0.9)
    axes.axvline(probability, color=INK, linewidth=1, linestyle=":", zorder=0.9)
    low, high = min(base, ends.min()), max(base, ends.max())
    span = max(high - low, 0.05)
    axes.set_xlim(low - 0.04 * span, high + 0.16 * span)
    _label_rows(axes, labels)
    label = _label(f"{explanation.target} = {explanation.classes[index]}")
    quantity = _label(explanation.quantity(index))
    found = f"predicted {label}, with probability" if explanation.kind == "classes" else quantity
    axes.set_title(f"{_label(name)}: {found} {probability:.3f}")
    axes.set_xlabel(f"{quantity[0].upper()}{quantity[1:]}, from a base of {base:.3f}{note}")


def _beeswarm(axes: Axes, explanation: Explanation, index: int, note: str) -> None:
    values, rng = explanation.values[..., index], np.random.default_rng(0)
    shown = np.argsort(-np.abs(values).sum(axis=0), kind="stable")[:_COLUMNS]
    rows = rng.permutation(len(values))[:_MOST_DOTS]
    span = max(np.ptp(values[:, shown]), 1e-9)
    for place, at in enumerate(shown):
        effects, shades = values[rows, at], _shades(explanation.cells.iloc[:, at])[rows]
        heights = place + _swarm(np.round(effects / span * 100))
        axes.scatter(effects, heights, 10, _LOW_TO_HIGH(shades), linewidths=0)
    axes.axvline(0, color=_GREY, linewidth=1, zorder=0.9)
    _label_rows(axes, [explanation.columns[at] for at in shown])
    axes.set_title(f"What moves the {_label(explanation.quantity(index))}")
    axes.set_xlabel(f"SHAP value. A dot is a patient; grey is a category or a gap.{note}")
    scale = axes.figure.colorbar(ScalarMappable(cmap=_LOW_TO_HIGH), ax=axes, aspect=40, pad=0.02)
    scale.set_ticks([0, 1], labels=["low", "high"])
    scale.set_label("The patient's value", labelpad=-14)


def _shades(column: pd.Series) -> NDArray[np.float64]:
    """From 0 to 1 between the 5th and 95th percentiles, so that an outlier cannot pale the rest."""
    if column.dtype != np.float64 or column.isna().all():
        return np.full(len(column), np.nan)
    low, high = column.quantile([0.05, 0.95])
    if low == high:
        usual_shade = 1 if low > column.min() else 0
        return np.asarray((np.sign(column - low) + usual_shade).clip(0, 1))
    return np.asarray(((column - low) / (high - low)).clip(0, 1))


def _swarm(bins: NDArray[np.float64]) -> NDArray[np.float64]:
    """Offsets that stack the dots of each bin on both sides of their row."""
    turn = pd.Series(bins).groupby(bins).cumcount().to_numpy()
    offsets = (turn + 1) // 2 * (-1) ** turn
    return np.asarray(0.4 * offsets / max(np.abs(offsets).max(), 5))
