"""The few kinds of chart. Titles and legends are left to the page, where text can wrap."""

import io
import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, MultipleLocator, PercentFormatter, StrMethodFormatter

from flame_common.system.terminal import printable
from flame_server.output.charts.style import BLUE, GREY, INK, ORANGE, PALETTE, styled

_PALE = "#dcebf7"
_WIDTH, _HEIGHT, _ROW, _LETTER = 400, 220, 24, 6.9  # in the SVG's own units
_SQUARE = 320  # three fit side by side
_LABEL_WIDTH, _LONGEST_LABEL, _LINE = 28, 112, 14
_STYLE = {
    "font.size": 12,
    "axes.labelcolor": INK,
    "axes.titley": 1,  # or it is measured, though there is no title
    "axes.formatter.useoffset": False,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "xtick.bottom": False,
    "path.simplify_threshold": 0.4,
}


@dataclass(frozen=True)
class Key:
    label: str
    colour: str
    style: str = "line"  # or dashed, joined (dots on a line), dot, or ramp


@dataclass(frozen=True)
class Series:
    key: Key
    x: Sequence[float]
    y: Sequence[float]
    intervals: Sequence[Sequence[float]] | None = None  # the low ends of y, and the high


@dataclass(frozen=True)
class Mark:
    """A value in one row of a chart of rows."""

    key: Key
    value: float
    interval: Sequence[float] | None = None


@dataclass(frozen=True)
class Chart:
    title: str
    svg: Markup
    legend: Sequence[Key] = ()
    note: str = ""


def colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


@contextmanager
def _axes(
    width: float = _WIDTH, height: float = _HEIGHT, left: float = 66, bottom: float = 42
) -> Iterator[Axes]:
    """Margins are given, not measured, which halves the time."""
    with styled(_STYLE):
        figure = Figure((width / 72, height / 72), frameon=False)
        box = left / width, bottom / height, 1 - (left + 20) / width, 1 - (bottom + 9) / height
        yield figure.add_axes(box, facecolor="none")


def _svg(axes: Axes) -> Markup:
    figure, text = axes.get_figure(root=True), io.StringIO()
    assert figure
    FigureCanvasSVG(figure).print_svg(text)  # type: ignore[no-untyped-call]
    # matplotlib has escaped every label, so each `<` here starts one of its own tags.
    body = text.getvalue().partition("</metadata>")[2]
    body = re.sub(r'<g id="[^"]*"', "<g", body)  # they would repeat across a page
    body = re.sub(r"<[^>]*font-family[^>]*>", lambda tag: _without_fonts(tag[0]), body)
    size = f"{figure.get_figwidth() * 72:g} {figure.get_figheight() * 72:g}"
    return Markup(f'<svg viewBox="0 0 {size}">' + re.sub(r"\s+", " ", body))


def _without_fonts(tag: str) -> str:
    return re.sub(r'font-family:[^;"]*;?', "", tag)


def _keys(marked: Sequence[Series | Mark]) -> list[Key]:
    return [key for key in dict.fromkeys(each.key for each in marked) if key.label]


def lines(
    title: str,
    series: Sequence[Series],
    x_label: str,
    y_label: str,
    *,
    note: str = "",
    shares: float = 0,
    square: bool = False,
    diagonal: bool = False,
    from_zero: bool = False,
    marked_x: float | None = None,
    y_limits: tuple[float, float] | None = None,
) -> Chart:
    """With `shares`, both axes run from 0 to that share."""
    with _axes(_SQUARE, _SQUARE - 30) if shares or square else _axes() as axes:
        if diagonal:
            axes.plot((0, 1), (0, 1), color=GREY, linewidth=1, linestyle=":")
        if marked_x is not None:
            axes.axvline(marked_x, color=INK, linewidth=1, linestyle=":")
        for each in reversed(series):  # the first ends up on top
            style, tint = each.key.style, each.key.colour
            if each.intervals:
                lows, highs = each.intervals
                if style == "joined":
                    axes.vlines(each.x, lows, highs, tint, linewidth=1)
                else:
                    axes.fill_between(each.x, lows, highs, color=tint, alpha=0.15, linewidth=0)
            axes.plot(
                each.x,
                each.y,
                color=tint,
                linewidth=1.8 if len(each.x) < 500 else 1.1,
                linestyle="--" if style == "dashed" else "-",
                marker="o" if style == "joined" or len(each.x) == 1 else "",
                markersize=5,
            )
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.grid(axis="both" if shares else "y")
        is_counted = all(isinstance(each.x[0], int) for each in series if len(each.x))
        axes.xaxis.set_major_locator(
            MaxNLocator(5, steps=[1, 2, 5, 10], integer=is_counted, min_n_ticks=1)
        )
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        low, high = axes.get_ylim()
        if shares:
            limits = -0.015 * shares, 1.015 * shares
            axes.set(xlim=limits, ylim=limits)
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_locator(MultipleLocator(shares / 4))
                axis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
        elif y_limits:
            axes.set(ylim=y_limits, xmargin=0)
        elif from_zero:
            axes.set_ylim(0, high)
        elif high - low < 0.01:  # a flat line must not look like a climb
            axes.set_ylim((low + high) / 2 - 0.005, (low + high) / 2 + 0.005)
        return Chart(title, _svg(axes), _keys(series), note)


