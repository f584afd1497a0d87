"""What the site could have trained by itself, beside the federated model on its own test rows."""

import numpy as np
from pydantic import Field

from flame_client import answers
from flame_client.answers.own_figures import Interval, Scored, gain_intervals
from flame_client.site.session import Session
from flame_common.computations.alone import Comparison, TrainAlone
from flame_common.data.splits import Part
from flame_common.fitting import fit_model
from flame_common.members.base import Task
from flame_common.model import Model
from flame_common.protocol.requests import SumRequest
from flame_common.protocol.sums import Measured, Totals
from flame_common.study import Study


class OwnComparison(Comparison):
    """With what stays at the site under any policy."""

    members: tuple[str, ...] = ()  # of the site's own model
    gains: dict[str, Interval] = Field({})  # by figure: federated less alone

    def released(self) -> Comparison:
        return Comparison(rows=self.rows, alone=self.alone, federated=self.federated)


def compare(session: Session, request: TrainAlone) -> OwnComparison:
    """Under cross-validation in the first fold alone, since each is a whole training."""
    model = Model.carried_by(request)
    if model.folds:
        model, session = model.folds[0], session.for_model(0)
    test = session.rows(Part.TEST).of_known_class()
    if not len(test.labels) or not len(session.rows(Part.TRAIN).of_known_class().labels):
        return OwnComparison()
    own = model if request.is_only_site else own_model(session, request)
    federated, alone = Scored.of(model, test), Scored.of(own, test)
    return OwnComparison(
        rows=len(test.labels),
        federated=federated.headline(),
        alone=alone.headline(),
        members=tuple(own.members),
        # A simulated site keeps no page to show them on.
        gains=gain_intervals(federated, alone) if session.site.models else {},
    )


def own_model(session: Session, request: TrainAlone) -> Model:
    """The federation's pipeline over this site's own sums. They never leave, so need no noise."""
    session = session.without_noise()
    setup, schema = session.setup, session.setup.inputs

    def ask(request: SumRequest) -> Totals:
        answer, layout = answers.summands(request, session), request.layout(schema)
        values = {name: a.values if isinstance(a, Measured) else a for name, a in answer.items()}
        return layout.decode(layout.encode(values, sites=1))

    def class_counts(part: Part) -> tuple[int, ...]:
        return tuple(np.bincount(session.rows(part).labels, minlength=len(schema.classes)).tolist())

    members = request.model_dump(include={"network", "trees", "linear", "additive", "fusion"})
    study = Study(**setup.cohort.model_dump(), **members)
    rows = {"train": class_counts(Part.TRAIN), "validation": class_counts(Part.VALIDATION)}
    return fit_model(Task(ask, setup, study, rows))
