"""The trees as a member: grown from the sites' histograms, or by LightGBM on rows at hand."""

import math
from collections.abc import Iterator, Sequence

from flame_common.computations.trees import longest_terms
from flame_common.data.manifest import Manifest
from flame_common.errors import RepeatError
from flame_common.members.base import Member, MemberState, Round, Task
from flame_common.members.trees.bins import Bins, assume_bins, bins_of, counted_values
from flame_common.members.trees.central import train_trees
from flame_common.members.trees.depth import safe_depth, usual_depth
from flame_common.members.trees.grower import Grower, GrowthPlan
from flame_common.members.trees.sampling import safe_turns, usual_turns
from flame_common.protocol.shared_noise import spread
from flame_common.study import Study
from flame_common.study.file import update
from flame_common.system.terminal import log
from flame_common.trees.forest import Forest
from flame_common.trees.lightgbm_file import mean_of_models

_ROUNDS_BETWEEN_CHECKPOINTS = 10  # a round is quicker than saving one
_PRIVATE_DRAWS = 3


class TreesMember(Member):
    name, file = "trees", "trees.txt"
    is_standardised = False

    def is_wanted(self, study: Study) -> bool:
        return study.trees.mode != "none"

    def fit(self, task: Task, state: MemberState) -> Iterator[Round]:
        if task.study.trees.mode == "central":
            yield from _fit_centrally(task, state, use_held_out=False)
            return
        plan, progress = _plan(task), state.progress
        if not state.arrays and plan.private_noise:
            state.arrays = Grower(task.schema, assume_bins(task.schema), plan).arrays()
        elif not state.arrays:
            state.arrays = Grower(task.schema, task.shared(_bins), plan).arrays()
            yield Round("bins", saves=True)
        grower, was_answered = Grower.restored(task.schema, plan, progress, state.arrays), True
        task.say(f"Growing federated trees for up to {plan.settings.rounds} rounds.")
        while not grower.is_done:
            # After a skipped round, validation would be the same sum over other sites.
            if done := _grow(task, grower, state, validate=was_answered):
                yield done
            was_answered = done is not None
        grower.keep_best()
        state.arrays, state.file = grower.arrays(), grower.model_file()
        state.summary = {
            "mode": "federated",
            "cell_noise": task.study.privacy.cell_noise,
            "rounds": progress.rounds,
            "kept_round": progress.steps,
        }

    def refit(self, task: Task, state: MemberState) -> Iterator[Round]:
        if task.study.trees.mode == "central":
            if task.reference and task.reference.held_out.any():
                yield from _fit_centrally(task, state, use_held_out=True)
        elif task.refits:
            grower = Grower.restored(task.schema, _plan(task), state.progress, state.arrays)
            rounds, kept = (int(state.summary[key]) for key in ("rounds", "kept_round"))
            while state.progress.rounds < rounds + grower.rounds_to_refit(kept):
                if done := _grow(task, grower, state, refit=True):
                    yield done
            state.file = grower.model_file()

    def averaged(self, task: Task, files: Sequence[bytes]) -> bytes | None:
        if task.study.trees.mode != "federated":
            return None
        return mean_of_models([file.decode() for file in files]).encode()

    def load(self, data: bytes, manifest: Manifest) -> Forest:
        schema = manifest.inputs
        return Forest.parse(data.decode(), len(schema.input_names), schema.outcome.n_free_scores)

    def cost(self, predictor: Forest, n_inputs: int) -> float:
        return 1e-9 * n_inputs + 1.5e-10 * (predictor.n_leaves + len(predictor.questions.feature))

    def is_class_balanced(self, study: Study) -> bool:
        return study.trees.mode == "federated" and study.trees.class_weights != "none"

    def planned_rounds(self, task: Task) -> int | None:
        return _plan(task).settings.rounds if task.study.trees.mode == "federated" else None

    def warnings(self, task: Task) -> list[str]:
        wanted, depth = _depths(task)
        if task.study.trees.mode != "federated" or depth == wanted:
            return []
        return [
            f"The trees are held to a depth of {depth}: the features have so few combinations "
            "that the histograms of deeper trees could be solved for patients' rows."
        ]


def _bins(task: Task) -> Bins:
    return bins_of(task.schema, task.shared(counted_values))


def _depths(task: Task) -> tuple[int, int]:
    """The depth that is wanted, and that which is safe."""
    patients = sum(task.whole.class_counts()) / task.setup.scope.rows_a_patient
    wanted = task.study.trees.depth or usual_depth(patients)
    # Without noise the cells give the rows away at any depth, and under ε at none.
    if task.privacy_plan or not task.setup.cell_noise:
        return wanted, wanted
    return wanted, min(wanted, safe_depth(task.schema, _fewest_patients(task)))


def _fewest_patients(task: Task) -> float:
    """Whose histograms can be told apart: the folds' differ by one fold's patients."""
    folds = [sum(fold["test"]) for fold in task.whole.fold_rows]
    return min([sum(task.whole.class_counts()), *folds]) / task.setup.scope.rows_a_patient


def _plan(task: Task) -> GrowthPlan:
    settings, counts, seed = task.study.trees, task.class_counts(), task.study.seed
    _, depth = _depths(task)
    if not task.privacy_plan:
        settings, turns = update(settings, depth=depth), usual_turns(counts)
        if noise := task.setup.cell_noise:
            turns = safe_turns(task.schema, _fewest_patients(task), depth, turns)
        return GrowthPlan(settings, counts, seed, noise, sites=task.sites, turns=turns)
    noise = task.privacy_plan.member(settings.rounds)
    sensitivity = longest_terms(task.schema) * math.sqrt(depth * _PRIVATE_DRAWS)
    in_a_cell = noise * sensitivity * spread(task.setup, task.sites)
    return GrowthPlan(settings, counts, seed, in_a_cell, noise, _PRIVATE_DRAWS, task.sites)


def _grow(
    task: Task, grower: Grower, state: MemberState, *, validate: bool = False, refit: bool = False
) -> Round | None:
    try:
        validation = grower.grow(task.ask, validate=validate, refit=refit)
    except RepeatError:
        log.warning("Round %d is skipped: one of its sites is away.", state.progress.rounds)
        return None
    number, state.arrays = state.progress.rounds, grower.arrays()
    is_due = number % _ROUNDS_BETWEEN_CHECKPOINTS == 0
    return Round("refit" if refit else "trees", number, saves=is_due, validation=validation)


def _fit_centrally(task: Task, state: MemberState, *, use_held_out: bool) -> Iterator[Round]:
    reference, schema = task.reference, task.schema
    assert reference
    rows = ~reference.held_out | use_held_out
    task.say(f"Training LightGBM on {rows.sum():,} rows of {reference.source}.")
    state.file = train_trees(
        schema.tree_inputs(reference.table[rows], reference.source),
        reference.labels[rows],
        schema.input_fills,
        len(schema.classes),
        task.study.trees,
        task.study.seed,
    )
    state.summary = {"mode": "central"}
    yield Round("trees", 2 if use_held_out else 1)
