"""Deciding, from the audit log, whether a noisy release fits the study's ε and the site's budget.

A patient is in one part of a run's split, so a run costs the most that any part does. Runs add up.
"""

from flame_client.gate.audit import Charge
from flame_client.gate.history import SentHistory
from flame_client.site.policy import Policy
from flame_common.computations.private import Gradient, NameLevels
from flame_common.data.schema import Number
from flame_common.protocol.accounting import Release, epsilon_of
from flame_common.protocol.masking.circle import Circle, threshold_of
from flame_common.protocol.masking.keys import digest
from flame_common.protocol.refusals import Reason, RefusalError
from flame_common.protocol.requests import Request, Setup
from flame_common.protocol.shared_noise import most_colluders
from flame_common.study.file import update

_ROUNDING = 1 + 1e-9


def account_of(setup: Setup) -> str:
    return digest(setup.run, setup.cohort.model_dump_json()).hex()[:32]


def check_budget(history: SentHistory, policy: Policy, setup: Setup) -> None:
    """Refuse a study at its start rather than run dry half way."""
    epsilon, budget = setup.cohort.privacy.epsilon, policy.epsilon_budget
    if epsilon is None or budget is None:
        return
    spent = history.spent_in_all(except_account=account_of(setup))
    if spent + epsilon > budget * _ROUNDING:
        raise RefusalError(
            Reason.BUDGET,
            f"The study needs ε = {epsilon:g}, and {spent:.3g} of the policy's privacy budget of "
            f"{budget:g} is spent.",
        )


def charge(history: SentHistory, setup: Setup, request: Request, release: str) -> Charge:
    privacy, account = setup.cohort.privacy, account_of(setup)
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
    epsilon = max(epsilon_of(releases, privacy), history.spent(account))
    names_levels = isinstance(request, NameLevels)
    # The part of δ that is set aside for naming levels pays for that once.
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


def share(
    history: SentHistory, policy: Policy, setup: Setup, charge: Charge, circle: Circle, table: str
) -> Charge:
    """The charge for a release to which this site adds only a share of the noise.

    It pays for one total. So a request is answered again with other sites only if the earlier sums
    can never be unmasked: those who answer it again refuse to help, and the rest must be too few.
    """
    sites, min_sites = tuple(circle.seats), setup.scope.min_sites
    if most_colluders(min_sites, len(sites)) < policy.min_sites - 2:
        detail = "The noise would be shared among more sites than the policy's min_sites trusts."
        raise RefusalError(Reason.REQUEST, detail)
    # Asked again, the other sites repeat their noise, and this one's share would not hide a change.
    if any(each.table not in (None, table) for each in history.charges[charge.account].values()):
        raise RefusalError(Reason.CHANGED, "The table has changed since the study began.")
    for earlier in charge.circles:
        helpers = len(set(earlier) - set(sites)) + most_colluders(min_sites, len(earlier))
        if earlier != sites and helpers >= threshold_of(len(earlier), policy.min_sites):
            raise RefusalError(
                Reason.REPEAT,
                "A request came again without so many sites that they could unmask its first sum.",
                subject="\0".join(earlier),
            )
    return update(charge, table=table, circles=tuple(dict.fromkeys([*charge.circles, sites])))
