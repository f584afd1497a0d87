"""Flags and levels that differ in only a few patients: one minus the other would be those few."""

import math

import numpy as np

from flame_common.computations.preprocessing import CountDifferences
from flame_common.data.schema import Category, Feature, Number, Schema
from flame_common.protocol.requests import Ask, Setup
from flame_common.study.file import update

_MOST_PAIRS = 500_000
_SHARE_ROUNDING = 0.011


def find_twins(ask: Ask, setup: Setup, rows: float) -> tuple[Schema, dict[str, str]]:
    """The schema without one of each such pair, and why each input was left out."""
    schema, fewest = setup.inputs, setup.scope.min_rows
    names, owner = schema.input_names, np.array(schema.input_features)
    by_name = {name: share for f in schema.features for name, share in _high_shares(f).items()}
    shares = np.array([by_name.get(name, np.nan) for name in names])
    rarity = np.minimum(shares, 1 - shares)

    # Only inputs that are about equally rare can be twins.
    flags = np.argsort(rarity, kind="stable")[: np.isfinite(rarity).sum()]
    reach = min(len(flags), _MOST_PAIRS // max(len(flags), 1))
    near = [np.column_stack([flags[:-gap], flags[gap:]]) for gap in range(1, reach)]
    pairs = np.sort(np.concatenate([np.zeros((0, 2), np.intp), *near]), axis=1)
    first, second = pairs.T
    tolerance = (fewest + 4 * setup.cell_noise) / rows + 2 * _SHARE_ROUNDING
    is_near = (np.abs(rarity[first] - rarity[second]) < tolerance) & (owner[first] != owner[second])
    if not len(pairs := pairs[is_near]):
        return schema, {}
    arrays = {"pairs": pairs.astype(np.int32)}
    totals = ask(CountDifferences(most=2 * math.ceil(fewest), arrays=arrays))
    counts = np.minimum(totals["differences"], totals["agreements"])

    dropped: dict[str, str] = {}
    # A flag can go whole, but a level that goes would be read as another level.
    is_flag = np.bincount(owner)[owner] <= 2
    ranked = (sorted((is_flag[at], at) for at in pair) for pair in pairs[counts < fewest])
    for (_, kept), (_, twin) in sorted(ranked):
        if names[kept] not in dropped:
            dropped.setdefault(names[twin], f"all but the same as {names[kept]}")
    features = (_without(feature, dropped) for feature in schema.features)
    return update(schema, features=tuple(filter(None, features))), dropped


def _high_shares(feature: Feature) -> dict[str, float]:
    """For each of a feature's two-valued inputs, the share of rows with the higher value."""
    gaps = 0 if feature.is_patchy else feature.gaps or 0  # drawn values keep the shares
    if isinstance(feature, Number):
        if not (feature.limits and feature.is_two_valued):
            return {}
        low, high = feature.limits
        share = (feature.mean - low) / (high - low)
        imputed_high = gaps if feature.median > feature.mean else 0
        return {feature.name: share * (1 - gaps) + imputed_high}
    filled = gaps if feature.mode else 0
    return {
        f"{feature.name} = {level}": share * (1 - filled) + (filled if level == feature.mode else 0)
        for level, share in zip(feature.levels, feature.shares, strict=True)
    }


def _without(feature: Feature, dropped: dict[str, str]) -> Feature | None:
    """A category that loses a level reads it as its commonest, or else has nothing left to say."""
    if not isinstance(feature, Category):
        return None if feature.name in dropped else feature
    shares = dict(zip(feature.levels, feature.shares, strict=True))
    kept = {level: s for level, s in shares.items() if f"{feature.name} = {level}" not in dropped}
    if len(kept) == len(shares):
        return feature
    if len(kept) < 2:
        return None
    mode = max(kept, key=lambda level: kept[level])
    return update(
        feature, levels=tuple(kept), shares=tuple(kept.values()), mode=mode, other_is_gap=True
    )
