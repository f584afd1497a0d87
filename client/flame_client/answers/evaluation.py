"""How the finished model does on a site's test rows, as counts."""

import numpy as np

from flame_client.answers import subgroups
from flame_client.answers.predictions import by_member
from flame_client.answers.registry import answer
from flame_client.site import Rows, Session
from flame_common.evaluation_requests import Score
from flame_common.requests import Answer
from flame_common.scores import confusion, score_histograms
from flame_common.splits import Part


@answer.register
def _score(request: Score, session: Session) -> Answer:
    return score(session.rows(Part.TEST), request, session.setup.scope.min_patients)


def score(rows: Rows, request: Score, min_patients: int | None = None) -> Answer:
    """Subgroups need the policy's `min_patients`."""
    model = request.model()
    as_trained = by_member(model.with_manifest(calibrations={}), rows)
    scored = [*(as_trained[name] for name in request.members), model.fuse(by_member(model, rows))]
    predicted = [*(p.argmax(axis=1) for p in scored[:-1]), model.decide(scored[-1])]
    n_classes = scored[-1].shape[1]
    found = {
        "confusion": np.array([confusion(rows.labels, each, n_classes) for each in predicted]),
        "histograms": np.array([score_histograms(rows.labels, p, request.n_bins) for p in scored]),
    }
    if request.paired:
        right = np.array(predicted) == rows.labels
        alone, fused = right[:-1], right[-1]
        found["discordant"] = np.stack([fused & ~alone, alone & ~fused], axis=1).sum(axis=2)
    if request.groupings:
        assert min_patients is not None
        fewest = max(min_patients, request.min_group)
        found["subgroups"] = subgroups.confusions(rows, predicted[-1], request.groupings, fewest)
    return found
