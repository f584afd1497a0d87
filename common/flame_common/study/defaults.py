"""Defaults that depend on other settings, or on whether the coordinator can have rows."""

from flame_common.errors import FlameError
from flame_common.study import Partition, Study, TreeSettings
from flame_common.study.file import update
from flame_common.study.network_catalogue import recipe_of
from flame_common.study.private import as_used, choose_members

_WARM_START_EPOCHS = 20
_PRIVATE_TREE_RATE = 0.08


def resolve_trees(trees: TreeSettings, mode: str) -> TreeSettings:
    rate, fraction = (0.05, 1.0) if mode == "central" else (0.12, 0.7)
    return update(
        trees,
        mode=mode,
        learning_rate=trees.learning_rate or rate,
        feature_fraction=trees.feature_fraction or fraction,
    )


def check_outcome(study: Study, kind: str | None) -> None:
    """Refuse the settings that this kind of outcome has no use for."""
    if kind in (None, "classes"):
        return
    decides = bool(study.conversion.years)
    for key, is_set in {
        "privacy.epsilon": study.privacy.epsilon,
        "trees.reference": study.trees.reference,
        "trees.mode=central": study.trees.mode == "central",
        "trees.class_weights": study.trees.class_weights != "none",
        "network.warm_start_epochs": study.network.warm_start_epochs,
        "fusion.costs": study.fusion.costs and not decides,
        "fusion.recall": study.fusion.recall and not decides,
        "fusion.guard=false": not study.fusion.guard,
    }.items():
        if is_set:
            what = "a conversion" if decides else repr(study.target)
            raise FlameError(
                f"{key} is only for classes, and {what} is a {kind} outcome. Unset it."
            )


def resolve_partition(study: Study) -> Study:
    """The Cox model is stratified by site, and strata that follow the outcome would bias it."""
    if study.is_dealt and study.outcome.time and "partition" not in study.model_fields_set:
        return update(study, partition=Partition(method="iid"))
    return study


def resolve_defaults(study: Study, *, may_pool: bool) -> Study:
    check_outcome(study, study.outcome.stated_kind)
    study = resolve_partition(study)
    if not study.privacy.epsilon:
        return _resolve(study, may_pool=may_pool)
    return as_used(_resolve(choose_members(study), may_pool=may_pool), given=study)


def _resolve(study: Study, *, may_pool: bool) -> Study:
    network, trees, epsilon = study.network, study.trees, study.privacy.epsilon
    has_network = network.model != "none"
    has_rows = (may_pool and not epsilon) or bool(trees.reference)
    mode = trees.mode or ("central" if trees.reference else "federated")
    epochs = network.warm_start_epochs
    if epochs is None or not has_network:
        epochs = _WARM_START_EPOCHS if trees.reference and has_network else 0
    if not has_rows and (mode == "central" or epochs):
        needy = "trees.mode=central" if mode == "central" else "network.warm_start_epochs"
        why = "privacy.epsilon cannot cover pooled rows" if may_pool else "rows are never pooled"
        raise FlameError(
            f"{needy} needs the coordinator's own table, since {why}. "
            "Set trees.reference, or leave that key unset."
        )
    if epsilon:
        study = update(study, split=study.split.single("privacy.epsilon"))
        if mode == "federated":
            trees = update(trees, learning_rate=trees.learning_rate or _PRIVATE_TREE_RATE)
    elif (mode == "central" or epochs) and not trees.reference:
        study = update(study, split=study.split.single("A study that pools rows"))
    momentum = network.server_momentum
    if momentum is None:  # SCAFFOLD's variates lag a round, and momentum makes that oscillate
        momentum = (
            0.0 if network.strategy == "scaffold" else recipe_of(network.model).server_momentum
        )
    return update(
        study,
        network=update(network, warm_start_epochs=epochs, server_momentum=momentum),
        trees=resolve_trees(trees, mode),
        linear=update(study.linear, enabled=study.has_linear),
    )
