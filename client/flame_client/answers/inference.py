"""A site's part in the unpenalised regression. Its intercept and its risk sets stay here."""

from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np

from flame_client.answers.registry import answer
from flame_client.site.session import Rows, Session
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
from flame_common.numerics.likelihoods import Contributions, Likelihood
from flame_common.numerics.newton import Floats
from flame_common.protocol.requests import Answer
from flame_common.protocol.sums import Bound
from flame_common.study.file import update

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
    scores = _Sample.of(request, session).contributions().scores
    return {"score": _total(scores, request.score_limits(session.setup.inputs))}


@answer.register
def regression_curvature(request: RegressionCurvature, session: Session) -> Answer:
    roots = _Sample.of(request, session).contributions().roots @ request.arrays["basis"]
    roots /= np.maximum(np.linalg.norm(roots, axis=1, keepdims=True), 1)
    return {"curvature": (roots.T @ roots)[np.triu_indices(len(request.terms))]}


@answer.register
def regression_information(request: RegressionInformation, session: Session) -> Answer:
    held = _Sample.of(request, session)
    wide = _Sample.of(request, session, is_wide=True)
    along = wide.contributions(request.arrays["basis"])
    gained = (wide.contributions().scores - held.contributions().scores) * (
        wide.inputs != held.inputs
    )
    limits = {"drift": MOST_DRIFT, "dispersion": likelihoods.LARGEST_RESIDUAL**2}
    return {
        "information": _total(along.information, MOST_INFORMATION),
        "beyond": _total(gained, request.bounds(session.setup.inputs)),
        **{name: _total(own, limits[name]) for name, own in along.checks.items()},
    }


def _total(of_patients: Floats, limit: Bound) -> Floats:
    return np.asarray(of_patients.clip(-limit, limit).sum(axis=0))


@dataclass(frozen=True)
class _Sample:
    """The patients of one regression."""

    request: RegressionSum
    inputs: Floats
    likelihood: Likelihood

    @classmethod
    def of(cls, request: RegressionSum, session: Session, *, is_wide: bool = False) -> "_Sample":
        first, _ = _patients(request, session)
        if (key := (cls, request.classes)) not in first.kept:
            first.kept[key] = first.take(np.flatnonzero(np.isin(first.labels, request.classes)))
        rows: Rows = first.kept[key]
        if "coefficients" in request.arrays:
            likelihood = _likelihood(request, rows)
        else:
            zeros = np.zeros(len(rows.labels))
            likelihood = partial(likelihoods.least_squares, values=zeros, by_site=request.by_site)
        return cls(request, _terms(rows, request.terms, is_wide), likelihood)

    def contributions(self, basis: Floats | None = None) -> Contributions:
        coefficients = self.request.arrays.get("coefficients", np.zeros(self.inputs.shape[1]))
        inputs = self.inputs if basis is None else self.inputs @ basis
        return self.likelihood(inputs, self.inputs @ coefficients)


def _likelihood(request: RegressionSum, rows: Rows) -> Likelihood:
    events = rows.labels == request.event
    return partial(likelihoods.logistic, events=events, by_site=request.by_site)


def _patients(request: RegressionCounts | RegressionSum, session: Session) -> tuple[Rows, Rows]:
    """Each patient's first row among those within the study's scope, and then their other rows."""
    if (key := (_patients, request.refit, request.with_test)) not in session.kept:
        rows = session.training_rows(request.refit)
        if request.with_test:
            rows = rows.followed_by(session.rows(Part.TEST).within(session.setup.scope))
        first = np.unique(rows.patients, return_index=True)[1]
        further = np.flatnonzero(~rows.table.index.isin(rows.table.index[first]))
        session.kept[key] = rows.take(first), rows.take(further)
    return cast(tuple[Rows, Rows], session.kept[key])


def _terms(rows: Rows, terms: tuple[int, ...], is_wide: bool = False) -> Floats:
    if (key := (_terms, is_wide)) not in rows.kept:
        schema = rows.setup.inputs
        if is_wide:
            schema = update(schema, features=tuple(map(_widened, schema.features)))
        owners = np.array(schema.input_features)
        inputs = schema.network_inputs(rows.table, rows.source)[:, : len(owners)]
        others = np.ones((len(inputs), len(schema.features) + 1), np.float32)
        for at, feature in enumerate(schema.features):
            own = owners == at
            if not isinstance(feature, Number):
                others[:, at] -= inputs[:, own].sum(axis=1)
            elif feature.limits and is_flag(feature):
                low, high = (np.array(feature.limits) - feature.mean) / feature.scale
                inputs[:, own] = ((inputs[:, own] - low) / (high - low)).clip(0, 1)
        rows.kept[key] = np.hstack([inputs, others])
    return np.asarray(rows.kept[key][:, list(terms)], np.float64)


def _widened(feature: Feature) -> Feature:
    if not isinstance(feature, Number) or is_flag(feature) or not feature.reached:
        return feature
    low, high = feature.reached
    margin = _WIDER_MARGIN * (high - low)
    return update(feature, limits=(low - margin, high + margin))
