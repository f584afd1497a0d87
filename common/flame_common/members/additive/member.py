"""The additive model as a member. Under ε the linear member is fitted in the same way."""

from collections.abc import Generator, Iterator
from dataclasses import asdict

import numpy as np
import safetensors.numpy

from flame_common.computations.additive import AdditiveSum
from flame_common.data.manifest import Manifest
from flame_common.data.schema import Number
from flame_common.errors import RepeatError
from flame_common.members.additive.learning import Learner
from flame_common.members.additive.regression import curved_design, design_of
from flame_common.members.additive.sums import Budget
from flame_common.members.additive.terms import Terms, terms_of
from flame_common.members.base import Member, MemberState, Round, Task
from flame_common.members.linear.fitting import converge, search_penalty
from flame_common.members.linear.predictor import Linear
from flame_common.numerics.curves import Additive, Floats
from flame_common.protocol.shared_noise import spread
from flame_common.study import Study
from flame_common.system.terminal import log

# Beyond so many training rows the trees find the curves themselves, in less time.
_MOST_ROWS = 20_000


def is_outgrown(study: Study, training_rows: int) -> bool:
    return not study.additive.enabled and training_rows > _MOST_ROWS


class AdditiveMember(Member):
    name, file = "additive", "additive.safetensors"
    is_standardised = False

    def is_wanted(self, study: Study) -> bool:
        return study.has_additive

    def fit(self, task: Task, state: MemberState) -> Iterator[Round]:
        if task.privacy_plan:
            model = yield from _learn(task, state, self.name, straight=False)
            state.file = safetensors.numpy.save(asdict(model))
        elif not is_outgrown(task.study, sum(task.whole.class_counts())):
            try:
                _regress(task, state)
            except RepeatError:
                if not task.study.has_linear:
                    raise
                task.say("The additive member is left out, since a site that it needs is away.")
                return
            yield Round(self.name)

    def refit(self, task: Task, state: MemberState) -> Iterator[Round]:
        if task.privacy_plan or not state.file:
            return
        # A resumed study must not count again: the counts could need a site that has left.
        counted = state.arrays["quantiles"], state.arrays["gaps"]
        terms, design = task.shared(lambda _: design_of(task.schema, *counted), key=curved_design)
        start = Linear(state.arrays["weights"], state.arrays["intercepts"])
        state.file = _file(terms, converge(task, design, start, float(state.summary["penalty"])))
        yield Round("refit")

    def load(self, data: bytes, manifest: Manifest) -> Additive:
        arrays, schema = safetensors.numpy.load(data), manifest.inputs
        model = Additive(arrays["knots"], arrays["heights"], arrays["intercepts"])
        if not model.fits(len(schema.input_names), schema.outcome.n_scores):
            raise ValueError("its arrays do not fit the features and classes")
        return model

    def cost(self, predictor: Additive, n_inputs: int) -> float:
        return 1e-9 * n_inputs + 3e-8 * np.count_nonzero(predictor.heights.any(axis=1))


def _regress(task: Task, state: MemberState) -> None:
    terms, design = task.shared(curved_design)
    linear, penalty = search_penalty(task, design, needs_a_sum=True)
    state.arrays, state.summary = design.arrays | asdict(linear), {"penalty": penalty}
    state.file = _file(terms, linear)


def _file(terms: Terms, linear: Linear) -> bytes:
    return safetensors.numpy.save(asdict(terms.model(linear.weights, linear.intercepts)))


def fit_linear_privately(task: Task, state: MemberState) -> Iterator[Round]:
    model = yield from _learn(task, state, "linear", straight=True)
    features = [task.schema.features[position] for position in task.schema.input_features]
    # The linear member's inputs are a level's 0 or 1, and a number's standard score.
    zero, one = np.array(
        [(f.mean, f.mean + f.scale) if isinstance(f, Number) else (0, 1) for f in features]
    ).T
    at_zero = model.logits(zero[None])
    weights = model.logits(zero + np.diag(one - zero)) - at_zero
    state.file = Linear(weights, model.intercepts + at_zero[0]).to_bytes()


def _learn(
    task: Task, state: MemberState, phase: str, *, straight: bool
) -> Generator[Round, None, Additive]:
    """The state holds each total, so a resumed fit works through them again and asks for none."""
    assert task.privacy_plan
    budget = Budget(task.privacy_plan.member(), spread(task.setup, task.sites))
    counts = np.array(task.class_counts(), np.float64)
    steps = Learner(counts, budget).fit(terms_of(task.schema, straight=straight))
    request = next(steps)
    while True:
        if (key := str(request.round)) not in state.arrays:
            state.arrays = {**state.arrays, key: _total(task, request)}
            state.progress.rounds = state.progress.steps = request.round
            yield Round(phase, request.round, saves=True)
        try:
            request = steps.send(state.arrays[key])
        except StopIteration as finished:
            model: Additive = finished.value
            break
    used = np.array(task.schema.input_features)[model.heights.any(axis=(1, 2))]
    state.summary = {"sums": request.round, "features_used": len(set(used))}
    return model


def _total(task: Task, request: AdditiveSum) -> Floats:
    try:
        (total,) = task.ask(request).values()
    except RepeatError:
        log.warning("Round %d is skipped: some of its sites are away.", request.round)
        (summand,) = request.summands(task.schema).values()
        return np.full(summand.shape, np.nan)
    return total
