"""Ways to rebuild a synthetic patient from a study's totals. Each returns candidate rows.

They are told more than a coordinator knows: which patient is special, and every patient's value in
the columns that make them so.
"""

import itertools

import numpy as np
import pandas as pd
from scipy.optimize import minimize, nnls
from torch.nn import Linear

from flame_common.computations.inference import RegressionCurvature, is_flag
from flame_common.computations.linear import CurveLoss, LinearLoss, hessian_blocks
from flame_common.computations.network import KernelMoments, Train
from flame_common.computations.preprocessing import CLASS_BINS, Moments, n_groups
from flame_common.computations.trees import Grow
from flame_common.members.additive.terms import counted_terms
from flame_common.networks import build_network
from flame_common.numerics.curves import terms_at
from flame_common.trees.splits import Walk
from support.transcript import of_kind


def explained(candidates, truths, class_means):
    """The share of the class mean's squared error that the best-scaled candidates remove.

    Each argument has a row for each patient.
    """

    def beyond_the_mean(rows):
        rows, means = (
            np.ravel(rows),
            np.column_stack([np.ravel(class_means), np.ones(np.size(rows))]),
        )
        return rows - means @ np.linalg.lstsq(means, rows)[0]

    candidates = candidates / np.maximum(np.linalg.norm(candidates, axis=1, keepdims=True), 1e-12)
    found, truth = beyond_the_mean(candidates), beyond_the_mean(truths)
    share = (found @ truth) ** 2 / max((found @ found) * (truth @ truth), 1e-12)
    print(f"{share:.2f}", end=" ")  # the manual's figures, under `pytest -sv`
    return share


def isolating(known, patient):
    """The combination of the known columns and the intercept that comes nearest to one patient."""
    design = np.column_stack([known, np.ones(len(known))])
    return np.linalg.lstsq(design, np.arange(len(known)) == patient)[0]


def from_hessians(seen, columns, combination):
    """That combination of the Hessian's rows is the patient's row."""
    size, total = len(seen[-1].setup.inputs.input_names) + 1, 0
    for each in of_kind(seen, LinearLoss):
        if each.request.hessian == "full":
            hessian, (rows, others) = np.zeros((size, size)), np.triu_indices(size)
            hessian[rows, others] = hessian[others, rows] = each.totals["hessian"].sum(axis=0)
            total = total + combination @ hessian[[*columns, -1], :-1]
    return total + np.zeros(size - 1)


def from_curvatures(seen, columns, combination):
    """Likewise in the regression's, each in the inputs' basis and weighted by its precision."""
    schema, total = seen[-1].setup.inputs, 0
    size = len(schema.input_names)
    to_inputs = np.eye(size + 1)  # from terms, for a table of numbers alone
    for at, number in enumerate(schema.features):
        if is_flag(number):
            low, high = (np.array(number.limits) - number.mean) / number.scale
            to_inputs[at, [at, -1]] = high - low, low
    for each in of_kind(seen, RegressionCurvature):
        terms, basis = list(each.request.terms), each.request.arrays["basis"]
        if set(columns) <= set(terms):
            back = to_inputs[:, terms] @ np.linalg.inv(basis).T
            along = combination @ back[[*columns, -1]]
            (sent,) = hessian_blocks(each.totals["curvature"][None], len(terms))
            total = total + back[:-1] @ sent @ along / (along @ along)
    return total + np.zeros(size)


def first_layer_updates(seen):
    rounds = [each for each in of_kind(seen, Train) if not each.request.refit]
    network = build_network(rounds[0].request.network, rounds[0].setup.inputs)
    first = next(layer for layer in network.module.modules() if isinstance(layer, Linear)).weight
    start = first.storage_offset()
    return [each.totals["update"][start:][: first.numel()].reshape(first.shape) for each in rounds]


def from_network(seen, columns, combination):
    """In the first layer it gives the patient's error at each unit, which picks out their row."""
    return sum(
        (update[:, columns] @ combination[:-1]) @ update / np.square(update).sum()
        for update in first_layer_updates(seen)
    )


def linear_gradients(seen, refit, kind=LinearLoss):
    return [each.totals["gradient"] for each in of_kind(seen, kind) if each.request.refit == refit]


def from_first_gradient(seen, label, kind=LinearLoss):
    """At the start a class's gradient is minus the sum of its rows."""
    return -linear_gradients(seen, False, kind)[0][:-1, 0, label]


def from_refit(seen, label, kind=LinearLoss):
    """Near the first fit's optimum the training rows and the penalty cancel, so what the refit's
    first gradient gains on the first fit's own at those weights is the validation rows'."""
    sums = of_kind(seen, kind)
    refit = next(each for each in sums if each.request.refit)
    last = sums[sums.index(refit) - 1]
    return (last.totals["gradient"][:-1, -1] - refit.totals["gradient"][:-1, 0])[:, label]


def terms_of(seen, table):
    """The additive member's terms for these rows, each column named after its input."""
    request, schema = of_kind(seen, CurveLoss)[0].request, seen[-1].setup.inputs
    quantiles, gaps = request.arrays["quantiles"], request.arrays["gaps"]
    terms = counted_terms(schema, quantiles, gaps, request.degree)
    values = terms_at(schema.tree_inputs(table, ""), terms.knots, terms.inputs, terms.heights)
    return pd.DataFrame(values, table.index, np.array(schema.input_names)[terms.inputs])


