"""The distribution of each patchy number, from which its missing values are drawn."""

import numpy as np
from numpy.typing import NDArray

from flame_common.computations.preprocessing import CountDigits
from flame_common.data.limits import MAX_VALUE
from flame_common.data.schema import Number, Schema
from flame_common.data.stand_ins import Histogram
from flame_common.protocol.requests import Ask, Setup
from flame_common.protocol.sums import above_noise
from flame_common.study.file import update

Floats = NDArray[np.float64]
_MOST_GROUPS = 40
_RANGES = 8  # of ten cells each, which is how `CountDigits` counts
# In standard deviations from the median: fine near it, yet reaching far into a tail.
_MARKS = 0.25 * np.sinh(np.linspace(-4.5, 4.5, 10 * _RANGES + 2)[1:-1])


def with_histograms(ask: Ask, setup: Setup, schema: Schema) -> Schema:
    """The schema may have fewer features than the setup's."""
    patchy = [number for number in schema.numbers if number.is_patchy]
    place = {number.name: index for index, number in enumerate(setup.inputs.numbers)}
    marks = np.array([number.median + number.scale * _MARKS for number in patchy])
    ends = np.full((len(patchy), 1), MAX_VALUE)
    edges = np.hstack([-ends, (marks[:, 1:] + marks[:, :-1]) / 2, ends])
    ranges = edges[:, 10 * np.arange(_RANGES)[:, None] + np.arange(11)].reshape(-1, 11)
    numbers = np.array([place[number.name] for number in patchy], np.int32).repeat(_RANGES)
    counts = ask(CountDigits(arrays={"numbers": numbers, "edges": ranges}))["counts"]
    counts[:, 1] += counts[:, 0]  # a range's lower end is counted apart
    counts = above_noise(counts[:, 1:], setup.cell_noise, deviations=1).reshape(marks.shape)
    fewest = 2 * setup.scope.min_rows
    fitted = {
        number.name: update(
            number, histogram=_grouped(number, marks[i], edges[i], counts[i], fewest)
        )
        for i, number in enumerate(patchy)
    }
    return update(schema, features=tuple(fitted.get(f.name, f) for f in schema.features))


def _grouped(
    number: Number, marks: Floats, edges: Floats, counts: Floats, fewest: float
) -> Histogram:
    """Join the cells until each group has enough rows. `marks` are the cells' middles."""
    assert number.reached
    low, high = number.reached
    if number.is_two_valued:
        share = round((number.mean - low) / (high - low), 3)
        return Histogram(cuts=((low + high) / 2,), values=(low, high), shares=(1 - share, share))
    wanted, starts = max(fewest, counts.sum() / _MOST_GROUPS), [0]
    for cell in np.flatnonzero(counts).tolist():
        held = counts[starts[-1] : cell].sum()
        if max(held, counts[cell]) >= wanted and min(held, counts[cell:].sum()) >= fewest:
            starts.append(cell)
    if len(starts) < 2:
        return Histogram(cuts=(), values=(number.mean,), shares=(1,))
    sizes, cuts = np.add.reduceat(counts, starts), edges[starts[1:]]
    values = np.add.reduceat(counts * marks.clip(low, high), starts) / sizes
    return Histogram(
        cuts=tuple(cuts.tolist()),
        values=tuple(values.tolist()),
        shares=tuple((sizes / sizes.sum()).round(4).tolist()),
    )
