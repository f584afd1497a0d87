"""The finished model's figures on the sites' test rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from flame_common.errors import QuorumError
from flame_common.members.base import Task
from flame_common.model import Model
from flame_common.scoring import Protection, score_model
from flame_common.scoring.figures import Figures, HeadlineAuc
from flame_common.scoring.hospitals import headline_auc, ranking_key
from flame_common.scoring.outcomes import score_outcome
from flame_common.scoring.outcomes.figures import OutcomeFigures
from flame_common.scoring.uncertainty import across_folds
from flame_common.system.terminal import log
from flame_server.analyses.hospitals import compare_hospitals
from flame_server.analyses.subgroups import add_subgroups
from flame_server.federation.federation import Federation


def evaluate(federation: Federation, task: Task, model: Model) -> Figures | OutcomeFigures | None:
    """None if no site has test rows."""
    protection = Protection.of(federation.setup, task.epsilon_noise, lambda: federation.answered)
    protection = replace(protection, expected_rows=sum(task.rows["train"]) / 4)
    if task.schema.scored:
        found = score_outcome(federation.sum, model, protection)
        if found and found["kind"] == "survival" and not found["withheld"]:
            if found["sites"] > 1:
                found["hospitals"] = compare_hospitals(found, federation, model, task.study)
            found["headline_auc"] = _headline(found, federation, model)
        return found
    if figures := score_model(federation.sum, model, task.study.seed, protection):
        try:
            add_subgroups(figures, federation, model, task.study)
        except QuorumError as error:  # the overall figures stand without them
            log.warning("There are no figures by subgroup. %s", error)
            figures["lost_subgroups"] = True
        if figures["sites"] > 1:
            figures["hospitals"] = compare_hospitals(figures, federation, model, task.study)
        figures["headline_auc"] = _headline(figures, federation, model)
    return figures


def _headline(
    figures: Mapping[str, Any], federation: Federation, model: Model
) -> HeadlineAuc | None:
    """Under cross-validation, it first widens the intervals of the AUC or C-index in place."""
    if model.folds and federation.setup.cohort.is_folded:
        key = ranking_key(figures)
        for own in figures["models"].values():
            if own["intervals"][key]:
                own["intervals"][key] = across_folds(own[key], own["intervals"][key])
        if mean := figures.get("hospitals", {}).get("figures", {}).get(key, {}).get("mean"):
            mean["interval"] = across_folds(mean["value"], mean["interval"])
    return headline_auc(figures)
