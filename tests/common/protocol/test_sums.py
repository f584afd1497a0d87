import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flame_common.protocol.sums import GRADIENT, REAL, UPDATE, Layout, OutOfRangeError, cells

ENCODINGS = [GRADIENT, UPDATE, REAL]


def add_up(encoding, rows):
    layout = Layout({"x": cells(rows.shape[1:], encoding=encoding)})
    total = layout.zeros()
    for row in rows:
        layout.add(total, layout.to_bytes(layout.encode({"x": row}, len(rows))))
    return layout.decode(total)["x"]


@given(st.sampled_from(ENCODINGS), st.integers(1, 100), st.integers(0, 2**32))
def test_totals_are_within_half_a_step_a_site_in_any_order(encoding, sites, seed):
    rng = np.random.default_rng(seed)
    sizes = encoding.limit(sites) * 10.0 ** rng.uniform(-12, 0, 6)
    rows = rng.uniform(-1, 1, (sites, 6)) * sizes
    total = add_up(encoding, rows)
    exact = [math.fsum(column) for column in rows.T]
    assert total == pytest.approx(exact, abs=sites * 2.0**-encoding.fraction_bits / 2, rel=1e-15)
    assert np.array_equal(total, add_up(encoding, rng.permutation(rows)))


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("sites", [1, 2, 100, 500])
def test_every_site_at_its_limit_does_not_wrap(encoding, sites):
    edge = encoding.limit(sites) * (1 - 1e-9)
    total = add_up(encoding, np.tile([edge, -edge], (sites, 1)))
    assert total == pytest.approx([edge * sites, -edge * sites], rel=1e-6)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("factor", [1.01, -1.01, np.nan, np.inf])
def test_a_value_out_of_range_is_refused_not_clipped(encoding, factor):
    with pytest.raises(OutOfRangeError):
        add_up(encoding, np.array([[0.0], [encoding.limit(2) * factor]]))
