"""The finished model's figures on the sites' test rows."""

from dataclasses import replace

from flame_common.errors import QuorumError
from flame_common.members.base import Task
from flame_common.model import Model
from flame_common.scoring import Protection, score_model
from flame_common.scoring.figures import Figures
from flame_common.scoring.hospitals import headline_auc
from flame_common.scoring.outcomes import score_outcome
from flame_common.scoring.outcomes.figures import OutcomeFigures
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
            found["headline_auc"] = headline_auc(found)
        return found
    if figures := score_model(federation.sum, model, task.study.seed, protection):
        try:
            add_subgroups(figures, federation, model, task.study)
        except QuorumError as error:  # the overall figures stand without them
            log.warning("There are no figures by subgroup. %s", error)
            figures["lost_subgroups"] = True
        if figures["sites"] > 1:
            figures["hospitals"] = compare_hospitals(figures, federation, model, task.study)
        figures["headline_auc"] = headline_auc(figures)
    return figures
