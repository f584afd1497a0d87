"""The real grower on arrays held in one place."""

import numpy as np
import pandas as pd

from flame_client import answers
from flame_client.site.rows import Rows, SiteTable
from flame_client.site.session import Session
from flame_common.data.schema import Number, Schema
from flame_common.data.splits import Part
from flame_common.members.trees.bins import bins_of, count_values
from flame_common.members.trees.grower import Grower, GrowthPlan
from flame_common.protocol.requests import Setup
from flame_common.study import CohortSettings, TreeSettings
from flame_common.study.defaults import resolve_trees


def pooled(inputs, labels, validation=0):
    """A schema, and a function that sums over these rows. The last `validation` rows validate."""
    table = pd.DataFrame(inputs.astype(np.float64)).add_prefix("x")
    features = [Number(name=name, median=0, mean=0, scale=1) for name in table]
    schema = Schema(classes=[str(c) for c in range(labels.max() + 1)], features=features)
    setup = Setup(run="0" * 32, cohort=CohortSettings(target="y"), inputs=schema).without_noise()
    session, cut = Session(None, setup, None), len(labels) - validation
    for part, rows in ((Part.TRAIN, slice(cut)), (Part.VALIDATION, slice(cut, None))):
        places = np.arange(len(labels))[rows]
        session._rows[part] = Rows(SiteTable(table, setup, "pooled"), places, labels[rows], places)

    def ask(request):
        ask.last = request
        answer = answers.summands(request, session)
        summands = request.summands(schema)
        return {n: np.reshape(answer[n], s.shape).astype(float) for n, s in summands.items()}

    return schema, ask


def grow_pooled(inputs, labels, **settings):
    """The grower when it is done, and its last request."""
    schema, ask = pooled(inputs, labels)
    plan = GrowthPlan(
        resolve_trees(TreeSettings(**settings), "federated"), tuple(np.bincount(labels)), 0
    )
    grower = Grower(schema, bins_of(schema, count_values(ask, schema, len(labels), 0)), plan)
    while not grower.is_done:
        grower.grow(ask)
    return grower, ask.last
