"""How a model does on a site's validation or test rows, as counts."""

import numpy as np
from numpy.typing import NDArray

from flame_client.site import Rows
from flame_common.model import Member, Model
from flame_common.requests import Answer, Sweep
from flame_common.scores import confusion


def by_member(model: Model, rows: Rows) -> dict[Member, NDArray[np.float64]]:
    # A row on which a member overflows must not decide whether the site answers.
    return {
        member: np.nan_to_num(model.probabilities(member, rows.table, rows.source))
        for member in model.manifest.weights
    }


def sweep(rows: Rows, request: Sweep) -> Answer:
    n_classes = len(rows.setup.inputs.classes)
    members = np.array(list(by_member(request.model(), rows).values()))
    members_right = members.argmax(axis=2) == rows.labels
    confusions, discordant = [], []
    for weights in request.candidates:
        predicted = np.einsum("m,mrc->rc", weights, members).argmax(axis=1)
        confusions.append(confusion(rows.labels, predicted, n_classes))
        differs = members_right != (predicted == rows.labels)
        discordant.append([np.bincount(rows.labels[d], minlength=n_classes) for d in differs])
    return {"confusion": np.array(confusions), "discordant": np.array(discordant)}
