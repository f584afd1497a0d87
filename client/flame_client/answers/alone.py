"""What the site could have trained by itself, beside the federated model on its own test rows."""

import numpy as np

from flame_client import answers
from flame_client.answers.predictions import by_member
from flame_client.site.session import Rows, Session
from flame_common.computations.alone import Comparison, Headline, TrainAlone
from flame_common.data.splits import Part
from flame_common.fitting import fit_model
from flame_common.members.base import Task
from flame_common.model import Model
from flame_common.protocol.requests import SumRequest
from flame_common.protocol.sums import Measured, Totals
from flame_common.scoring import score_rows
from flame_common.study import Study


def compare(session: Session, request: TrainAlone) -> Comparison:
    test = session.rows(Part.TEST).of_known_class()
    if not len(test.labels) or not len(session.rows(Part.TRAIN).of_known_class().labels):
        return Comparison()
    federated = Model.carried_by(request)
    alone = federated if request.is_only_site else own_model(session, request)
    return Comparison(
        rows=len(test.labels), federated=_headline(federated, test), alone=_headline(alone, test)
    )


def own_model(session: Session, request: TrainAlone) -> Model:
    """The federation's pipeline over this site's own sums. They never leave, so need no noise."""
    session = Session(session.site, session.setup.without_noise(), session.cohort)
    setup, schema = session.setup, session.setup.inputs

    def ask(request: SumRequest) -> Totals:
        answer, layout = answers.summands(request, session), request.layout(schema)
        values = {name: a.values if isinstance(a, Measured) else a for name, a in answer.items()}
        return layout.decode(layout.encode(values, sites=1))

    def class_counts(part: Part) -> tuple[int, ...]:
        return tuple(np.bincount(session.rows(part).labels, minlength=len(schema.classes)).tolist())

    members = request.model_dump(include={"network", "trees", "linear", "fusion"})
    study = Study(**setup.cohort.model_dump(), **members)
    rows = {"train": class_counts(Part.TRAIN), "validation": class_counts(Part.VALIDATION)}
    return fit_model(Task(ask, setup, study, rows))


def _headline(model: Model, test: Rows) -> Headline:
    """Over the site's own classes: one slip into a class that it lacks must not halve its F1."""
    as_trained = by_member(model.with_manifest(calibrations={}), test)
    fused = score_rows(model, as_trained, test.labels)["models"]["fused"]
    f1 = [figures["f1"] for figures in fused["per_class"].values() if figures["support"]]
    return Headline(
        macro_f1=float(np.mean(f1)), accuracy=fused["accuracy"], roc_auc=fused["roc_auc"]
    )
