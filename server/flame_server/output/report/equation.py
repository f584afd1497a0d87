"""The linear member as an equation in the columns' own units."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError

from flame_common.data.manifest import MANIFEST, Manifest, damaged
from flame_common.data.schema import Category, Number, Schema
from flame_common.members.linear.predictor import Linear

Floats = NDArray[np.float64]
_LINEAR_FILE = "linear.safetensors"
_MOST_TERMS, _MOST_SCORES = 100, 4  # that a page shows


class StoredModel(NamedTuple):
    manifest: Manifest
    linear: Linear | None


class Term(NamedTuple):
    column: str
    level: str  # empty for a number
    coefficients: Sequence[float]  # for each score
    limits: tuple[float, float] | None = None
    if_missing: float | str | None = None  # a number's value, or a category's level
    is_averaged: bool = False  # the model averages over several values for a missing one


@dataclass(frozen=True)
class Equation:
    scores: Sequence[str]  # the heading of each
    intercepts: Sequence[float]
    terms: Sequence[Term]
    link: str  # how the scores become a prediction

    @property
    def fits_a_page(self) -> bool:
        return len(self.terms) <= _MOST_TERMS and len(self.scores) <= _MOST_SCORES


def stored_model(run: Path) -> StoredModel | None:
    """Without the other members, which are slow to load. A hospital's folder is the model's."""
    folder = run if (run / MANIFEST).is_file() else run / "model"
    if not (folder / MANIFEST).is_file():
        return None
    manifest, file = Manifest.parse((folder / MANIFEST).read_bytes()), folder / _LINEAR_FILE
    if "linear" not in manifest.weights or not file.is_file():
        return StoredModel(manifest, None)
    try:
        return StoredModel(manifest, Linear.parse(file.read_bytes(), manifest.inputs))
    except (SafetensorError, ValueError, KeyError):
        raise damaged(_LINEAR_FILE) from None


def parameters_of(schema: Schema) -> int:
    """Of one score, without its intercept. A category's reference level has none."""
    return sum(
        1 if isinstance(f, Number) else len(f.levels) - (f.mode is not None and f.other_is_gap)
        for f in schema.features
    )


def equation_of(
    schema: Schema, weights: Floats, intercepts: Floats, scores: Sequence[str], link: str
) -> Equation:
    """`weights` has a row for each standardised input, and a column for each score."""
    owners, terms = np.array(schema.input_features), []
    ends = np.searchsorted(owners, np.arange(1, len(schema.features)))
    for feature, own in zip(schema.features, np.split(weights, ends), strict=True):
        if isinstance(feature, Number):
            slopes = own[0] / feature.scale
            intercepts = intercepts - slopes * feature.mean
            terms.append(_number(feature, slopes))
        else:
            # A first level that has no input of its own is all zeros.
            padded = np.pad(own, ((len(feature.levels) - len(own), 0), (0, 0)))
            by_level = dict(zip(feature.levels, padded, strict=True))
            reference = by_level.get(feature.mode or "", np.zeros(len(scores)))
            intercepts = intercepts + reference
            terms += _levels(feature, by_level, reference)
    return Equation(scores, intercepts.tolist(), terms, link)


def _number(feature: Number, slopes: Floats) -> Term:
    reach = feature.max_z_score * feature.scale
    low, high = feature.limits or (-np.inf, np.inf)
    limits = max(low, feature.mean - reach), min(high, feature.mean + reach)
    if feature.limits and np.allclose(limits, feature.limits):  # 0, and not 1e-16
        limits = feature.limits
    return Term(feature.name, "", slopes.tolist(), limits, feature.median, feature.is_drawn)


def _levels(feature: Category, by_level: dict[str, Floats], reference: Floats) -> Iterator[Term]:
    for level, own in by_level.items():
        coefficients = (own - reference).tolist()
        yield Term(feature.name, level, coefficients, None, feature.mode, feature.is_drawn)
    if feature.mode is not None and not feature.other_is_gap:
        coefficients = (-reference).tolist()
        yield Term(feature.name, "(any other)", coefficients, None, feature.mode, feature.is_drawn)
