"""Counts of the patients whom a study leaves out, and of those whom it analyses."""

import numpy as np

from flame_client.answers.registry import answer
from flame_client.site.patients import one_row_each
from flame_client.site.session import Session
from flame_common.computations.inclusion import CountExcluded, CountFlow, ScreenRules
from flame_common.computations.table1 import n_strata
from flame_common.data.inclusion import Screening
from flame_common.data.splits import Part
from flame_common.protocol.refusals import Reason, RefusalError
from flame_common.protocol.requests import Answer


def _screening(session: Session, rules: int) -> Screening:
    screening = session.cohort.screening
    if not screening or len(screening.rules) < rules:
        raise RefusalError(Reason.REQUEST, "A request counts more rules than the study has.")
    return screening


@answer.register
def screen_rules(request: ScreenRules, session: Session) -> Answer:
    return {"patients": _screening(session, request.rules).excluded_patients[: request.rules]}


@answer.register
def count_excluded(request: CountExcluded, session: Session) -> Answer:
    screening = _screening(session, request.starts[-1] + 1)
    return {"patients": np.add.reduceat(screening.excluded_patients, request.starts)}


@answer.register
def count_flow(request: CountFlow, session: Session) -> Answer:
    cohort, screening = session.cohort, _screening(session, 0)
    rows, parts, _ = one_row_each(session)
    patients = np.zeros((len(Part), n_strata(session.setup.inputs)))
    np.add.at(patients, (parts, rows.labels), 1)
    if histories := cohort.histories:
        read, unlabelled = len(histories.everyone.frame), cohort.unlabelled
    else:
        read, unlabelled = len(screening.labelled), screening.unlabelled_patients
    return {"patients": patients, "unlabelled": unlabelled, "rows": read}
