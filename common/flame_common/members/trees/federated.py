"""The federated trees' rounds: their noise, log, checkpoints and interruptions."""

import math
from collections.abc import Callable
from typing import Any

from flame_common.computations.trees import longest_terms
from flame_common.members.trees.bins import assume_bins, find_bins
from flame_common.members.trees.grower import Grower, Plan
from flame_common.protocol.privacy_plan import PrivacyPlan
from flame_common.study import Study
from flame_common.study.file import update
from flame_common.system.terminal import PASSING, log
from flame_server.federation.federation import RepeatError
from flame_server.preprocessing import Prepared
from flame_server.run.context import OngoingRun
from flame_server.storage.folder import Checkpoint

_ROUNDS_BETWEEN_CHECKPOINTS = 10  # a round is quicker than saving one
_PRIVATE_ROUNDS, _PRIVATE_DEPTH, _PRIVATE_DRAWS = 30, 2, 3
GROWER_ARRAYS = "grower."


def plan_trees(study: Study, prepared: Prepared) -> Plan:
    settings, counts, sites = study.trees, prepared.class_counts(), len(prepared.sites)
    if not study.privacy.epsilon:
        noise = study.privacy.cell_noise * prepared.scope.rows_a_patient
        settings = update(settings, depth=prepared.tree_depth(study))
        return Plan(settings, counts, study.seed, noise, sites=sites)
    rounds, depth = min(settings.rounds, _PRIVATE_ROUNDS), min(settings.depth, _PRIVATE_DEPTH)
    noise = PrivacyPlan(study.privacy).trees(rounds, beside_network=study.network.model != "none")
    draws = depth * _PRIVATE_DRAWS * sites
    in_a_cell = noise * longest_terms(prepared.inputs) * math.sqrt(draws)
    settings = update(settings, rounds=rounds, depth=depth)
    return Plan(settings, counts, study.seed, in_a_cell, noise, _PRIVATE_DRAWS, sites)


class TreeTraining:
    """`keep` adds the grower's state to the study's, and returns the whole."""

    def __init__(self, run: OngoingRun, keep: Callable[[Checkpoint], Checkpoint]) -> None:
        self._run, self._keep = run, keep
        federation, saved = run.federation, run.resumed
        schema, plan = run.prepared.inputs, plan_trees(run.study, run.prepared)
        self._rounds = plan.settings.rounds
        federation.take_traffic()
        if "grower" in saved.facts:
            arrays = {
                name.removeprefix(GROWER_ARRAYS): array for name, array in saved.arrays.items()
            }
            self._grower = Grower.restored(schema, plan, saved.facts["grower"], arrays)
            return
        if plan.private_noise:
            bins = assume_bins(schema)
        else:
            bins = find_bins(
                federation.sum,
                schema,
                sum(plan.class_counts),
                plan.cell_noise,
                run.prepared.scope.min_rows,
            )
        self._grower = Grower(schema, bins, plan)
        if not plan.private_noise:
            run.end_round("bins", 1, self._checkpoint())

    def run(self) -> tuple[bytes, dict[str, Any]]:
        """Return the model file, and the facts that `refit` and the report need."""
        grower, was_answered = self._grower, True
        log.info("Growing federated trees for up to %d rounds.", self._rounds)
        while not grower.is_done:
            # After a skipped round, validation would be the same sum over other sites.
            was_answered = self._round("trees", validate=was_answered)
        grower.keep_best()
        self._checkpoint()
        facts = {"rounds": grower.progress.rounds, "kept_round": grower.progress.steps}
        log.info("Ran %d rounds, and kept round %d.", *facts.values())
        return grower.model_file(), facts

    def refit(self, facts: dict[str, Any]) -> bytes:
        last = facts["rounds"] + self._grower.rounds_to_refit(facts["kept_round"])
        while self._grower.progress.rounds < last:
            self._round("refit", refit=True)
        return self._grower.model_file()

    def _round(self, phase: str, *, validate: bool = False, refit: bool = False) -> bool:
        progress = self._grower.progress
        try:
            found = self._grower.grow(self._run.federation.sum, validate=validate, refit=refit)
        except RepeatError:
            log.warning("Round %d is skipped: one of its sites is away.", progress.rounds)
            return False
        figures: dict[str, Any] = {"member": "trees"} if refit else {}
        text = f"Trees, round {progress.rounds}"
        if found:
            figures["validation"] = {"of_round": progress.rounds - 1, **found._asdict()}
            text += f"  validation macro-F1 {found.macro_f1:.3f}"
        is_due = not progress.rounds % _ROUNDS_BETWEEN_CHECKPOINTS
        log.info("%s  %d sites", text, self._run.federation.answered, extra=PASSING)
        self._run.end_round(
            phase, progress.rounds, self._checkpoint() if is_due else None, **figures
        )
        return True

    def _checkpoint(self) -> Checkpoint:
        facts, arrays = self._grower.state()
        named = {GROWER_ARRAYS + name: array for name, array in arrays.items()}
        return self._keep(Checkpoint({"grower": facts}, named))