def _label_lines(label: str) -> list[str]:
    """Wrapped, since long names often differ in a single word."""
    text = printable(label).replace("\n", " ")
    if len(text) > _LONGEST_LABEL:
        half = _LONGEST_LABEL // 2
        text = f"{text[:half]}…{text[1 - half :]}"
    is_wide = _width(text) > 1.4 * len(text)
    return textwrap.wrap(text, _LABEL_WIDTH * 2 // 3 if is_wide else _LABEL_WIDTH) or [""]


def _width(line: str) -> float:
    """In ordinary letters."""
    return sum(1.25 if c.isupper() else 1 if c < "\u2e80" else 1.8 for c in line)


@contextmanager
def _labelled_rows(labels: Sequence[str], x_label: str, row: float = _ROW) -> Iterator[Axes]:
    wrapped = [_label_lines(label) for label in labels]
    labels = ["\n".join(lines) for lines in wrapped]
    widest = max(_width(line) for lines in wrapped for line in lines)
    row = max(row, max(map(len, wrapped)) * _LINE + 6)
    with _axes(_WIDTH, len(labels) * row + 51, min(widest * _LETTER + 12, 260)) as axes:
        axes.set(xlabel=x_label, ylim=(len(labels) - 0.5, -0.5), yticks=[])
        beside: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "color": INK}
        for place, label in enumerate(labels):  # a tenth of the time that ticks take
            axes.text(-0.025, place, label, ha="right", va="center", **beside)
        axes.grid(axis="x")
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        yield axes


def dots(
    title: str,
    rows: Sequence[tuple[str, Sequence[Mark]]],
    x_label: str,
    *,
    note: str = "",
    marked_x: float | None = None,
    shares: bool = False,
    limits: tuple[float, float] = (-0.02, 1.02),
) -> Chart:
    """A row for each label, with its values and their intervals, which end at the `limits`."""
    height = _ROW * (1.5 if len(rows) <= 5 else 1)
    with _labelled_rows([label for label, _ in rows], x_label, height) as axes:
        if marked_x is not None:
            axes.axvline(marked_x, color=INK, linewidth=1, linestyle=":")
        for place, (_, marks) in enumerate(rows):
            if len(marks) > 1:
                values = [mark.value for mark in marks]
                axes.plot(values, [place] * len(values), color="#c5ccd4", linewidth=2)
            for mark in marks:
                if mark.interval:
                    axes.plot(mark.interval, (place, place), color=mark.key.colour, linewidth=2)
                axes.plot(mark.value, place, "o", color=mark.key.colour, markersize=8)
        low, high = axes.get_xlim()
        values = [mark.value for _, marks in rows for mark in marks]
        least, most = min(limits[0], min(values) - 0.02), max(limits[1], max(values) + 0.02)
        axes.set_xlim(max(low - 0.02, least), min(high + 0.02, most))
        if shares:
            axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
        return Chart(title, _svg(axes), _keys([m for _, marks in rows for m in marks]), note)


def forest(title: str, rows: Sequence[tuple[str, Mark]], x_label: str) -> Chart:
    """Ratios with their intervals, on a log scale."""
    with _labelled_rows([label for label, _ in rows], x_label) as axes:
        axes.axvline(1, color=INK, linewidth=1, linestyle=":")
        for place, (_, mark) in enumerate(rows):
            axes.plot(mark.interval or (), (place, place), color=mark.key.colour, linewidth=2)
            axes.plot(mark.value, place, "o", color=mark.key.colour, markersize=7)
        axes.set_xscale("log")
        axes.minorticks_off()
        low, high = np.clip(axes.get_xlim(), (1e-4, 2.1), (0.48, 1e4))
        base = next((each for each in (2.0, 5.0, 10.0) if high / low < each**5), 100.0)
        ticks = base ** np.arange(-4, 5)
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.set_xlim(low, high)
        return Chart(title, _svg(axes), _keys([mark for _, mark in rows]))


def bars(title: str, values: dict[str, float], x_label: str) -> Chart:
    with _labelled_rows(list(values), x_label, 20) as axes:
        axes.barh(range(len(values)), list(values.values()), height=0.65, color=BLUE)
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        return Chart(title, _svg(axes))


def triangle(
    title: str,
    corners: Sequence[str],
    weights: Sequence[Sequence[float]],
    values: Sequence[float],
    chosen: Sequence[float],
    *,
    note: str = "",
) -> Chart:
    """Values over the mixes of three things. Each corner is one of them alone."""
    places = np.array([(0, 0), (0.5, 0.75**0.5), (1, 0)])
    # The weakest mixes would otherwise use up the scale, and the good ones would all look alike.
    low, high = float(np.percentile(values, 15)), max(values)
    steps = max(((8 * len(values) + 1) ** 0.5 - 3) / 2, 4)  # along a side of the lattice
    with _axes(height=230, left=20, bottom=4) as axes:
        axes.set(xlim=(-0.33, 1.33), ylim=(-0.12, 0.97), aspect=1)
        axes.set_axis_off()
        x, y = (np.array(weights) @ places).T
        axes.scatter(
            x,
            y,
            c=values,
            s=(232 / steps) ** 2,
            marker="h",
            linewidths=0,
            cmap=LinearSegmentedColormap.from_list("", [_PALE, BLUE]),
            vmin=min(low, high - 1e-9),
            vmax=high,
        )
        axes.plot(*(np.array(chosen) @ places), "o", color=ORANGE, mec="white", markersize=10)
        for name, (x, y), side in zip(corners, places, (-1, 1, 1), strict=True):
            axes.text(
                x + side * (0.03 + 0.6 / steps),
                y,
                name,
                color=INK,
                va="center",
                ha="left" if side > 0 else "right",
            )
        legend = [
            Key(f"{low:.3f} or less, to {high:.3f}", BLUE, "ramp"),
            Key("chosen", ORANGE, "dot"),
        ]
        return Chart(title, _svg(axes), legend, note)
