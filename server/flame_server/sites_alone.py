"""Whether joining paid: each site's own model beside the federated one, where the site tells."""

from typing import Any

from flame_common.alone_requests import Comparison, TrainAlone
from flame_common.model import Model
from flame_common.settings_file import update
from flame_common.study import Study, TreeSettings
from flame_server.defaults import resolve_trees
from flame_server.federation import Federation


def compare_with_sites_alone(federation: Federation, model: Model, study: Study) -> dict[str, Any]:
    trees = study.trees if study.trees.mode == "federated" else TreeSettings()
    request = TrainAlone.carrying(
        model, trees=resolve_trees(update(trees, reference=None), "federated")
    )
    answers = federation.offer(request, Comparison)
    return {name: answer.model_dump() for name, answer in answers.items() if answer.rows}
