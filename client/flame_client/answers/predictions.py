"""How a model does on a site's validation or test rows, as counts."""

import numpy as np
from numpy.typing import NDArray

from flame_client.site import Rows
from flame_common.model import Member, Model
from flame_common.requests import Answer, Score, Sweep
from flame_common.scores import confusion, score_histograms


def _by_member(model: Model, rows: Rows) -> dict[Member, NDArray[np.float64]]:
    # A row on which a member overflows must not decide whether the site answers.
    return {
        member: np.nan_to_num(model.probabilities(member, rows.table, rows.source))
        for member in model.manifest.weights
    }


def sweep(rows: Rows, request: Sweep) -> Answer:
    n_classes = len(rows.setup.inputs.classes)
    members = np.array(list(_by_member(request.model(), rows).values()))
    members_right = members.argmax(axis=2) == rows.labels
    confusions, discordant = [], []
    for weights in request.candidates:
        predicted = np.einsum("m,mrc->rc", weights, members).argmax(axis=1)
        confusions.append(confusion(rows.labels, predicted, n_classes))
        differs = members_right != (predicted == rows.labels)
        discordant.append([np.bincount(rows.labels[d], minlength=n_classes) for d in differs])
    return {"confusion": np.array(confusions), "discordant": np.array(discordant)}


def score(rows: Rows, request: Score) -> Answer:
    model = request.model()
    by_member = _by_member(model, rows)
    scored = [*(by_member[member] for member in request.members), model.fuse(by_member)]
    return {
        "confusion": np.array([confusion(rows.labels, p.argmax(1), p.shape[1]) for p in scored]),
        "histograms": np.array([score_histograms(rows.labels, p, request.n_bins) for p in scored]),
    }
