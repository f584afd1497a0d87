"""A status is never read the wrong way round on a guess."""

import pandas as pd
import pytest

from flame_common.data.outcomes.reading import read_strata
from flame_common.errors import FlameError
from flame_common.study.outcome import OutcomeSettings


def read(header, **settings):
    column = pd.Series([0.0, 1.0], name=header)
    return read_strata(column, "t.csv", OutcomeSettings(time="t", **settings)).tolist()


@pytest.mark.parametrize("header", ["CNSR", "is_censored", "os.cens", "Alive", "survived"])
def test_a_header_that_may_mark_the_censored_needs_the_event_named(header):
    with pytest.raises(FlameError, match=r"outcome\.event=\[0\]"):
        read(header)
    assert read(header, event=["0"]) == ["event", "censored"]


@pytest.mark.parametrize("header", ["status", "death", "lost_license"])
def test_one_is_the_event_under_other_headers(header):
    assert read(header) == ["censored", "event"]
