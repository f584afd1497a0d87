"""Counts that come from a site's visit histories."""

import numpy as np

from flame_client.answers.registry import answer
from flame_client.site.session import Session
from flame_common.computations.histories import LENGTHS, SPANS, FollowUp, Outcomes
from flame_common.data.splits import Part
from flame_common.protocol.refusals import Reason, RefusalError
from flame_common.protocol.requests import Answer


@answer.register
def outcomes(request: Outcomes, session: Session) -> Answer:
    histories = session.cohort.histories
    if not histories or histories.outcomes is None:
        raise RefusalError(Reason.REQUEST, "Outcomes were asked for in no conversion study.")
    return {"patients": histories.outcomes}


@answer.register
def follow_up(request: FollowUp, session: Session) -> Answer:
    if not (histories := session.cohort.histories):
        raise RefusalError(Reason.REQUEST, "Visits were asked for in a study that has none.")
    visits, training = histories.known, session.cohort.parts == Part.TRAIN
    nearest = np.searchsorted(np.sqrt(2) * SPANS[:-1], visits.greatest(visits.years)[training])
    return {
        "longer": (visits.counts[training, None] > np.array(LENGTHS)).sum(axis=0),
        "spans": np.bincount(nearest, minlength=len(SPANS)),
    }
