"""Counts of the rows and patients that a study's rules leave out."""

import numpy as np
import pandas as pd

from flame_client.answers.registry import answer
from flame_client.site.session import Session
from flame_common.computations.inclusion import CountExcluded, ScreenRules
from flame_common.data.inclusion import Screening
from flame_common.protocol.refusals import Reason, RefusalError
from flame_common.protocol.requests import Answer


def _screening(session: Session, rules: int) -> Screening:
    screening = session.cohort.screening
    if not screening or len(screening.rules) < rules:
        raise RefusalError(Reason.REQUEST, "A request counts more rules than the study has.")
    return screening


@answer.register
def screen_rules(request: ScreenRules, session: Session) -> Answer:
    screening = _screening(session, request.rules)
    first_failed = pd.Series(screening.failed).groupby(screening.patients).min()
    return {"patients": np.bincount(first_failed, minlength=request.rules)[: request.rules]}


@answer.register
def count_excluded(request: CountExcluded, session: Session) -> Answer:
    screening = _screening(session, request.starts[-1] + 1)
    return {"rows": np.add.reduceat(screening.excluded, request.starts)}
