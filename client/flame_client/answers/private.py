"""A site's answers under `privacy.epsilon`, before the gate adds its noise.

Adding or removing a patient must change an answer by no more than its request's `sensitivity`.
So each patient is represented by one row, and no cell can make an answer fail.
"""

from statistics import NormalDist

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_client.answers import evaluation, fusion, trees
from flame_client.site.secret_random import SecretRandom
from flame_client.site.session import Rows, Session
from flame_common.computations.evaluation import Score
from flame_common.computations.fusion import Sweep
from flame_common.computations.private import (
    MAGNITUDES,
    VALUE_BINS,
    Gradient,
    Histograms,
    Levels,
    NameLevels,
    Survey,
)
from flame_common.computations.trees import Grow
from flame_common.data.schema import Category
from flame_common.data.splits import Part
from flame_common.protocol.requests import Answer, SumRequest
from flame_common.tables import find_column, to_numbers, value_key


def _sample(rows: Rows, random: SecretRandom, rate: float = 1.0) -> NDArray[np.intp]:
    """Poisson sampling of patients at `rate`, each by one of their rows drawn at random."""
    shuffled = np.argsort(random.uniform("row", len(rows.patients)))
    chosen = shuffled[np.unique(rows.patients[shuffled], return_index=True)[1]]
    return chosen[random.uniform("patient", len(chosen)) < rate]


def _one_row_each(session: Session, part: Part, random: SecretRandom) -> Rows:
    rows = session.rows(part)
    return rows.take(_sample(rows, random))


def summands(session: Session, request: SumRequest, random: SecretRandom) -> Answer:
    if isinstance(request, Gradient):
        return _gradient(session, request, random)
    if isinstance(request, Grow):
        return trees.grow(request, session, np.sort(_sample(session.rows(Part.TRAIN), random)))
    assert request.part is not None
    rows = _one_row_each(session, request.part, random)
    match request:
        case Survey():
            return _survey(rows, request)
        case Histograms():
            return _histograms(rows, request)
        case Sweep():
            return fusion.on_rows(rows.of_known_class(), request)
        case Score():
            return evaluation.score(rows.of_known_class(), request)
    raise NotImplementedError(type(request))


def _column(rows: Rows, name: str) -> pd.Series:
    return rows.table[find_column(rows.table.columns, name) or name]


def _count_between(values: NDArray[np.float64], edges: NDArray[np.float64]) -> NDArray[np.intp]:
    bins = np.searchsorted(edges, values[~np.isnan(values)], side="right")
    return np.bincount(bins, minlength=len(edges) + 1)


def _survey(rows: Rows, request: Survey) -> Answer:
    text, magnitudes = [], []
    for name in request.columns:
        column = _column(rows, name)
        magnitudes.append(_count_between(to_numbers(column), MAGNITUDES))
        text.append(column.count() - magnitudes[-1].sum())
    return {"text": np.array(text), "magnitudes": np.array(magnitudes)}


def _histograms(rows: Rows, request: Histograms) -> Answer:
    schema, edges = rows.setup.inputs, iter(request.arrays["edges"])
    levels, bins = [], []
    for feature, column in schema.columns(rows.table, rows.source):
        if isinstance(feature, Category):
            found = feature.positions(column)
            levels += list(np.bincount(found[found >= 0], minlength=len(feature.levels)))
        else:
            bins.append(_count_between(to_numbers(column), next(edges)[1:-1]))
    return {
        "classes": np.bincount(rows.of_known_class().labels, minlength=len(schema.classes)),
        "levels": np.array(levels),
        "bins": np.reshape(bins, (-1, VALUE_BINS)),
    }


def name_levels(
    session: Session, request: NameLevels, random: SecretRandom, min_patients: int
) -> Levels:
    """The Gaussian mechanism with a threshold: one patient's own values pass it with chance δ/2.

    Values are named by their keys, since a spelling could be a single patient's.
    """
    rows = _one_row_each(session, Part.TRAIN, random)
    privacy = session.setup.cohort.privacy
    assert privacy.epsilon
    scale = request.noise * request.sensitivity(session.setup.inputs)
    # The factor 1 + e^ε pays for the chance of passing in both directions of the comparison.
    chance = privacy.delta / 2 / (1 + np.exp(privacy.epsilon)) / len(request.columns)
    threshold = max(min_patients, 1 - scale * NormalDist().inv_cdf(chance))
    levels = {}
    for index, name in enumerate(request.columns):
        codes, values = pd.factorize(_column(rows, name))
        counts = pd.Series(np.bincount(codes[codes >= 0]), [value_key(v) for v in values], float)
        counts = counts.groupby(level=0).sum()
        noisy = counts + scale * random.normal(f"levels {index}", len(counts))
        levels[name] = tuple(noisy.index[noisy >= threshold])
    return Levels(levels=levels)


def _gradient(session: Session, request: Gradient, random: SecretRandom) -> Answer:
    from flame_common.networks import build_network
    from flame_common.networks.private_gradient import PrivateGradient

    rows, schema = session.rows(Part.TRAIN), session.setup.inputs
    # Dropout would draw on torch's own generator, and the noise regularises enough.
    architecture = request.architecture.model_copy(update={"dropout": 0.0})
    if (key := (Gradient, architecture)) not in session.kept:
        network = build_network(architecture, schema)
        session.kept[key] = PrivateGradient(network)
    clipper: PrivateGradient = session.kept[key]
    clipper.network.write(request.arrays["weights"])
    chosen = _sample(rows, random, request.sample_rate)
    chosen = chosen[rows.labels[chosen] >= 0]
    inputs, labels = rows.network_inputs[chosen], rows.labels[chosen]
    return {
        "gradient": clipper.clipped_sum(
            inputs, labels, request.class_weights, by_error=request.by_error
        )
    }
