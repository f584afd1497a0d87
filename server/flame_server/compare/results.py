"""A comparison's findings over all seeds, as tables and as CSV files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from flame_common.study import Study
from flame_server.compare.measures import MEASURES, Measures
from flame_server.compare.plan import Arm
from flame_server.compare.scoring import ArmScore
from flame_server.compare.significance import influence_tests, pairwise_tests
from flame_server.output.csv import write_csv
from flame_server.preprocessing import Prepared

_TIMES = ("seconds", "cpu_seconds")
Record = dict[str, Any]


@dataclass(frozen=True)
class Problem:
    status: str  # failed or skipped
    reason: str


@dataclass(frozen=True)
class Leaderboard:
    name: str
    rows: list[Record]  # best first; those with a problem are last, and have no figures
    tests: pd.DataFrame
    measures: Measures

    @property
    def scored(self) -> list[Record]:
        return [row for row in self.rows if row["status"] == "ok"]


@dataclass
class Results:
    study: Study
    prepared: Prepared
    seeds: Sequence[int]
    arms: Mapping[str, Sequence[Arm]]  # by comparison
    scores: Mapping[str, Sequence[ArmScore]]  # by arm, one for each seed
    # An arm that fails on one seed has no figures at all: its other seeds would flatter it.
    problems: Mapping[str, Problem]
    ga_runs: pd.DataFrame

    @property
    def measures(self) -> Measures:
        return MEASURES[self.prepared.inputs.outcome.kind]

    @cached_property
    def grouped_problems(self) -> dict[Problem, list[str]]:
        """The models that each problem struck."""
        groups: dict[Problem, list[str]] = {}
        for name, problem in self.problems.items():
            groups.setdefault(problem, []).append(name)
        return groups

    @cached_property
    def tables(self) -> dict[str, Leaderboard]:
        return {name: self._table(name) for name in self.arms if name != "stability"}

    @cached_property
    def overall(self) -> Leaderboard | None:
        """Every table's models as one table. Other partitions into sites do not compete."""
        tables = [table for table in self.tables.values() if table.scored]
        tables = [table for table in tables if table.name != "alpha"] or tables
        if len(tables) <= 1:
            return next(iter(tables), None)
        arms = {arm.name: arm for table in tables for arm in self.arms[table.name]}
        return self._ranked("all", list(arms.values()))

    @cached_property
    def rows(self) -> list[Record]:
        """One for each model, as the first comparison that holds it gives it."""
        rows: dict[str, Record] = {}
        for name in sorted(self.arms, key=lambda name: name == "stability"):
            for row in (self.tables.get(name) or self._table(name)).rows:
                rows.setdefault(row["model"], row)
        return list(rows.values())

    @property
    def test_rows(self) -> int:
        return round(np.mean([len(s.patients) for s in next(iter(self.scores.values()))]))

    @cached_property
    def stability(self) -> list[Record]:
        """The spread of each weight, and of the test macro-F1, over the GA's seeds."""
        if self.ga_runs.empty:
            return []
        runs = self.ga_runs.drop(columns="ga_seed").melt(["model", "fitness"], var_name="of")
        spread = runs.dropna().groupby(["model", "fitness", "of"])["value"]
        summary = spread.agg(["mean", "std", "min", "max"]).reset_index()
        return [{str(k): v for k, v in row.items()} for row in summary.to_dict("records")]

    def by_class(self, model: str) -> list[Record]:
        rows = []
        for name in () if self.prepared.inputs.scored else self.prepared.inputs.classes:
            seeds = pd.DataFrame([score.figures["per_class"][name] for score in self.scores[model]])
            rows.append({"model": model, "class": name, **_means(seeds)})
        return rows

    def _table(self, name: str) -> Leaderboard:
        return self._ranked(name, self.arms[name])

    def _ranked(self, name: str, arms: Sequence[Arm]) -> Leaderboard:
        rows = [self._row(name, arm) for arm in arms]
        metrics = self.measures.metrics
        rows.sort(key=lambda row: -row.get(self.measures.main, -np.inf))
        scores = {row["model"]: self.scores[row["model"]] for row in rows if row["status"] == "ok"}
        tests = self._tests(scores)
        means = pd.DataFrame(rows, columns=["model", *metrics]).set_index("model").astype(float)
        leads = means.loc[tests["first"]].to_numpy() - means.loc[tests["second"]].to_numpy()
        tests = tests.join(pd.DataFrame(leads, columns=[f"{key}_lead" for key in metrics]))
        with_best = tests[tests["first"] == rows[0]["model"]].set_index("second")["p_holm"]
        for row in rows:
            row["best"], row["p_vs_best"] = rows[0]["model"], with_best.get(row["model"])
        return Leaderboard(name, rows, tests, self.measures)

    def _tests(self, scores: Mapping[str, Sequence[ArmScore]]) -> pd.DataFrame:
        by_seed = [score.patients for score in next(iter(scores.values()), ())]
        patients = np.concatenate([np.zeros(0, np.intp), *by_seed])
        paired: dict[str, Any] = {model: [s.paired for s in own] for model, own in scores.items()}
        if self.prepared.inputs.scored:
            return influence_tests(patients, paired)
        return pairwise_tests(patients, {name: np.concatenate(own) for name, own in paired.items()})

    def _row(self, comparison: str, arm: Arm) -> Record:
        row: Record = {"model": arm.name, "comparison": comparison, "family": arm.family}
        row["trained_on"] = arm.trained_on
        if problem := self.problems.get(arm.name):
            return {**row, "status": problem.status, "note": problem.reason}
        figures = [score.figures for score in self.scores[arm.name]]
        metrics, main = self.measures.metrics, self.measures.main
        seeds = pd.DataFrame(figures)[[*metrics, *_TIMES]].astype(float)
        row |= {"status": "ok", "seeds": len(seeds)}
        row |= _means(seeds)
        row |= {f"{key}_sd": _number(seeds[key].std()) for key in metrics}
        low, high = np.mean([each["intervals"][main] for each in figures], axis=0)
        return {**row, f"{main}_low": float(low), f"{main}_high": float(high)}

    def write(self, folder: Path) -> None:
        metrics, main = self.measures.metrics, self.measures.main
        columns = [
            "model",
            *(name for metric in metrics for name in (metric, f"{metric}_sd")),
            *(f"{main}_low", f"{main}_high", *_TIMES, "seeds", "comparison", "best"),
            *("p_vs_best", "family", "trained_on", "status", "note"),
        ]
        by_seed = [
            {"model": model, "seed": seed}
            | {key: score.figures[key] for key in (*metrics, *_TIMES)}
            | {"chosen": ", ".join(f"{k}={_short(v)}" for k, v in score.chosen.items())}
            for model, scores in self.scores.items()
            for seed, score in zip(self.seeds, scores, strict=True)
        ]
        tests = [table.tests.assign(comparison=name) for name, table in self.tables.items()]
        files = {
            "results.csv": pd.DataFrame(self.rows, columns=columns).astype({"seeds": "Int64"}),
            "seeds.csv": pd.DataFrame(by_seed),
            "classes.csv": pd.DataFrame([r for model in self.scores for r in self.by_class(model)]),
            "pairs.csv": pd.concat(tests) if tests else pd.DataFrame(),
            "stability.csv": self.ga_runs,
        }
        for name, frame in files.items():
            if frame.empty:  # an earlier comparison's would pass for this one's
                (folder / name).unlink(missing_ok=True)
            else:
                write_csv(folder / name, frame)


def _means(seeds: pd.DataFrame) -> Record:
    return {str(key): _number(mean) for key, mean in seeds.astype(float).mean().items()}


def _number(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def _short(value: object) -> object:
    return f"{value:.4g}" if isinstance(value, float) else value
