"""What the site could have trained by itself, beside the federated model on its own test rows."""

import numpy as np
from numpy.typing import NDArray

from flame_client import answers
from flame_client.answers import fusion
from flame_client.answers.predictions import by_member
from flame_client.site.session import Session
from flame_common.computations.alone import Comparison, Headline, TrainAlone
from flame_common.computations.fusion import PULL_TO_EVEN, Sweep
from flame_common.data.splits import Part
from flame_common.members.linear.fitting import converge, search_penalty
from flame_common.members.trees.bins import find_bins
from flame_common.members.trees.grower import Grower, Plan
from flame_common.model import Member, Model
from flame_common.numerics.metrics import auc, class_metrics
from flame_common.numerics.scores import confusion, score_histograms
from flame_common.protocol.requests import SumRequest
from flame_common.protocol.sums import Totals


def compare(session: Session, request: TrainAlone) -> Comparison:
    test = session.rows(Part.TEST).of_known_class()
    if not len(test.labels) or not len(session.rows(Part.TRAIN).of_known_class().labels):
        return Comparison()
    federated = request.model()
    figures = {}
    for name, model in {"alone": _own_model(session, request), "federated": federated}.items():
        fused = model.fuse(by_member(model, test))
        figures[name] = _headline(test.labels, fused, model.decide(fused))
    return Comparison(rows=len(test.labels), **figures)


def _own_model(session: Session, request: TrainAlone) -> Model:
    """The federation's trees and linear member, with this site's sums for the federation's."""

    def ask(request: SumRequest) -> Totals:
        answer = answers.summands(request, session)
        return {name: np.asarray(values, np.float64) for name, values in answer.items()}

    schema, labels = session.setup.inputs, session.rows(Part.TRAIN).of_known_class().labels
    counts = tuple(np.bincount(labels, minlength=len(schema.classes)).tolist())
    setup = session.setup.without_noise()
    plan = Plan(request.trees, counts, session.setup.cohort.seed)
    grower = Grower(schema, find_bins(ask, schema, len(labels), noise=0), plan)
    while not grower.is_done:
        grower.grow(ask)
    grower.keep_best()
    linear, penalty = search_penalty(ask, setup, counts, penalty=None)

    def model(share_of_trees: float) -> Model:
        files: dict[Member, bytes] = {"trees": grower.model_file(), "linear": linear.to_bytes()}
        weights = {"trees": share_of_trees, "linear": 1 - share_of_trees}
        return Model(request.model().manifest, files).with_manifest(
            weights=weights, calibrations={}, decision_weights=()
        )

    # With two members the least Brier score has a closed form.
    sweep = Sweep.carrying(model(0.5), members=("trees", "linear"), candidates=())
    products = fusion.on_rows(session.rows(Part.VALIDATION).of_known_class(), sweep)[
        "error_products"
    ]
    (of_trees, shared), (_, of_linear) = np.asarray(products) + PULL_TO_EVEN * np.eye(2)
    share = np.clip((of_linear - shared) / (of_trees + of_linear - 2 * shared), 0, 1)
    for _ in range(grower.rounds_to_refit(grower.progress.steps)):
        grower.grow(ask, refit=True)
    linear = converge(ask, setup, linear, penalty, counts, refit=True)
    return model(float(share))


def _headline(
    labels: NDArray[np.intp], probabilities: NDArray[np.float64], predicted: NDArray[np.intp]
) -> Headline:
    """Over the site's own classes: one slip into a class that it lacks must not halve its F1."""
    f1 = class_metrics(confusion(labels, predicted, probabilities.shape[1]))["f1"]
    histograms = score_histograms(labels, probabilities)
    aucs = [auc(others, own) for others, own in histograms if others.any() and own.any()]
    return Headline(
        macro_f1=float(f1[np.unique(labels)].mean()),
        accuracy=float(np.mean(predicted == labels)),
        roc_auc=float(np.mean(aucs)) if aucs else None,
    )
