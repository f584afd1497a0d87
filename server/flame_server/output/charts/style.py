"""The colours and matplotlib settings that all charts share."""

import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import matplotlib.style

# These stay apart for the common kinds of colour blindness (after Okabe and Ito).
PALETTE = ("#0b63a8", "#d55e00", "#009e73", "#b0529b", "#c99700", "#56b4e9", "#5b4b9e", "#333333")
BLUE, ORANGE, GREY, INK = PALETTE[0], PALETTE[1], "#8a94a0", "#3d4753"
_SHARED = {
    "svg.fonttype": "none",  # text stays text, in any script, and the viewer chooses the font
    "svg.hashsalt": "flame",
    "text.parse_math": False,
    "axes.edgecolor": "#c5ccd4",
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "grid.color": "#e6eaee",
    "ytick.left": False,
}
_drawing = threading.Lock()  # matplotlib's settings belong to the whole process


@contextmanager
def styled(own: Mapping[str, Any]) -> Iterator[None]:
    style = matplotlib.style.context(["default", {**_SHARED, **own}])
    with _drawing, style, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield
