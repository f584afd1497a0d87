"""A site's answers under `privacy.epsilon`, before the gate adds its noise.

Adding or removing a patient must change an answer by no more than its request's `sensitivity`.
So each patient is represented by one row, and no cell can make an answer fail.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_client.answers import additive, evaluation, fusion, trees
from flame_client.site.rows import Rows
from flame_client.site.secret_random import SecretRandom
from flame_client.site.session import Session
from flame_common.computations.additive import AdditiveSum
from flame_common.computations.evaluation import PrivateScore
from flame_common.computations.fusion import Sweep
from flame_common.computations.private import (
    MAGNITUDES,
    CountClasses,
    Gradient,
    Histograms,
    Levels,
    NameLevels,
    Survey,
)
from flame_common.computations.trees import Grow
from flame_common.data.schema import Category
from flame_common.data.splits import Part
from flame_common.errors import FlameError
from flame_common.model import Model
from flame_common.protocol.requests import Answer, SumRequest
from flame_common.study.file import update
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
    if isinstance(request, AdditiveSum):
        rows = session.rows(Part.TRAIN)
        return additive.on_rows(rows, _sample(rows, random), request)
    assert request.part is not None
    rows = _one_row_each(session, request.part, random)
    match request:
        case CountClasses():
            counts = np.bincount(rows.labels + 1, minlength=len(rows.setup.inputs.classes) + 1)
            return {"classes": np.roll(counts, -1)}
        case Survey():
            return _survey(rows, request)
        case Histograms():
            return _histograms(rows, request)
        case Sweep() | PrivateScore():
            return _of_a_model(rows.of_known_class(), request)
    raise NotImplementedError(type(request))


def _of_a_model(rows: Rows, request: Sweep | PrivateScore) -> Answer:
    """Without the rows on which the model overflows, or a refusal would show that there is one."""
    try:
        if isinstance(request, Sweep):
            return fusion.on_rows(rows, request)
        predictions = evaluation.predictions_on(rows, Model.carried_by(request), request.members)
        return predictions.answer(request)
    except FlameError:
        if not len(rows.labels):
            raise
    positions = np.arange(len(rows.labels))
    parts = np.array_split(positions, 2) if len(positions) > 1 else [positions[:0]]
    answers = [_of_a_model(rows.take(part), request) for part in parts]
    return {
        name: np.sum([np.asarray(each[name]) for each in answers], axis=0) for name in answers[0]
    }


def _column(rows: Rows, name: str) -> pd.Series:
    return rows.column(find_column(rows.site_table.frame.columns, name) or name)


def _count_between(values: NDArray[np.float64], edges: NDArray[np.float64]) -> NDArray[np.intp]:
    bins = np.searchsorted(edges, values[~np.isnan(values)])
    return np.bincount(bins, minlength=len(edges) + 1)


def _survey(rows: Rows, request: Survey) -> Answer:
    def count(column: pd.Series) -> Answer:
        values = to_numbers(column)
        is_number = ~np.isnan(values)
        return {
            "missing": column.isna().to_numpy()[~is_number].sum(),
            "text": column.notna().to_numpy()[~is_number].sum(),
            "zero": (values == 0).sum(),
            "one": (values == 1).sum(),
            "negative": _count_between(-values[values < 0], MAGNITUDES),
            "positive": _count_between(values[(values > 0) & (values != 1)], MAGNITUDES),
        }

    counts = [count(_column(rows, name)) for name in request.columns]
    return {
        kind: np.array([own[kind] for own in counts])
        for kind in request.summands(rows.setup.inputs)
    }


def _histograms(rows: Rows, request: Histograms) -> Answer:
    schema, edges = rows.setup.inputs, iter(request.arrays["edges"])
    counted = update(schema, features=tuple(request.counted(schema)))
    levels, bins = [], []
    for feature, column in counted.columns(rows.table(), rows.source):
        if isinstance(feature, Category):
            found = feature.positions(column)
            levels += list(np.bincount(found[found >= 0], minlength=len(feature.levels)))
        else:
            bins.append(_count_between(to_numbers(column), next(edges)))
    return {"levels": np.array(levels), "bins": np.array(bins)}


def name_levels(
    session: Session, request: NameLevels, random: SecretRandom, min_patients: int
) -> Levels:
    """The Gaussian mechanism with a threshold, which one patient's own values hardly ever pass.

    The answer is no sum, so the site adds all the noise. Values are named by their keys, since a
    spelling could be a single patient's.
    """
    rows = _one_row_each(session, Part.TRAIN, random)
    scale = request.noise * request.sensitivity(session.setup.inputs)
    threshold = max(min_patients, 1 + request.threshold(session.setup))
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
