"""The network as a member. Its training and its predictor import torch, and so wait until used."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import safetensors.numpy

from flame_common.data.manifest import Manifest
from flame_common.members.base import Member, MemberState, Round, Task
from flame_common.members.network.defaults import resolve_network, settings_for
from flame_common.study import Study

if TYPE_CHECKING:
    from flame_common.networks.base import FlatNetwork


class NetworkMember(Member):
    name, file, reads_visits = "network", "network.safetensors", True

    def is_wanted(self, study: Study) -> bool:
        return study.network.model != "none"

    def fit(self, task: Task, state: MemberState) -> Iterator[Round]:
        from flame_common.members.network.training import fit_network

        return fit_network(task, state)

    def refit(self, task: Task, state: MemberState) -> Iterator[Round]:
        from flame_common.members.network.training import refit_network

        return refit_network(task, state)

    def load(self, data: bytes, manifest: Manifest) -> "FlatNetwork":
        from flame_common.networks import load_network

        try:
            return load_network(
                manifest.architecture, manifest.inputs, safetensors.numpy.load(data)
            )
        except (RuntimeError, TypeError) as error:  # how torch refuses arrays that do not fit
            raise ValueError from error

    def cost(self, predictor: "FlatNetwork", n_inputs: int) -> float:
        from flame_common.networks.cost import multiplications

        return 1e-9 * n_inputs + 4e-11 * multiplications(predictor, n_inputs)

    def is_class_balanced(self, study: Study) -> bool:
        return resolve_network(study.network, 0).class_weights != "none"

    def planned_rounds(self, task: Task) -> int:
        return settings_for(task).rounds
