"""A comparison from its study to its results: split, plan, train, score, write."""

import logging
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from flame_common.data.cohort import Cohort
from flame_common.data.splits import Part
from flame_common.errors import FlameError
from flame_common.fitting.fusion.decisions import check_decisions
from flame_common.members.additive.member import is_outgrown
from flame_common.study import Study
from flame_common.study.defaults import resolve_partition
from flame_common.study.file import dump_settings, load_study, update
from flame_common.system.files import write_atomically
from flame_common.system.parallel import cores
from flame_common.system.terminal import PASSING, counted, log
from flame_server.compare.folder import ComparisonFolder, JobResult
from flame_server.compare.jobs import Assignment, Job, job_for
from flame_server.compare.page import write_page
from flame_server.compare.plan import Arm, choose, seeds_of, tables_for
from flame_server.compare.results import Problem, Results
from flame_server.compare.rows import LabelledRows, classes_of, parts_of, read_cohorts
from flame_server.compare.scoring import ArmScore, Scorer
from flame_server.compare.terminal import show_results
from flame_server.compare.workers import Workers
from flame_server.output.csv import write_csv
from flame_server.output.pages import duration, listed
from flame_server.output.terminal import show_cohort
from flame_server.preprocessing import Prepared
from flame_server.simulation import demo
from flame_server.simulation.staging import stage


@dataclass
class Repeat:
    """The whole comparison for one seed."""

    study: Study
    rows: LabelledRows
    split: pd.DataFrame
    tables: dict[str, list[Arm]]

    @property
    def arms(self) -> dict[str, Arm]:
        return {arm.name: arm for arms in self.tables.values() for arm in arms}

    @property
    def preprocessing(self) -> Job:
        return job_for("preprocessing", "preprocessing", self.study)


def compare(study_file: Path | None, overrides: Mapping[str, Any], out: Path | None) -> Path:
    with tempfile.TemporaryDirectory(prefix="flame-") as name:
        scratch = Path(name)
        study = load_study(study_file, overrides)
        if not (study_file or study.data or study.target):
            log.info("Comparing on the demo's synthetic cohort. Use --data and --target for yours.")
            study = load_study(None, {**demo.write_study(scratch / "synthetic"), **overrides})
        study = update(resolve_partition(study), split=study.split.single("A comparison"))
        repeats = list(_plan(study, scratch))
        folder = ComparisonFolder(out, study)
        with folder.opened(), Workers(study.compare.jobs or cores()) as workers:
            training = _Training(folder, workers, repeats)
            training.prepare()
            training.train()
            results = training.score()
            write_atomically(folder.path / "study.yaml", dump_settings(study).encode())
            splits = [repeat.split.assign(seed=repeat.study.seed) for repeat in repeats]
            write_csv(folder.path / "split.csv", pd.concat(splits))
            results.write(folder.path)
            if not results.scores:
                raise FlameError(
                    f"No model was trained. {next(iter(results.problems.values())).reason}"
                )
            show_results(results)
            write_page(results, folder.path / "report.html")
    log.info("The comparison is in %s: see report.html and results.csv.", folder.path)
    return folder.path


@contextmanager
def _quietly() -> Iterator[None]:
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


def _plan(study: Study, scratch: Path) -> Iterator[Repeat]:
    if study.privacy.epsilon:
        raise FlameError(
            "privacy.epsilon cannot cover a comparison, which pools rows and trains many models. "
            "Leave it unset with --set privacy.epsilon=null."
        )
    cohorts: list[Cohort] = []
    for seed in seeds_of(study):
        with _quietly() if cohorts else nullcontext():  # say what was read once, not for each seed
            staged = stage(update(study, seed=seed), scratch)
        # Defaults that depend on the network or the strategy stay open.
        keys = ("outcome", "classes", "sites", "visits", "id", "ignore")
        settled = {key: getattr(staged.study, key) for key in keys}
        own = update(study, seed=seed, split=staged.study.split, **settled)
        cohorts = cohorts or read_cohorts(own)
        rows = LabelledRows(cohorts, classes_of(own), parts_of(cohorts, staged.split()))
        if not (rows.parts == Part.TEST).any():
            raise FlameError("There are no test rows to compare models on. Raise split.test.")
        if is_outgrown(own, int((rows.parts == Part.TRAIN).sum())):
            own = update(own, additive=update(own.additive, enabled=False))
        yield Repeat(own, rows, staged.split(), tables_for(choose(own), own))


