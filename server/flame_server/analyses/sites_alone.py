"""Whether joining paid: each site's own model beside the federated one, where the site tells."""

from typing import Any

from flame_common.computations.alone import Comparison, TrainAlone
from flame_common.model import Model
from flame_common.study import TreeSettings
from flame_common.study.file import update
from flame_server.run.context import OngoingRun
from flame_server.run.planning import resolve_trees

# The answer is a whole training, not one round. This is several times what a core needs.
_SECONDS_A_VALUE_AND_CLASS = 2e-5


def compare_with_sites_alone(run: OngoingRun, model: Model) -> dict[str, Any]:
    study, schema = run.study, run.prepared.inputs
    trees = study.trees if study.trees.mode == "federated" else TreeSettings()
    request = TrainAlone.carrying(
        model, trees=resolve_trees(update(trees, reference=None), "federated")
    )
    work = sum(run.prepared.rows["train"]) * len(schema.features) * len(schema.classes)
    answers = run.federation.offer(request, Comparison, _SECONDS_A_VALUE_AND_CLASS * work)
    return {name: answer.model_dump() for name, answer in answers.items() if answer.rows}
