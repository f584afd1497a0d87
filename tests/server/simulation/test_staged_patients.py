"""What the whole table shows, and a site's share may not."""

import numpy as np
import pandas as pd

from flame_common.data.cohort import Cohort
from flame_common.study import Study
from flame_server.simulation.staging import stage


def staged(folder, **outcome):
    """Two eyes each of 100 synthetic patients, of whom 8 are at the second clinic."""
    rng, ids = np.random.default_rng(0), np.arange(200) // 2
    columns = {"id": ids, "clinic": np.where(ids < 8, "b", "a"), "age": rng.normal(60, 9, 200)}
    table = pd.DataFrame(columns | {"status": rng.integers(0, 3, 200), "t": rng.random(200)})
    table.to_csv(path := folder / "eyes.csv", index=False)
    outcome = {"time": "t", "event": ["1"]} | outcome
    return stage(Study(data=[path], target="status", site_column="clinic", outcome=outcome), folder)


def test_a_small_site_still_knows_which_rows_are_one_patients(tmp_path):
    found = staged(tmp_path)
    assert Cohort.read(found.tables["b"], found.study.cohort).patients.max() + 1 == 8


def test_a_listed_status_that_no_row_has_is_named(tmp_path, caplog):
    staged(tmp_path, competing=["2", "22"])
    assert "No row has '22' in 'status'" in caplog.text
    assert caplog.text.count("No row has") == 1
