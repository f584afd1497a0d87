"""The templates of both pages, and how they write names and numbers. Everything is escaped."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from flame_common.system.terminal import counted

_NAMES = {
    "linear": "Linear model",
    "additive": "Additive model",
    "fused": "Fused model",
    "macro_f1": "Macro-F1",
    "weighted_f1": "Weighted F1",
    "roc_auc": "ROC-AUC",
    "c_index": "C-index",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "mcc": "MCC",
    "ppv": "PPV",
    "npv": "NPV",
    "observed_expected": "Observed / expected",
    "train": "Training",
    "fedavg": "FedAvg",
    "fedprox": "FedProx",
    "fednova": "FedNova",
    "scaffold": "SCAFFOLD",
}


def named(key: str) -> str:
    """A member, phase, part or metric, as a reader would call it."""
    return _NAMES.get(key) or key.replace("_", " ").capitalize()


def percent(share: float | None) -> str:
    """Only all is 100%, and only none is 0%."""
    if share is None:
        return "–"
    if 0 < share < 0.005 or 0.995 <= share < 1:
        return f"{min(max(share, 0.001), 0.999):.1%}"
    return f"{share:.0%}"


def span(shares: Sequence[float]) -> str:
    return f"{percent(shares[0]).removesuffix('%')}–{percent(shares[1])}"


def figure(value: float | None, digits: int = 3) -> str:
    return "–" if value is None else f"{value:z.{digits}f}".replace("-", "−")


def ratio(value: float | None) -> str:
    if value is None:
        return "–"
    return count(value) if 99.95 <= value < 1e6 else f"{value:#.3g}"


def exact(value: float) -> str:
    """With enough digits to compute with, and no exponent."""
    digits = format(Decimal(f"{value:z.6g}"), "f")
    return digits.replace("-", "−")


def count(number: float) -> str:
    return f"{round(number):,}"


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60:,} h {minutes % 60} min"
    if not minutes:
        return f"{rest} s"
    return f"{minutes} min {rest} s" if rest else f"{minutes} min"


def size(n_bytes: float | None) -> str:
    if n_bytes is None:
        return "–"
    units = {"TB": 1e12, "GB": 1e9, "MB": 1e6, "kB": 1e3}
    unit = next((unit for unit, one in units.items() if n_bytes >= one), None)
    return f"{n_bytes / units[unit]:.1f} {unit}" if unit else f"{n_bytes:.0f} B"


def moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"


def sections(page: Markup) -> list[tuple[str, Markup]]:
    """The id and title of each section of a rendered page, whose text is already escaped."""
    found = re.findall(r'<section id="([^"]+)">\s*<div class="intro"><h2>(.*?)</h2>', page)
    return [(name, Markup(title)) for name, title in found]


_templates = Environment(
    loader=PackageLoader(__name__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
for _filter in (
    named,
    percent,
    span,
    figure,
    ratio,
    exact,
    count,
    counted,
    listed,
    duration,
    size,
    moment,
    sections,
):
    _templates.filters[_filter.__name__] = _filter


def compile_templates(prefix: str) -> None:
    for name in _templates.list_templates(filter_func=lambda name: name.startswith(prefix)):
        _templates.get_template(name)


def render(template: str, **values: Any) -> str:
    return _templates.get_template(template).render(values)
