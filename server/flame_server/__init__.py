"""The coordinator side of FLAME, and its Python API: `simulate` and `load_model`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import flame_common  # noqa: F401  (switches Flower's telemetry off before anything imports it)

if TYPE_CHECKING:
    from flame_common.errors import FlameError
    from flame_common.model import load_model
    from flame_server.api import simulate
    from flame_server.output.charts.explanations import write_plots

__all__ = ["FlameError", "load_model", "simulate", "write_plots"]

# Imported on first use, so that `flame --help` does not wait for pandas.
_HOMES = {
    "FlameError": "flame_common.errors",
    "load_model": "flame_common.model",
    "simulate": "flame_server.api",
    "write_plots": "flame_server.output.charts.explanations",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
