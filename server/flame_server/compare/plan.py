"""From the names that a user asks for to tables of arms, and the jobs that each arm is made of."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

from flame_common.errors import FlameError, suggest
from flame_common.study import NetworkSettings, StrategyName, Study
from flame_common.study.defaults import resolve_defaults
from flame_common.study.file import update, validate
from flame_common.study.network_catalogue import KELM_VARIANTS, network_names
from flame_server.compare.catalogue import (
    ANY_CLASSICAL,
    CATALOGUES,
    CLASSICAL,
    HYBRID_NETWORKS,
    HYBRID_TREES,
)
from flame_server.compare.jobs import Job, job_for, kind_of

COMPARISONS = ("strategies", "hybrids", "ablation", "stability", "alpha")
_FLAME = ("flame", "flame-trees", "flame-linear", "flame-additive")
_QUICK = ("random-forest", "lightgbm")
_SEEDS = 3


@dataclass(frozen=True)
class Arm:
    """A row of a table, for one seed."""

    name: str
    family: str
    study: Study
    jobs: dict[str, Job]
    even: bool = False  # whether the members weigh the same, rather than what the GA finds
    left_out: str | None = None  # why it has no jobs

    @property
    def trained_on(self) -> str:
        """Where the rows must be. A real federation can train only what is `federated`."""
        if self.left_out:
            return ""
        needs = set()
        for job in self.jobs.values():
            study = job.study
            if job.kind == "classical" or job.pooled:
                needs.add("pooled")
            elif study.trees.mode == "central" or study.network.warm_start_epochs:
                needs.add("reference" if study.trees.reference else "pooled")
        return next((need for need in ("pooled", "reference") if need in needs), "federated")


def seeds_of(study: Study) -> range:
    count = study.compare.seeds or (1 if "all" in _asked(study) else _SEEDS)
    return range(study.seed, study.seed + count)


def _asked(study: Study) -> list[str]:
    words = (word for text in study.compare.models for word in text.split(","))
    return [word.strip().casefold().replace("_", "-") for word in words if word.strip()]


def choose(study: Study) -> list[str]:
    """The models and comparisons that the study names, with each group spelt out."""
    members = [_network_of(study), *_FLAME[1:]]
    hybrids = [f"{trees}+{network}" for trees in HYBRID_TREES for network in network_names()]
    own = list(CATALOGUES[kind_of(study)])
    classical = list(dict.fromkeys([*own, *CLASSICAL]))  # those that cannot serve are to be named
    groups: dict[str, Sequence[str]] = {
        "quick": ["flame", *members, own[0], *_QUICK],
        "classical": classical,
        "networks": network_names(),
        "all": [*_FLAME, *network_names(), *classical, *COMPARISONS],
    }
    names = (*groups, *groups["all"], *ANY_CLASSICAL, *hybrids)
    spelling = {name.replace("_", "-"): name for name in names}
    chosen: list[str] = []
    for word in _asked(study) or ["quick"]:
        if word not in spelling:
            known = [*groups, *groups["all"]]
            hint = suggest(word, known) or f" Choose from {', '.join(known)}."
            raise FlameError(f"--models names '{word}', which is no model or comparison.{hint}")
        chosen += groups.get(word, [spelling[word]])
    if "alpha" in chosen and (len(study.data) > 1 or study.site_column or study.split.held_out):
        if "alpha" in _asked(study):
            raise FlameError(
                "The alpha comparison deals one table to sites at random. Give one --data file, "
                "with no --site-column and no split.held_out."
            )
        chosen.remove("alpha")
    return list(dict.fromkeys(chosen))


def _network_of(study: Study) -> str:
    return NetworkSettings().model if study.network.model == "none" else study.network.model


def _with_network(study: Study, **changes: Any) -> Study:
    return update(study, network=update(study.network, **changes))


def _fused(name: str, study: Study) -> Arm:
    """What `flame simulate` would make of the study."""
    study, jobs = resolve_defaults(study, may_pool=True), {}
    members: dict[str, str | None] = {
        "network": None if study.network.model == "none" else study.network.model,
        "trees": None if study.trees.mode == "none" else "flame-trees",
        "linear": "flame-linear" if study.linear.enabled else None,
        "additive": "flame-additive" if study.has_additive else None,
    }
    for member, own_name in members.items():
        if own_name:
            jobs[member] = job_for(member, own_name + "".join(name.partition("@")[1:]), study)
    return Arm(name, "FLAME", study, jobs)


def _alone(member: str, name: str, family: str, study: Study, *, pooled: bool = False) -> Arm:
    if member == "trees" and study.trees.mode == "none":
        study = update(study, trees=update(study.trees, mode=None))
    if pooled:
        given = study.network.model_dump(exclude_none=True) | {"strategy": "fedavg"}
        given |= {"warm_start_epochs": 0, **study.compare.pooled_network}
        study = update(study, network=validate(NetworkSettings, given, "compare.pooled_network"))
    job = job_for(member, name, study, pooled=pooled)
    return Arm(name, family, resolve_defaults(study, may_pool=True), {member: job})


def _model(name: str, study: Study) -> Arm:
    if name == "flame":
        return _fused(name, study)
    if name in _FLAME:
        return _alone(name.removeprefix("flame-"), name, "FLAME member", study)
    if name in ANY_CLASSICAL:
        return Arm(name, "classical", study, {"trees": job_for("classical", name, study)})
    trees, _, network = name.rpartition("+")
    if trees in HYBRID_TREES:
        arm = _model(network, study)
        central = update(arm.study, trees=update(arm.study.trees, mode="central"))
        return Arm(name, "hybrid", central, arm.jobs | _model(trees, study).jobs)
    pooled = study.compare.pool_networks
    return _alone("network", name, "network", _with_network(study, model=name), pooled=pooled)


def _strategies(study: Study) -> list[Arm]:
    network = _network_of(study)
    study = _with_network(study, model=network)
    arms = [_alone("network", f"{network}@pooled", "network", study, pooled=True)]
    for strategy in get_args(StrategyName):
        own = _with_network(study, strategy=strategy)
        if own.network.optimiser == "adam" and not own.network.allows_adam:
            own = _with_network(own, optimiser=None, learning_rate=None)
        arms.append(_alone("network", f"{network}@{strategy}", "network", own))
        if len((fused := _fused(f"flame@{strategy}", own)).jobs) > 1:
            arms.append(fused)
    return arms


def _hybrids(study: Study) -> list[Arm]:
    arms = [_model(name, study) for name in (*HYBRID_TREES, *HYBRID_NETWORKS)]
    for trees in HYBRID_TREES:
        arms += [_model(f"{trees}+{network}", study) for network in HYBRID_NETWORKS]
    papers = _model(f"{HYBRID_TREES[0]}+{HYBRID_NETWORKS[0]}", study)
    return [*arms, replace(papers, name=f"{papers.name}@even", even=True)]


def _stability(study: Study) -> list[Arm]:
    names = ["flame", *(f"{HYBRID_TREES[0]}+{network}" for network in HYBRID_NETWORKS)]
    return [arm for name in names if len((arm := _model(name, study)).jobs) > 1]


def _alphas(study: Study) -> list[Arm]:
    arms = []
    for alpha in sorted(set(study.compare.alphas)):
        own = update(study, partition=update(study.partition, method="dirichlet", alpha=alpha))
        arms.append(fused := _fused(f"flame@alpha={alpha:g}", own))
        for member, job in fused.jobs.items():
            # The regressions' sums do not depend on the dealing.
            if member not in ("linear", "additive") and len(fused.jobs) > 1:
                family = "network" if member == "network" else "FLAME member"
                arms.append(Arm(job.name, family, fused.study, {member: job}))
    return arms


def _serves(name: str, kind: str) -> bool:
    if name in ANY_CLASSICAL:
        return name in CATALOGUES[kind]
    is_hybrid = name.partition("+")[0] in HYBRID_TREES or name in ("hybrids", "stability")
    return kind == "classes" or not is_hybrid


def tables_for(chosen: Sequence[str], study: Study) -> dict[str, list[Arm]]:
    """Each comparison's arms. Single models make up the one called `models`."""
    makers = {
        "strategies": _strategies,
        "hybrids": _hybrids,
        "ablation": lambda study: [_model(name, study) for name in KELM_VARIANTS],
        "stability": _stability,
        "alpha": _alphas,
    }
    served = [name for name in chosen if _serves(name, kind_of(study))]
    models = [_model(name, study) for name in served if name not in makers]
    why = f"Not made for this kind of outcome ({kind_of(study)})."
    models += [Arm(name, "", study, {}, left_out=why) for name in chosen if name not in served]
    tables = {name: make(study) for name, make in makers.items() if name in served}
    return {"models": models, **tables} if models else tables
