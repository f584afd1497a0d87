"""Missing values in a patchy column: one that some hospitals lack, or lack far more often.

Whether such a value is missing tells the hospital, and with it the hospital's prevalence. Any fixed
fill would tell it too. So training draws each from the column's distribution (stochastic
imputation), and a prediction is the mean over several such draws (multiple imputation).
"""

import zlib
from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_common.study import Settings

Floats = NDArray[np.float64]
Inputs = NDArray[np.float32]
N_DRAWS = 12


class Histogram(Settings):
    """A number's training values in groups, each of which holds enough patients."""

    cuts: tuple[float, ...]  # between the groups
    values: tuple[float, ...]  # a typical one of each group
    shares: tuple[float, ...]

    def coarsened(self, values: Floats) -> Floats:
        """Each value as its group's, so that no cut can tell a drawn value from a measured one."""
        typical = np.array(self.values)[np.searchsorted(self.cuts, values, side="right")]
        return np.where(np.isnan(values), np.nan, typical)


def quantiles_of_rows(name: str, rows: pd.Index) -> Floats:
    """Uniform draws that depend only on the column and on each row's place in its file."""
    salt = np.uint64(zlib.crc32(name.encode()) << 32)
    places = pd.util.hash_array(rows.to_numpy())
    return np.asarray(pd.util.hash_array(places ^ salt) / 2.0**64)


def even_quantiles(name: str) -> Floats:
    """Shuffled for each column, so that the columns together form a Latin hypercube."""
    return np.asarray((quantiles_of_rows(name, pd.RangeIndex(N_DRAWS)).argsort() + 0.5) / N_DRAWS)


def mean_over_draws(predict: Callable[[Inputs], Floats], inputs: Inputs, draws: Inputs) -> Floats:
    """`draws` has a row for each draw, and NaN for each input that is not patchy."""
    patchy = np.flatnonzero(~np.isnan(draws[0]))
    is_open = np.isnan(inputs[:, patchy])
    incomplete = np.flatnonzero(is_open.any(axis=1))

    def with_draw(rows: slice | NDArray[np.intp], draw: Inputs) -> Floats:
        filled = inputs[rows].copy()
        filled[:, patchy] = np.where(is_open[rows], draw[patchy], filled[:, patchy])
        return np.array(predict(filled), np.float64)

    found = with_draw(slice(None), draws[0])
    if len(incomplete):
        for draw in draws[1:]:
            found[incomplete] += with_draw(incomplete, draw)
        found[incomplete] /= len(draws)
    return found