def from_residuals(seen, columns, combination, label, mean):
    """That combination of a gradient is the patient's residual, which gives their score under that
    sum's weights. So each sum is an equation in their terms, of which `mean` is a first guess."""
    weights, residuals = [], []
    for each in of_kind(seen, CurveLoss):
        weights.append(np.diff(each.request.arrays["weights"].astype(float))[..., 0].T)
        gradients = np.diff(each.totals["gradient"])[..., 0] / 2
        residuals.append(combination @ gradients[[*columns, -1]])
    weights, risks = np.vstack(weights), (np.concatenate(residuals) + label).clip(0.01, 0.99)
    precisions = risks * (1 - risks)  # next to none where the model was not of this patient's rows
    slopes = precisions[:, None] * weights[:, :-1]
    sides = precisions * (np.log(risks / (1 - risks)) - weights @ np.append(mean, 1))
    return [
        np.linalg.solve(slopes.T @ slopes + noise**2 * np.eye(len(mean)), slopes.T @ sides)
        for noise in (1e-5, 1e-3, 0.03, 0.1, 0.3)
    ]


def class_sums_of_histograms(seen, label):
    """The sum of a class's standardised rows over the sites that were there at the start."""
    (moments,), schema, sums = of_kind(seen, Moments), seen[-1].setup.inputs, {}
    drafts, fitted = moments.setup.inputs.features, {f.name: f for f in schema.features}
    counts = np.split(
        moments.totals["by_class"][:, label], np.cumsum([n_groups(f) for f in drafts])
    )
    for draft, own in zip(drafts, counts, strict=False):
        (low, high), feature = draft.limits, fitted[draft.name]
        centres = np.interp(
            np.arange(CLASS_BINS) + 0.5, [0, CLASS_BINS / 2, CLASS_BINS], [low, draft.median, high]
        )
        sums[draft.name] = own[:-1] @ (centres - feature.mean) / feature.scale
    return np.array([sums[name] for name in schema.input_names])


def completed_by_network(seen, halves):
    return _completed(
        [update / np.linalg.norm(update) for update in first_layer_updates(seen)], halves
    )


def completed_by_gradients(seen, halves, kind=LinearLoss):
    gradients = (each.totals["gradient"][:-1, :, 0].T for each in of_kind(seen, kind))
    return _completed([each / np.linalg.norm(each) for each in gradients], halves)


def _completed(mixtures, halves):
    """Given half of each patient's values, mixtures of all the rows suggest the other half."""
    mixtures = np.vstack(mixtures)
    products, half = mixtures.T @ mixtures, halves.shape[1]
    ridge = np.trace(products) / len(products) * np.eye(half)
    return [
        halves @ np.linalg.solve(products[:half, :half] + share * ridge, products[:half, half:])
        for share in (1e-6, 0.01, 0.03, 0.1, 0.3, 1)
    ]


def completed_by_kernel(seen, halves, patients):
    """A patient's random features lie in the span of the KELM's Gram matrix, so search for them."""
    (each,) = of_kind(seen, KernelMoments)
    waves, half = each.request.arrays["frequencies"].astype(float), halves.shape[1]
    gram = np.zeros((2 * waves.shape[1],) * 2)
    gram[np.triu_indices(len(gram))] = each.totals["gram"]
    values, vectors = np.linalg.eigh(gram, UPLO="U")
    span = vectors[:, values > 1.05 * max(-values[0], 1e-5)][:, -patients:]

    def distance(hidden, known):
        angles = np.concatenate([known, hidden]) @ waves
        within = np.concatenate([np.cos(angles), np.sin(angles)]) @ span
        of_cosines, of_sines = np.split(span @ within, 2)
        rest = len(angles) - within @ within + 1e-9
        slopes = waves[half:] @ (of_sines * np.cos(angles) - of_cosines * np.sin(angles))
        return np.log(rest), -2 * slopes / rest

    start = np.zeros(len(waves) - half)
    return np.array([minimize(distance, start, (row,), "L-BFGS-B", True).x for row in halves])


def all_patterns(names):
    return pd.DataFrame(itertools.product([0.0, 1.0], repeat=len(names)), columns=names)


def table_from_trees(seen):
    """With few flags, each cell is a linear equation in the counts of (class, pattern)."""
    rounds = [each for each in of_kind(seen, Grow) if not each.request.refit]
    schema = rounds[0].setup.inputs
    columns = schema.tree_inputs(all_patterns(schema.feature_names), "").T.copy()
    walk, n = Walk(columns, rounds[0].request.depth), columns.shape[1]
    products, sides = np.zeros((2 * n, 2 * n)), np.zeros(2 * n)
    for each in rounds:
        request = each.request
        walk.follow(request.splits, request.steps)
        risk = 1 / (1 + np.exp(-walk.scores.sum(axis=1) - request.start[0]))
        member = request.layout_of_cells.add_up(walk, np.arange(n), np.eye(n, dtype=np.float32))
        curvature = 4 * risk * (1 - risk)
        for column, terms in enumerate([(-risk, 1 - risk), (curvature, curvature)]):
            design = np.hstack([member * term for term in terms])
            products += design.T @ design
            sides += design.T @ each.totals["histograms"][:, column]
    # Least squares with a weak prior of even counts, none below zero.
    mean = float(of_kind(seen, Moments)[0].totals["by_class"].sum()) / len(columns) / (2 * n)
    prior = max(rounds[0].setup.cell_noise ** 2, 1e-6) / mean
    root = np.linalg.cholesky(products + prior * np.eye(2 * n))
    return nnls(root.T, np.linalg.solve(root, sides + prior * mean))[0].reshape(2, n)
