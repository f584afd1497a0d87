"""The settings that a study with `privacy.epsilon` really uses."""

from collections.abc import Mapping
from typing import Any

from flame_common.study import Study
from flame_common.study.base import Settings
from flame_common.study.file import update
from flame_common.study.network_catalogue import recipe_of
from flame_common.system.terminal import log

DP_SGD_MOMENTUM = 0.9
_NETWORK, _BATCH_SIZE = "dnn5", 4096
_MOST_TREE_ROUNDS, _MOST_TREE_DEPTH = 30, 2
_OF_DP_SGD = ("model", "norm", "rounds", "warm_start_epochs")
_OF_A_WARM_START = (
    *("optimiser", "batch_size", "learning_rate", "momentum"),
    *("weight_decay", "clip_norm", "dropout", "class_weights"),
)
_OF_DECISIONS = ("calibrate", "objective", "costs", "recall")

Used = Mapping[str, Mapping[str, Any]]  # by group and key; the group "" is the study's own


def choose_members(study: Study) -> Study:
    """The additive model, unless the study asks for another member that would share the budget."""
    network, trees, privacy = study.network, study.trees, study.privacy
    asks = ("model" in network.model_fields_set, network.rounds, network.warm_start_epochs)
    has_network = network.model != "none" and any((*asks, privacy.batch_size))
    mode = trees.mode or ("central" if trees.reference else "none")
    has_additive = study.additive.enabled
    if has_additive is None:
        has_additive = not (has_network or mode == "federated" or study.has_linear)
        if has_network or mode == "federated":
            log.warning(
                "Under privacy.epsilon the additive model is usually more accurate than a network "
                "or trees. To use it, set network.model=none and trees.mode=none."
            )
    if not (has_additive or has_network or study.has_linear) and mode == "none":
        has_network = True
    model = network.model if "model" in network.model_fields_set else _NETWORK
    return update(
        study,
        network=update(network, model=model if has_network else "none"),
        trees=update(trees, mode=mode),
        additive=update(study.additive, enabled=has_additive),
    )


def as_used(study: Study, given: Study) -> Study:
    """Replace each setting that has no effect by what is used, and name those `given`."""
    unused = []
    for group, values in _used(study).items():
        asked, default = (getattr(each, group) if group else each for each in (given, Study()))
        unused += [
            f"{group}.{key}".lstrip(".")
            for key, value in values.items()
            if getattr(asked, key) not in (value, getattr(default, key))
        ]
        changes = {group: update(getattr(study, group), **values)} if group else values
        study = update(study, **changes)
    if unused:
        log.warning(
            "Under privacy.epsilon these settings have no effect as given, and study.yaml has "
            "what is used: %s.",
            ", ".join(unused),
        )
    if study.privacy.cell_noise != Study().privacy.cell_noise:  # kept, as a policy may ask for it
        log.warning("Under privacy.epsilon, privacy.cell_noise has no effect on the noise.")
    return study


def _used(study: Study) -> Used:
    has_network = study.network.model != "none"
    members = sum((has_network, study.trees.mode != "none", study.has_linear, study.has_additive))
    fusion: dict[str, Any] = {"guard": True}
    if members == 1:
        fusion = _defaults_but(study.fusion, *_OF_DECISIONS)
    return {
        "": {"importance_rows": 0},
        "network": _of_network(study),
        "trees": _of_trees(study),
        "linear": {"penalty": None},
        "fusion": fusion | {"refit": False},
        # Only fusion would use validation rows, so they train instead.
        "split": {"validation": 0.0} if members == 1 else {},
        "privacy": {
            "batch_size": (study.privacy.batch_size or _BATCH_SIZE) if has_network else None
        },
        "report": {"adjust_for": (), "min_group": Study().report.min_group},
    }


def _defaults_but(settings: Settings, *kept: str) -> dict[str, Any]:
    return {key: value for key, value in type(settings)() if key not in kept}


def _of_network(study: Study) -> dict[str, Any]:
    network = study.network
    if network.model == "none":
        return _defaults_but(network, "model") | {"warm_start_epochs": 0}
    used = _defaults_but(network, *_OF_DP_SGD) | {
        "rounds": network.rounds or recipe_of(network.model).rounds,
        "local_epochs": 1,
        "patience": 0,
        "keep": "last",
        "dropout": 0.0,
        "server_momentum": DP_SGD_MOMENTUM,
        "class_weights": "none" if network.class_weights == "none" else "global",
    }
    kept = _OF_A_WARM_START if network.warm_start_epochs else ()
    return {key: value for key, value in used.items() if key not in kept}


def _of_trees(study: Study) -> dict[str, Any]:
    trees = study.trees
    if trees.mode == "none":
        return _defaults_but(trees, "mode", "reference")
    if trees.mode == "central":
        return {}
    return _defaults_but(trees, "mode", "reference", "learning_rate", "class_weights") | {
        "rounds": min(trees.rounds, _MOST_TREE_ROUNDS),
        "depth": min(trees.depth or _MOST_TREE_DEPTH, _MOST_TREE_DEPTH),
        "feature_fraction": 1.0,
        "patience": 0,
    }
