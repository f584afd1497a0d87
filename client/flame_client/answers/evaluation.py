"""How the finished model does on a site's test rows, as counts."""

import numpy as np

from flame_client.answers import subgroups
from flame_client.answers.predictions import by_member
from flame_client.site import Rows
from flame_common.evaluation_requests import Score
from flame_common.requests import Answer
from flame_common.scores import confusion, score_histograms


def score(rows: Rows, request: Score, min_patients: int | None = None) -> Answer:
    """Subgroups need the policy's `min_patients`."""
    model = request.model()
    as_trained = by_member(model.with_manifest(calibrations={}), rows)
    scored = [*(as_trained[name] for name in request.members), model.fuse(by_member(model, rows))]
    predicted = [*(p.argmax(axis=1) for p in scored[:-1]), model.decide(scored[-1])]
    n_classes = scored[-1].shape[1]
    answer = {
        "confusion": np.array([confusion(rows.labels, each, n_classes) for each in predicted]),
        "histograms": np.array([score_histograms(rows.labels, p, request.n_bins) for p in scored]),
    }
    if request.paired:
        right = np.array(predicted) == rows.labels
        alone, fused = right[:-1], right[-1]
        answer["discordant"] = np.stack([fused & ~alone, alone & ~fused], axis=1).sum(axis=2)
    if request.groupings:
        assert min_patients is not None
        fewest = max(min_patients, request.min_group)
        answer["subgroups"] = subgroups.confusions(rows, predicted[-1], request.groupings, fewest)
    return answer