class _Training:
    def __init__(
        self, folder: ComparisonFolder, workers: Workers, repeats: Sequence[Repeat]
    ) -> None:
        self._folder, self._workers, self._repeats = folder, workers, repeats
        self._problems: dict[Path, Problem] = {}  # by the result that is missing

    def prepare(self) -> None:
        """A study that cannot agree on its features has no model to compare."""
        assignments = self._assignments((repeat, repeat.preprocessing) for repeat in self._repeats)
        due = [each for each in assignments if not Path(each.result).exists()]
        for _, failure in self._workers.run(due):
            if failure:
                raise FlameError(failure)
        first = self._repeats[0]
        show_cohort(prepared := self._prepared(first))
        if not prepared.inputs.scored:
            check_decisions(first.study, prepared.inputs.classes, prepared.rows)

    def train(self) -> None:
        repeats, due, done = self._repeats, [], 0
        jobs = ((r, job) for r in repeats for arm in r.arms.values() for job in arm.jobs.values())
        for assignment in self._assignments(jobs):
            job, result = assignment.job, Path(assignment.result)
            if result.exists():
                done += 1
            elif job.kind == "classical" and (remedy := job.classical.remedy):
                self._problems[result] = Problem("skipped", remedy)
            else:
                due.append(assignment)
        total = done + len(due)
        log.info(
            "Comparing %s over %s takes %s%s.",
            counted(len(repeats[0].arms), "model"),
            counted(len(repeats), "seed"),
            counted(total, "training"),
            f", of which {done} finished earlier" if done else "",
        )
        if due:
            log.info("If it is stopped, the same command goes on from there.")
        # Classical models are the quickest, so they fill the cores at the end.
        due.sort(key=lambda assignment: assignment.job.kind == "classical")
        left = {assignment.result: assignment.job.name for assignment in due}
        self._show_running(left.values())
        for number, (assignment, failure) in enumerate(self._workers.run(due), start=done + 1):
            what = f"[{number}/{total}] {assignment.job.name}, seed {assignment.job.study.seed}"
            if failure:
                self._problems[Path(assignment.result)] = Problem("failed", failure)
                log.warning("%s failed. %s", what, failure)
            else:
                log.info("%s: %s", what, duration(self._load(assignment.job).facts["seconds"]))
            del left[assignment.result]
            self._show_running(left.values())

    def _show_running(self, left: Iterable[str]) -> None:
        if sys.stdout.isatty() and (running := list(left)[: self._workers.at_once]):
            log.info("Training %s…", listed(running), extra=PASSING)

    def score(self) -> Results:
        repeats, problems = self._repeats, {}
        for arm in (arm for repeat in repeats for arm in repeat.arms.values()):
            if arm.left_out:
                problems[arm.name] = Problem("skipped", arm.left_out)
            for result in map(self._folder.result_of, arm.jobs.values()):
                if result in self._problems:
                    problems[arm.name] = self._problems[result]
        scorers = [Scorer(repeat.rows, self._prepared(repeat), self._load) for repeat in repeats]
        scores: dict[str, list[ArmScore]] = defaultdict(list)
        for repeat, scorer in zip(repeats, scorers, strict=True):
            for name, arm in repeat.arms.items():
                if name not in problems:
                    scores[name].append(scorer.score(arm))
        first, scorer = repeats[0], scorers[0]
        searched = [arm for arm in first.tables.get("stability", ()) if arm.name in scores]
        ga_runs = pd.DataFrame([run for arm in searched for run in scorer.stability(arm)])
        seeds = [repeat.study.seed for repeat in repeats]
        return Results(
            first.study, scorer.prepared, seeds, first.tables, dict(scores), problems, ga_runs
        )

    def _assignments(self, jobs: Iterable[tuple[Repeat, Job]]) -> list[Assignment]:
        """One for each thing to train, however many arms share it."""
        assignments: dict[Path, Assignment] = {}
        for repeat, job in jobs:
            if (result := self._folder.result_of(job)) not in assignments:
                assignments[result] = Assignment.model_construct(
                    job=job,
                    parts=tuple(repeat.rows.parts.tolist()),
                    result=str(result),
                    preprocessing=str(self._folder.result_of(repeat.preprocessing)),
                )
        return list(assignments.values())

    def _load(self, job: Job) -> JobResult:
        return JobResult.load(self._folder.result_of(job))

    def _prepared(self, repeat: Repeat) -> Prepared:
        return Prepared.model_validate(self._load(repeat.preprocessing).facts["prepared"])
