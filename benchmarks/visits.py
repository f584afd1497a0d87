"""How long a site takes to turn a large synthetic table of visits into each member's inputs.

python -m benchmarks.visits [VISITS]
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from flame_common.data.cohort import Cohort
from flame_common.data.histories.trends import trend_names
from flame_common.data.schema import HistorySchema, Number, Schema
from flame_common.study.file import load_study

COLUMNS = [f"measure {n}" for n in range(20)]


def write_visits(path, n_visits):
    rng = np.random.default_rng(0)
    patients = rng.permutation(n_visits) // 10
    days = pd.to_timedelta(rng.integers(0, 4000, n_visits), "D")
    values = rng.normal(50, 10, (n_visits, len(COLUMNS))).round(1)
    table = pd.DataFrame(np.where(rng.random(values.shape) < 0.2, np.nan, values), columns=COLUMNS)
    table = table.assign(
        id=patients,
        date=(pd.Timestamp("2010-01-01") + days).date,
        stage=np.where(patients % 3, "MCI", "AD"),
    )
    table.to_parquet(path)


def timed(what, work):
    started = time.process_time()
    result = work()
    print(f"{what:44} {time.process_time() - started:5.1f} s of CPU", flush=True)
    return result


if __name__ == "__main__":
    n_visits = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    visits = {"time": "date", "duplicates": "blank"}
    study = load_study(None, {"target": "stage", "id": "id", "visits": visits})
    names = [name for column in COLUMNS for name in (column, *trend_names(column))]
    schema = Schema(
        classes=("MCI", "AD"),
        features=tuple(Number(name=name, median=50, mean=50, scale=10) for name in names),
        history=HistorySchema(
            id="id", visits=study.visits, conversion=study.conversion, n_visits=12
        ),
    )
    with tempfile.TemporaryDirectory() as folder:
        write_visits(path := Path(folder, "visits.parquet"), n_visits)
        cohort = timed("Read, order, merge and take last values", lambda: Cohort.read(path, study))
    timed("Judge the columns, and split", cohort.check)
    table = timed("Trends and sequences", lambda: cohort.table_for(schema))
    inputs = timed("A sequence model's padded inputs", lambda: schema.network_inputs(table, ""))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{n_visits:,} visits gave inputs of shape {inputs.shape}; peak memory {peak:.1f} GB")
