"""Sites that each look for the patient's id in their own synthetic table."""

import numpy as np
import pytest

from flame_common.errors import FlameError
from support.local import study_on
from support.outcomes import cohort

STUDY = {
    "target": "status",
    "linear__enabled": True,
    "network__model": "none",
    "trees__mode": "none",
}


def sites():
    """The last has eight patients. Each patient has four rows."""
    table = cohort(432).drop(columns=["years", "mmse"]).assign(id=np.arange(432) // 4)
    return table[:200], table[200:400], table[400:]


@pytest.mark.parametrize("settings", [{}, {"ignore": ["id"]}, {"features": ["a", "b"]}])
def test_a_site_that_misses_the_others_key_stops_the_study(tmp_path, settings):
    with pytest.raises(FlameError, match=r"Some sites take 'id' .* Give --id 'id'"):
        study_on(tmp_path, *sites(), **STUDY, **settings)


def test_naming_the_key_settles_it(tmp_path):
    assert study_on(tmp_path, *sites(), **STUDY, id="id").model


def test_a_site_may_lack_the_column(tmp_path):
    *large, small = sites()
    assert study_on(tmp_path, *large, small.drop(columns="id"), **STUDY, features=["a", "b"]).model
