"""A site's part in the regression that gives odds ratios."""

from typing import cast

import numpy as np

from flame_client.answers.linear import _hessian, _loss_and_gradient
from flame_client.answers.registry import answer
from flame_client.site.session import Rows, Session
from flame_common.computations.inference import PatientLoss
from flame_common.data.splits import Part
from flame_common.protocol.requests import Answer


@answer.register
def patient_loss(request: PatientLoss, session: Session) -> Answer:
    rows, weights = _once_each(request, session), request.arrays["weights"]
    found = _loss_and_gradient(rows, weights)
    found["patients"] = np.bincount(rows.labels, minlength=weights.shape[2]).astype(float)
    if request.hessian:
        found["hessian"] = _hessian(rows, weights[:, :1], request.hessian)
    return found


def _once_each(request: PatientLoss, session: Session) -> Rows:
    """Each patient's first row among those within the study's scope."""
    if (key := (_once_each, request.refit, request.with_test)) not in session.kept:
        rows = session.training_rows(request.refit)
        if request.with_test:
            rows = rows.followed_by(session.rows(Part.TEST).within(session.setup.scope))
        session.kept[key] = rows.take(np.unique(rows.patients, return_index=True)[1])
    return cast(Rows, session.kept[key])
