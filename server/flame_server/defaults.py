"""Defaults that depend on other settings, or on whether the coordinator can have rows."""

from flame_common.errors import FlameError
from flame_common.settings_file import update
from flame_common.study import Study

_WARM_START_EPOCHS = 20
_SERVER_MOMENTUM = 0.8


def resolve_defaults(study: Study, *, may_pool: bool) -> Study:
    network, trees = study.network, study.trees
    has_rows = (may_pool and not study.privacy.epsilon) or bool(trees.reference)
    mode = trees.mode or ("central" if has_rows else "none")
    epochs = network.warm_start_epochs
    if epochs is None or network.model == "none":
        epochs = _WARM_START_EPOCHS if trees.reference and network.model != "none" else 0
    if not has_rows and (mode == "central" or epochs or network.model == "none"):
        needy = "network.warm_start_epochs" if epochs and mode == "none" else "trees.mode=central"
        why = "privacy.epsilon cannot cover pooled rows" if may_pool else "rows are never pooled"
        raise FlameError(
            f"{needy} needs the coordinator's own table, since {why}. "
            "Set trees.reference, or train the network alone."
        )
    momentum = network.server_momentum
    if momentum is None:  # SCAFFOLD's variates lag a round, and momentum makes that oscillate
        momentum = 0.0 if network.strategy == "scaffold" else _SERVER_MOMENTUM
    network = update(network, warm_start_epochs=epochs, server_momentum=momentum)
    if study.privacy.epsilon and (mode == "none" or network.model == "none"):
        # Only fusion would use validation rows, so they train instead.
        study = update(study, split=update(study.split, validation=0.0))
    return update(study, trees=update(trees, mode=mode), network=network)
