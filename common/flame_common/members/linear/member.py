"""The linear member."""

from collections.abc import Iterator

from flame_common.data.manifest import Manifest
from flame_common.members.additive.member import fit_linear_privately
from flame_common.members.base import Member, MemberState, Round, Task
from flame_common.members.linear.fitting import converge, plain_design, search_penalty
from flame_common.members.linear.predictor import Linear
from flame_common.study import Study


class LinearMember(Member):
    name, file = "linear", "linear.safetensors"

    def is_wanted(self, study: Study) -> bool:
        return study.has_linear

    def fit(self, task: Task, state: MemberState) -> Iterator[Round]:
        if task.privacy_plan:
            yield from fit_linear_privately(task, state)
            return
        linear, penalty = search_penalty(task, task.shared(plain_design))
        state.file, state.summary = linear.to_bytes(), {"penalty": penalty}
        yield Round("linear")

    def refit(self, task: Task, state: MemberState) -> Iterator[Round]:
        if task.privacy_plan:
            return
        assert state.file
        start, penalty = Linear.parse(state.file, task.schema), float(state.summary["penalty"])
        state.file = converge(task, task.shared(plain_design), start, penalty).to_bytes()
        yield Round("refit")

    def load(self, data: bytes, manifest: Manifest) -> Linear:
        return Linear.parse(data, manifest.inputs)
