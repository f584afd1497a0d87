"""Which of two nearly equal inputs a study keeps."""

import numpy as np

from support.local import study_on
from support.tables import patients


def test_a_flag_goes_before_a_level_whose_patients_would_be_read_as_another(tmp_path):
    table = patients()
    table.insert(1, "smokes", np.where(table["smoker"] == "current", "yes", "no"))
    inputs = study_on(tmp_path, table, network__model="none").model.manifest.inputs
    assert "smokes" not in inputs.feature_names
    assert "smoker = current" in inputs.input_names
