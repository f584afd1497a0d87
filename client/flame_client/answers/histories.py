"""Counts that come from a site's visit histories."""

import numpy as np

from flame_client.site import Session
from flame_common.history_requests import LENGTHS
from flame_common.refusals import Reason, RefusalError
from flame_common.requests import Answer
from flame_common.splits import Part


def outcomes(session: Session) -> Answer:
    histories = session.cohort.histories
    if not histories or histories.outcomes is None:
        raise RefusalError(Reason.REQUEST, "Outcomes were asked for in no conversion study.")
    return {"patients": histories.outcomes}


def follow_up(session: Session) -> Answer:
    if not (histories := session.cohort.histories):
        raise RefusalError(Reason.REQUEST, "Visits were asked for in a study that has none.")
    visits, training = histories.known, session.cohort.parts == Part.TRAIN
    return {
        "longer": (visits.counts[training, None] > np.array(LENGTHS)).sum(axis=0),
        "years": visits.greatest(visits.years)[training].sum(),
    }
