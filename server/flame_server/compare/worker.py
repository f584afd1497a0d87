"""A process that trains one job after another: `python -m flame_server.compare.worker KIND`.

Each line of standard input is an `Assignment`. Each line of standard output says, as JSON, why that
job failed, or null. When standard input closes, for whatever reason, the process ends at once.
"""

import json
import os
import queue
import sys
import threading
import time
import traceback
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path

import numpy as np

from flame_common.data.cohort import Cohort
from flame_common.data.schema import Schema
from flame_common.errors import FlameError
from flame_common.system.memory import tune_memory
from flame_common.system.processes import take_standard_input
from flame_server.compare.folder import JobResult
from flame_server.compare.jobs import Assignment, Job
from flame_server.compare.rows import LabelledRows, classes_of, read_cohorts
from flame_server.simulation.hospitals import Hospitals, standby


class Trainer:
    """Without `hospitals` it trains classical models, whose libraries must not meet torch."""

    def __init__(self, hospitals: Hospitals | None) -> None:
        self._hospitals = hospitals
        self._cohorts: list[Cohort] = []

    def run(self, assignment: Assignment) -> None:
        job = assignment.job
        self._cohorts = self._cohorts or read_cohorts(job.study)
        self._import_for(job)
        rows = LabelledRows(
            self._cohorts, classes_of(job.study), np.array(assignment.parts, np.int8)
        )
        cpu_before, started = self._cpu_seconds(), time.perf_counter()
        trained = self._train(assignment, rows)
        trained.facts["seconds"] = time.perf_counter() - started
        trained.facts["cpu_seconds"] = self._cpu_seconds() - cpu_before
        trained.save(Path(assignment.result))

    def _import_for(self, job: Job) -> None:
        """Or else the first job would be timed with the imports."""
        if self._hospitals:
            import_module("flame_server.compare.federated")
            import_module("flame_common.networks")
        else:
            import_module("flame_server.compare.classical")
            import_module(job.classical.estimator.rpartition(".")[0])

    def _train(self, assignment: Assignment, rows: LabelledRows) -> JobResult:
        if self._hospitals:
            from flame_server.compare.federated import train_federated

            return train_federated(assignment.job, rows, self._hospitals)
        from flame_server.compare.classical import train_classical

        prepared = JobResult.load(Path(assignment.preprocessing)).facts["prepared"]
        schema = Schema.model_validate(prepared["inputs"])
        return train_classical(assignment.job.name, rows, schema, assignment.job.study.seed)

    def _cpu_seconds(self) -> float:
        return sum(os.times()[:4]) + (self._hospitals.dismiss() if self._hospitals else 0)


def _attempt(trainer: Trainer, line: str) -> str | None:
    try:
        trainer.run(Assignment.model_validate_json(line))
    except FlameError as error:
        return str(error)
    except Exception as error:
        traceback.print_exc()
        return f"{type(error).__name__}: {error}"
    return None


def main(kind: str) -> None:
    replies = os.fdopen(os.dup(1), "w")
    orders = take_standard_input()
    os.dup2(2, 1)  # what a library prints must not pass for a reply
    tune_memory()
    assignments: queue.SimpleQueue[str] = queue.SimpleQueue()
    is_training = threading.Event()

    def listen() -> None:
        for line in orders:
            is_training.set()
            assignments.put(line)
        if is_training.is_set():
            os._exit(0)  # the hospitals see their own input close, and remove the copied rows
        assignments.put("")

    with standby() if kind == "federated" else nullcontext() as hospitals:
        trainer = Trainer(hospitals)
        threading.Thread(target=listen, daemon=True).start()
        while line := assignments.get():
            failure = _attempt(trainer, line)
            is_training.clear()
            print(json.dumps(failure), file=replies, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
    os._exit(0)  # unloading torch takes half a second
