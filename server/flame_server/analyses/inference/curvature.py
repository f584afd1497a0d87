"""The regression's Hessian under noise, and the terms that it can still tell apart."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from flame_common.computations.linear import hessian_blocks
from flame_common.data.schema import Category, Schema
from flame_common.numerics.newton import Floats

_DRAWS, _QUICK_DRAWS = 64, 8
_MOST_NOISE = 0.5  # as a share of the curvature, in the direction where that share is largest


@dataclass(frozen=True)
class Curvature:
    """Matrices over the terms, with the intercept last."""

    hessian: Floats
    draws: Floats  # of noise such as that in `hessian`
    units: Floats  # in which that noise is about alike in every direction

    @classmethod
    def of(
        cls,
        schema: Schema,
        to_weights: Floats,
        sent: Mapping[str, Floats],
        noise: Mapping[str, Floats],
    ) -> "Curvature":
        """`sent` and `noise` each hold a "full" and a "diagonal" Hessian of the inputs."""
        rng = np.random.default_rng(0)
        drawn = {form: rng.normal(size=(_DRAWS, len(own))) * own for form, own in noise.items()}
        hessian, draws = (to_weights.T @ _joined(schema, **h) @ to_weights for h in (sent, drawn))
        on_diagonal = hessian_blocks(noise["full"][None], len(to_weights))[0].diagonal()
        return cls(hessian[0], draws, to_weights.T * on_diagonal @ to_weights)

    def among(self, terms: Sequence[int]) -> "Curvature":
        whole = self.hessian, self.draws, self.units
        return Curvature(*(each.take(terms, -1).take(terms, -2) for each in whole))

    def resolved(self, terms: Sequence[int]) -> list[int]:
        """Drop terms until noise could not hide that some are nearly sums of others.

        If it could, every interval might be too narrow, and no one could tell which are.
        """
        kept = list(terms)
        while len(kept) > 1:
            own = self.among(kept)
            values, directions = eigh(own.hessian, own.units)
            if values[0] > 0:
                whiten = directions / np.sqrt(values)
                shares = np.linalg.eigvalsh(whiten.T @ own.draws[:_QUICK_DRAWS] @ whiten)
                if np.abs(shares).max(axis=1).mean() < _MOST_NOISE:
                    break
            parts = directions[:, 0] ** 2 * own.units.diagonal()
            del kept[int(parts[:-1].argmax())]
        return kept


def _joined(schema: Schema, full: Floats, diagonal: Floats) -> Floats:
    """The diagonal has far less noise. It also gives a level's product with the intercept, and
    that of two levels of one column is zero."""
    owners = np.append(schema.input_features, -1)
    hessians, places = hessian_blocks(full, len(owners)), np.arange(len(owners))
    hessians[:, owners[:, None] == owners] = 0
    hessians[:, places, places] = diagonal
    levels = np.flatnonzero([isinstance(schema.features[at], Category) for at in owners[:-1]])
    hessians[:, levels, -1] = hessians[:, -1, levels] = diagonal[:, levels]
    return hessians
