"""Whether joining paid: each site's own model beside the federated one, where the site tells."""

from typing import Any

from flame_common.computations.alone import Comparison, TrainAlone
from flame_common.members.base import Task
from flame_common.members.network.defaults import settings_for
from flame_common.model import Model
from flame_common.study import AdditiveSettings, NetworkSettings, TreeSettings
from flame_common.study.defaults import resolve_trees
from flame_common.study.file import update
from flame_server.federation.federation import Federation

# The answer is a whole training, not one round. This is several times what a core needs.
_SECONDS_A_VALUE_AND_CLASS = 2e-5
_SECONDS_A_ROW_AND_EPOCH = 2e-3


def compare_with_sites_alone(federation: Federation, task: Task, model: Model) -> dict[str, Any]:
    """With the study's members, but a network only if it is the only one: it takes far longer."""
    study, schema, rows = task.study, task.schema, sum(task.rows["train"])
    trees = study.trees
    if trees.mode == "central":
        trees = resolve_trees(TreeSettings(), "federated")
    network = NetworkSettings(model="none")
    seconds = _SECONDS_A_VALUE_AND_CLASS * rows * len(schema.features) * len(schema.classes)
    if list(model.members) == ["network"]:
        network, planned = study.network, settings_for(task)
        seconds += _SECONDS_A_ROW_AND_EPOCH * rows * planned.rounds * planned.local_epochs
    # Under ε the linear member stands in for the additive one.
    has_linear = study.has_linear or (study.has_additive and bool(task.privacy_plan))
    request = TrainAlone.carrying(
        model,
        network=network,
        trees=update(trees, reference=None),
        linear=update(study.linear, enabled=has_linear),
        additive=AdditiveSettings(enabled="additive" in model.members and not task.privacy_plan),
        fusion=study.fusion,
        is_only_site=task.sites == 1 and not task.reference,
    )
    answers = federation.offer(request, Comparison, seconds)
    return {name: answer.model_dump() for name, answer in answers.items() if answer.rows}
