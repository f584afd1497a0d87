"""Showing a study to the operator and, if the policy says so, holding it to what they approved."""

from flame_client.answers.description import usable_columns
from flame_client.gate.guard import Guard
from flame_client.gate.terms import Terms, as_asked_of
from flame_client.gate.waiting import Waiting
from flame_client.site.session import Site
from flame_common.computations.control import Proposal
from flame_common.computations.labels import DealKey
from flame_common.protocol.refusals import Reason, RefusalError
from flame_common.protocol.requests import Setup
from flame_common.system.terminal import log
from flame_common.transport.wire import Order


class UndecidedError(RefusalError):
    """The operator has been told once, so the repeated refusals are not shown."""

    def __init__(self) -> None:
        super().__init__(Reason.APPROVAL, "The study is waiting for approval.")


def on_greeting(guard: Guard, site: Site, setup: Setup, proposal: Proposal) -> str | None:
    """The digest of the approval that lets the run in, if the policy needs one."""
    name, history = guard.kit.name, guard.history
    terms = Terms(cohort=as_asked_of(name, setup.cohort), proposal=proposal)
    is_for_others = not terms.cohort.split.concerns(name)
    if not guard.policy.approval:
        if not is_for_others and setup.run not in history.greeted:
            log.info("%s", terms.describe())
        return None
    if terms.digest in history.approvals:
        return terms.digest
    if is_for_others and setup.run in history.consents:  # the held-out sites' greeting goes to all
        return history.consents[setup.run]
    if not is_for_others:
        guard.policy.check_study(terms.cohort)  # nobody is asked about what the policy rules out
        _ask_operator(guard, site, setup.run, terms)
    raise UndecidedError


def check_request(guard: Guard, order: Order) -> None:
    """Every request repeats the cohort's settings, and a masked sum names its sites."""
    if not guard.policy.approval:
        return
    setup, history = order.setup, guard.history
    text = history.approvals.get(history.consents.get(setup.run, ""))
    approved = Terms.model_validate_json(text) if text else None
    asked = as_asked_of(guard.kit.name, setup.cohort)
    # As text, since the order of `classes` counts.
    if not approved or asked.model_dump_json() != approved.cohort.model_dump_json():
        raise RefusalError(Reason.APPROVAL, "A request is not of a study that was approved here.")
    named = approved.proposal.partners
    if named and (strangers := sorted(_sites_in(order) - set(named))):
        detail = f"A request includes {', '.join(strangers)}, which the approved study does not."
        raise RefusalError(Reason.APPROVAL, detail)


def _sites_in(order: Order) -> set[str]:
    names = set(order.circle.seats) if order.circle else set()
    if isinstance(order.request, DealKey):
        names |= {member.name for member in order.request.members}
    return names


def _ask_operator(guard: Guard, site: Site, run: str, terms: Terms) -> None:
    earlier = Waiting.read(site.state)
    if earlier and earlier.terms.digest == terms.digest and terms.digest in guard.history.shown:
        return
    try:
        cohort = site.session(Setup(run=run, cohort=terms.cohort)).cohort
        columns = usable_columns(cohort, guard.policy)
    except RefusalError as error:  # even that the table does not fit is kept from the coordinator
        log.warning("This study could not use the table as it is. %s", error)
        columns = []
    seen = earlier.seen if earlier else terms.digest
    Waiting(terms=terms, columns=columns, seen=seen).write(site.state)
    guard.history.shown.add(terms.digest)
    folders = f"--kit {guard.kit.folder}"
    if site.state != guard.kit.folder / "state":
        folders += f" --state {site.state}"
    log.info("%s", terms.describe(columns))
    log.info(
        "It gets nothing from this site until you run `flame-client approve %s --digest %s`.",
        folders,
        terms.digest,
    )
