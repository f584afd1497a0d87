"""The few answers that are not sums, and so leave in the clear."""

from flame_client.answers import alone, hospitals, labels, private
from flame_client.answers.description import describe, usable_columns
from flame_client.gate.guard import Guard
from flame_client.gate.label_key import deal_key
from flame_client.gate.outgoing import Outgoing, as_keys, in_clear
from flame_client.results import keep_results
from flame_client.site import advice
from flame_client.site.policy import Policy
from flame_client.site.session import Session
from flame_common.computations.alone import Comparison, TrainAlone
from flame_common.computations.control import Deliver, Receipt
from flame_common.computations.histories import CanScore
from flame_common.computations.hospitals import OwnFigures, Released
from flame_common.computations.labels import DealKey, Describe, NameLabels, Notify
from flame_common.computations.private import NameLevels
from flame_common.model import Model
from flame_common.numerics.counts import count_patients
from flame_common.protocol.refusals import Reason, RefusalError
from flame_common.system.terminal import log, some
from flame_common.transport.wire import Order

_MOST_COLUMNS = 100


def respond(guard: Guard, session: Session, order: Order) -> Outgoing:
    request, policy = order.request, guard.policy
    match request:
        case Describe():
            guard.check_sites(order, order.sites)
            advice.warn(advice.on_rare_labels(session.cohort, policy.min_patients))
            columns = usable_columns(session.cohort, policy)
            log.info("It may learn from these columns: %s.", some(columns, _MOST_COLUMNS))
            return in_clear(describe(session.cohort, policy))
        case DealKey():
            return as_keys(deal_key(guard, session, request))
        case NameLabels():
            _check_naming(policy, session, request)
            return in_clear(labels.name_labels(request, session))
        case Notify():
            advice.warn(advice.on_disagreements(session.cohort, request))
            return in_clear(Receipt())
        case CanScore():
            guard.check_sites(order, order.sites)
            return in_clear(Receipt())
        case Deliver():
            session.site.receive(session, model := Model.carried_by(request))
            if folder := session.site.model_folder(session.setup):
                keep_results(folder, session, request, model)
            return in_clear(Receipt())
        case TrainAlone():
            return in_clear(_compare(policy, session, request))
        case OwnFigures():
            may_release = _may_release(policy, session)
            return in_clear(hospitals.release(request, session) if may_release else Released())
        case NameLevels():
            named = [name for name in request.columns if name != order.setup.cohort.target]
            policy.check_features(session.cohort, named)
            random, charge = guard.charge(session, order)
            levels = private.name_levels(session, request, random, policy.min_patients)
            return in_clear(levels, charge=charge)
    raise RefusalError(Reason.REQUEST, f"This site has no answer to {type(request).__name__}.")


def _check_naming(policy: Policy, session: Session, request: NameLabels) -> None:
    counted = request.counted
    if session.setup.cohort.privacy.epsilon:
        raise RefusalError(Reason.BUDGET, "The study states an ε, which exact counts would break.")
    if counted.min_patients < policy.min_patients:
        detail = f"A request would name labels of fewer than {policy.min_patients} patients."
        raise RefusalError(Reason.REQUEST, detail)
    policy.check_sites(len(counted.key.sites))
    policy.check_features(session.cohort, session.present(counted.columns))


def _compare(policy: Policy, session: Session, request: TrainAlone) -> Comparison:
    try:
        comparison = alone.compare(session, request)
    except Exception:  # a refusal here would make the site leave just before its model comes
        log.exception("This site's own model could not be trained. The study goes on.")
        return Comparison()
    session.site.note_comparison(session, comparison)
    return comparison.released() if _may_release(policy, session) else Comparison()


def _may_release(policy: Policy, session: Session) -> bool:
    if not policy.release_metrics or session.setup.cohort.privacy.epsilon:
        return False
    return count_patients(session.scored_rows.patients) >= policy.min_patients
