"""A site's part in the unpenalised regression. Its intercept and its risk sets stay here."""

from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np

from flame_client.answers.registry import answer
from flame_client.site.kept import latest
from flame_client.site.rows import Rows
from flame_client.site.session import Session
from flame_common.computations.inference import (
    MOST_DRIFT,
    MOST_INFORMATION,
    RegressionCounts,
    RegressionCurvature,
    RegressionInformation,
    RegressionScore,
    RegressionSum,
    is_flag,
)
from flame_common.data.schema import Feature, Number
from flame_common.data.splits import Part
from flame_common.numerics import likelihoods
from flame_common.numerics.likelihoods import Contributions
from flame_common.numerics.newton import Floats
from flame_common.protocol.requests import Answer
from flame_common.protocol.sums import Bound
from flame_common.study.file import update

_MOST_KNOCK_ON = 0.2  # on the others' information, beside the limit on a patient's own
_WIDER_MARGIN = 1.0  # of the distance between the values that enough patients reach


@answer.register
def regression_counts(request: RegressionCounts, session: Session) -> Answer:
    first, further = _patients(request, session)
    classes = np.eye(len(session.setup.inputs.classes))
    members, tested = classes[first.labels], session.rows(Part.TEST).patients
    repeated = np.unique(np.column_stack([further.patients, further.labels]), axis=0)[:, 1]
    return {
        "patients": members.sum(axis=0),
        "tested": members[np.isin(first.patients, tested)].sum(axis=0),
        "repeated": classes[repeated].sum(axis=0),
        "having": members.T @ _terms(first, request.terms),
    }


@answer.register
def regression_score(request: RegressionScore, session: Session) -> Answer:
    scores = _Sample.of(request, session).contributions().scores()
    return {"score": _total(scores, request.score_limits(session.setup.inputs))}


@answer.register
def regression_curvature(request: RegressionCurvature, session: Session) -> Answer:
    roots = _Sample.of(request, session).contributions(request.arrays["basis"]).roots()
    roots /= np.maximum(np.sqrt(np.einsum("ij,ij->i", roots, roots)), 1)[:, None]
    return {"curvature": (roots.T @ roots)[np.triu_indices(len(request.terms))]}


@answer.register
def regression_information(request: RegressionInformation, session: Session) -> Answer:
    held = _Sample.of(request, session)
    wide = _Sample.of(request, session, is_wide=True)
    along = wide.contributions(request.arrays["basis"])
    gained = wide.contributions().scores()
    gained -= held.contributions().scores()
    gained *= wide.inputs != held.inputs
    limits = {"drift": MOST_DRIFT, "dispersion": likelihoods.LARGEST_RESIDUAL**2, "held": 1}
    # An extreme value would move the residuals of every event that its patient was at risk of.
    checked = held.contributions(request.arrays["basis"]) if request.family == "cox" else along
    return {
        "information": _total(along.information(), MOST_INFORMATION),
        "beyond": _total(gained, request.bounds(session.setup.inputs)),
        **{name: _total(own, limits[name]) for name, own in checked.checks().items()},
    }


def _total(of_patients: Floats, limit: Bound) -> Floats:
    """The terms are overwritten, since a large site has hundreds of megabytes of them."""
    return np.asarray(of_patients.clip(-limit, limit, out=of_patients).sum(axis=0))


@dataclass(frozen=True)
class _Sample:
    """The patients of one regression."""

    request: RegressionSum
    rows: Rows
    inputs: Floats

    @classmethod
    def of(cls, request: RegressionSum, session: Session, *, is_wide: bool = False) -> "_Sample":
        first, _ = _patients(request, session)
        chosen = np.flatnonzero(np.isin(first.labels, request.classes))
        rows = latest(first.kept, cls, request.classes, partial(first.take, chosen))
        terms = partial(_terms, rows, request.terms, is_wide)
        return cls(request, rows, latest(rows.kept, (cls, is_wide), request.terms, terms))

    def contributions(self, basis: Floats | None = None) -> Contributions:
        request, rows, by_site = self.request, self.rows, self.request.by_site
        inputs = self.inputs if basis is None else self.inputs @ basis
        if "coefficients" not in request.arrays:
            zeros = np.zeros(len(inputs))
            return likelihoods.least_squares(inputs, zeros, zeros, by_site=by_site)
        predictor = self.inputs @ request.arrays["coefficients"]
        if request.family == "least squares":
            values = rows.targets[:, 0] / request.scale
            return likelihoods.least_squares(inputs, predictor, values, by_site=by_site)
        events = rows.labels == request.event
        if request.family == "logistic":
            return likelihoods.logistic(inputs, predictor, events, by_site=by_site)
        remoteness = self._remoteness(inputs) if basis is not None and events.any() else None
        return likelihoods.cox(inputs, predictor, rows.values, events, remoteness)

    def _remoteness(self, inputs: Floats) -> Floats:
        squares = (inputs - np.median(inputs, axis=0)) ** 2
        if isinstance(self.request, RegressionCurvature):
            return np.asarray(squares.sum(axis=1) / _MOST_KNOCK_ON)
        return np.asarray(squares.max(axis=1) / (_MOST_KNOCK_ON * MOST_INFORMATION))


def _patients(request: RegressionCounts | RegressionSum, session: Session) -> tuple[Rows, Rows]:
    """Each patient's first row among those within the study's scope, and then their other rows."""
    if (key := (_patients, request.refit, request.with_test)) not in session.kept:
        rows = session.training_rows(request.refit)
        if request.with_test:
            rows = rows.followed_by(session.rows(Part.TEST).within(session.setup.scope))
        first = np.unique(rows.patients, return_index=True)[1]
        further = np.delete(np.arange(len(rows.labels)), first)
        session.kept[key] = rows.take(first), rows.take(further)
    return cast(tuple[Rows, Rows], session.kept[key])


def _terms(rows: Rows, terms: tuple[int, ...], is_wide: bool = False) -> Floats:
    schema = rows.setup.inputs
    if is_wide:
        schema = update(schema, features=tuple(map(_widened, schema.features)))
    owners = np.array(schema.input_features)
    inputs = schema.network_inputs(rows.table(), rows.source)[:, : len(owners)]
    others = np.ones((len(inputs), len(schema.features) + 1), np.float32)
    for at, feature in enumerate(schema.features):
        own = owners == at
        if not isinstance(feature, Number):
            others[:, at] -= inputs[:, own].sum(axis=1)
        elif feature.limits and is_flag(feature):
            low, high = (np.array(feature.limits) - feature.mean) / feature.scale
            inputs[:, own] = ((inputs[:, own] - low) / (high - low)).clip(0, 1)
    return np.hstack([inputs, others]).take(np.array(terms, np.intp), axis=1).astype(np.float64)


def _widened(feature: Feature) -> Feature:
    if not isinstance(feature, Number) or is_flag(feature) or not feature.reached:
        return feature
    low, high = feature.reached
    margin = _WIDER_MARGIN * (high - low)
    return update(feature, limits=(low - margin, high + margin))
