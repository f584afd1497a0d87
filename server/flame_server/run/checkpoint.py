"""All that a run needs to go on after an interruption, and how it is stored."""

import json
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from flame_common.computations.control import Proposal
from flame_common.computations.together import prefixed
from flame_common.errors import FlameError
from flame_common.fitting import FitState
from flame_common.members.base import Arrays, MemberState
from flame_server.preprocessing import Prepared
from flame_server.storage.folder import Saved

_FILE = "file"
_RESULTS_OF_FORMAT_1 = ("test", "importance", "sites_alone", "held_out")


class Checkpoint(BaseModel):
    run: str
    prepared: Prepared
    proposal: Proposal | None = None  # as approved, before the cohort's size decided any setting
    fitting: FitState = Field(default_factory=FitState)
    results: dict[str, Any] = {}  # of the analyses, by their keys in metrics.json

    def _members(self) -> dict[str, MemberState]:
        folds = {number: fold.members for number, fold in enumerate(self.fitting.folds)}
        return self.fitting.members | prefixed(folds)

    def require_resumable(self) -> None:
        if self.prepared.inputs.is_conversion and not self.prepared.inputs.scored:
            raise FlameError(
                "An earlier FLAME started this conversion study without its censored patients, "
                "which overstates the risk, so it cannot be resumed. Start it again with another "
                "--out. The same study file will do."
            )

    def pack(self) -> Saved:
        arrays: Arrays = {}
        for name, member in self._members().items():
            arrays |= {f"{name}/{key}": array for key, array in member.arrays.items()}
            if member.file:
                arrays[f"{name}/{_FILE}"] = np.frombuffer(member.file, np.uint8)
        return Saved(self.model_dump_json(), arrays)

    @classmethod
    def unpack(cls, saved: Saved) -> "Checkpoint":
        saved = _from_format_1(saved) if saved.format_version == 1 else saved
        checkpoint = cls.model_validate_json(saved.facts)
        for name, member in checkpoint._members().items():
            member.arrays = _under(f"{name}/", saved.arrays)
            if _FILE in member.arrays:
                member.file = member.arrays.pop(_FILE).tobytes()
        return checkpoint


def _under(prefix: str, arrays: Arrays) -> Arrays:
    return {key.removeprefix(prefix): a for key, a in arrays.items() if key.startswith(prefix)}


def _from_format_1(saved: Saved) -> Saved:
    """It kept every member's facts and arrays side by side."""
    facts = json.loads(saved.facts)
    network = facts.get("progress") or {"rounds": facts.get("private_rounds", 0)}
    network["best_step"] = network.get("best_round", 0)
    weights = ("weights", "velocity", "variate", "average", "best")
    earlier = {
        "network": (network, {key: saved.arrays[key] for key in weights if key in saved.arrays}),
        "trees": (facts.get("grower", {}), _under("grower.", saved.arrays)),
        "linear": ({}, {}),
    }
    members = {}
    arrays: Arrays = {}
    for name, (progress, own) in earlier.items():
        stage = "fitting"
        if name in saved.arrays:
            stage = "refitted" if name in facts.get("refitted", ()) else "fitted"
            own[_FILE] = saved.arrays[name]
        if own:
            members[name] = {"stage": stage, "progress": progress, "summary": facts.get(name, {})}
            arrays |= {f"{name}/{key}": array for key, array in own.items()}
    converted = {
        "run": facts["run"],
        "prepared": json.loads(facts["prepared"]),
        "fitting": {"members": members, "fusion": facts.get("fusion")},
        "results": {key: facts[key] for key in _RESULTS_OF_FORMAT_1 if key in facts},
    }
    return Saved(json.dumps(converted), arrays)
