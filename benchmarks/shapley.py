"""FLAME's Shapley sampler beside the shap library's explainers: CPU time and error, by member.

    python -m benchmarks.shapley RUN FILE

All explain the same member's probability of the last class, against the same background, with one
player for each input. With few inputs the truth is exact, from every coalition. With more it is
the mean of two long runs of shap's permutation explainer, and half their difference is its error.
"""

import argparse
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import shap

from flame_common.data.background import background
from flame_common.explanation.shapley import Game, SamplingPlan, solver
from flame_common.system.memory import tune_memory
from flame_server import load_model

MOST_EXACT_INPUTS = 14
PERMUTATIONS_FOR_TRUTH = 64  # antithetic pairs, in each of the two runs


def import_seconds(module):
    """In a fresh process that has loaded what `flame predict` needs, FLAME's sampler too."""
    code = (
        "import sys, time, flame_common.model; sys.modules['lightgbm'] = None; "
        f"started = time.process_time(); import {module}; print(time.process_time() - started)"
    )
    return float(subprocess.check_output([sys.executable, "-c", code]))


class Problem:
    """Each method makes a function from patients' inputs to their values."""

    def __init__(self, model, member):
        self.model, self.member = model, member
        self.others = model.inputs(member, background(model.manifest.inputs), "The background")
        self.width = self.others.shape[1]
        self.probabilities(self.others)  # loading the member is no explainer's cost

    def probabilities(self, inputs):
        return self.model.uncalibrated(self.member, np.asarray(inputs, np.float32))

    def last_class(self, inputs):
        return self.probabilities(inputs)[:, -1]

    def flame(self, rows):
        game = Game(self.probabilities, self.others, np.arange(self.width), self.width)
        solve = solver(game, SamplingPlan.within(rows, self.width, len(self.others)))
        return lambda patients: solve(patients)[..., -1]

    def permutation(self, pairs, seed=0):
        explainer = shap.PermutationExplainer(self.last_class, self.others, seed=seed)
        evaluations = pairs * (2 * self.width + 1)
        return lambda patients: explainer(patients, max_evals=evaluations, silent=True).values

    def kernel(self, coalitions):
        np.random.seed(0)
        explainer = shap.KernelExplainer(self.last_class, self.others)
        return partial(explainer.shap_values, nsamples=coalitions, l1_reg=False, silent=True)

    def tree(self):
        """Exact for log-odds, and rescaled to probabilities. It takes two classes only."""
        booster = lightgbm.Booster(model_str=self.model.members["trees"].decode())
        booster.params["objective"] = "binary"  # where shap looks for the link function
        explainer = shap.TreeExplainer(booster, self.others, model_output="probability")
        return partial(explainer.shap_values, check_additivity=False)

    def truth(self, patients):
        """The values, and their own error."""
        if self.width <= MOST_EXACT_INPUTS:
            exact = shap.ExactExplainer(self.last_class, self.others)
            return exact(patients, silent=True).values, 0
        one, other = (self.permutation(PERMUTATIONS_FOR_TRUTH, seed)(patients) for seed in (1, 2))
        return (one + other) / 2, root_mean_square(one - other) / 2

    def contenders(self):
        for rows in (512, 2048, 8192):
            yield f"FLAME, {rows:,} rows", partial(self.flame, rows)
        for pairs in (1, 4, 16):
            yield f"shap permutation, {pairs} pairs", partial(self.permutation, pairs)
        for coalitions in (128, 512):
            yield f"shap kernel, {coalitions} coalitions", partial(self.kernel, coalitions)
        if self.member == "trees" and len(self.model.classes_) == 2:
            yield "shap tree", self.tree


def root_mean_square(values):
    return np.sqrt(np.mean(np.square(values)))


def timed(function, *arguments):
    started = time.process_time()
    return function(*arguments), time.process_time() - started


def compare(problem, patients):
    rows = []
    for name, make in problem.contenders():
        explain, making = timed(make)
        _, first = timed(explain, patients[:1])  # where shap compiles its loops
        values, seconds = timed(explain, patients)
        each = seconds / len(patients)
        rows.append((name, making + max(first - each, 0), each, values))
    truth, doubt = problem.truth(patients)
    size = root_mean_square(truth)
    print(f"{problem.member}, {problem.width} inputs: RMS value {size:.4f}, known to {doubt:.5f}")
    for name, start, each, values in rows:
        error = root_mean_square(values - truth)
        print(f"  {name:30} {start:5.2f} s to start {1e3 * each:7.1f} ms each  RMSE {error:.5f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("file", type=Path)
    parser.add_argument("--patients", type=int, default=10)
    arguments = parser.parse_args()
    tune_memory()  # as FLAME's commands do
    print(f"Importing shap: {import_seconds('shap'):.2f} s")
    model, table = load_model(arguments.run), pd.read_csv(arguments.file, nrows=arguments.patients)
    for member in model.members:
        compare(Problem(model, member), model.inputs(member, table, arguments.file.name))


if __name__ == "__main__":
    main()
