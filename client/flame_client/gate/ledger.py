"""Deciding, from the audit log, whether a noisy release fits the study's ε and the site's budget.

A patient is in one part of a run's split, so a run costs the most that any part does. Runs add up.
"""

from flame_client.gate.audit import Charge
from flame_client.gate.history import SentHistory
from flame_client.site.policy import Policy
from flame_common.computations.private import Gradient, NameLevels
from flame_common.data.schema import Number
from flame_common.protocol.accounting import Release, epsilon_of
from flame_common.protocol.masking.keys import digest
from flame_common.protocol.refusals import Reason, RefusalError
from flame_common.protocol.requests import Request, Setup

_ROUNDING = 1 + 1e-9


def _account(setup: Setup) -> str:
    return digest(setup.run, setup.cohort.model_dump_json()).hex()[:32]


def check_budget(history: SentHistory, policy: Policy, setup: Setup) -> None:
    """Refuse a study at its start rather than run dry half way."""
    epsilon, budget = setup.cohort.privacy.epsilon, policy.epsilon_budget
    if epsilon is None or budget is None:
        return
    spent = history.spent_in_all(except_account=_account(setup))
    if spent + epsilon > budget * _ROUNDING:
        raise RefusalError(
            Reason.BUDGET,
            f"The study needs ε = {epsilon:g}, and {spent:.3g} of the policy's privacy budget of "
            f"{budget:g} is spent.",
        )


def charge(history: SentHistory, setup: Setup, request: Request, release: str) -> Charge:
    privacy, account = setup.cohort.privacy, _account(setup)
    if request.part is None or not request.noise or not privacy.epsilon:
        detail = (
            f"The study states an ε, but a {type(request).__name__} request is not covered by it."
        )
        raise RefusalError(Reason.BUDGET, detail)
    if any(isinstance(f, Number) and not f.text_is_gap for f in setup.inputs.features):
        raise RefusalError(Reason.REQUEST, "A request could fail on a single patient's cell.")
    if any(feature.is_drawn for feature in setup.inputs.features):  # by the row's position
        raise RefusalError(Reason.REQUEST, "A request would let one patient change others' values.")
    if release in history.charges[account]:  # the very same answer again tells nothing new
        return history.charges[account][release]
    rate = request.sample_rate if isinstance(request, Gradient) else 1.0
    releases = history.releases(account, request.part)
    releases[Release(request.noise, rate)] += 1
    epsilon = max(epsilon_of(releases, privacy.delta), history.spent(account))
    names_levels = isinstance(request, NameLevels)
    # The half of δ that is set aside for naming levels pays for that once.
    again = names_levels and any(c.names_levels for c in history.charges[account].values())
    if again or not epsilon <= privacy.epsilon * _ROUNDING:
        detail = (
            f"A request would take the study beyond the ε = {privacy.epsilon:g} that it states."
        )
        raise RefusalError(Reason.BUDGET, detail)
    return Charge(
        account=account,
        release=release,
        part=request.part,
        noise=request.noise,
        sample_rate=rate,
        names_levels=names_levels,
        epsilon=epsilon,
        delta=privacy.delta,
    )
