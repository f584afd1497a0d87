"""The floor: the matrix products of the standard round's training, spread evenly over the cores."""

import json
import os
import time
from itertools import pairwise

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import standard_shape, workload

Product = tuple[np.ndarray, np.ndarray, np.ndarray]


def epoch_products() -> list[Product]:
    """The operands and a preallocated result for each product in one epoch at one site."""
    widths = (standard_shape.N_FEATURES, *workload.HIDDEN_WIDTHS, standard_shape.N_CLASSES)
    rng = np.random.default_rng(0)

    def matrix(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, np.float32)

    weights = [(matrix(d_out, d_in), matrix(d_out, d_in)) for d_in, d_out in pairwise(widths)]
    products: list[Product] = []
    for start in range(0, standard_shape.N_TRAIN_ROWS, workload.BATCH_SIZE):
        n = min(workload.BATCH_SIZE, standard_shape.N_TRAIN_ROWS - start)
        for depth, (weight, weight_grad) in enumerate(weights):
            y, x = (matrix(units, n) for units in weight.shape)
            products += [(weight, x, y.copy()), (y, x.T, weight_grad)]
            if depth:  # The features need no gradient.
                products.append((weight.T, y, x.copy()))
    return products


def time_round(products: list[Product]) -> float:
    start = time.perf_counter()
    for _ in range(standard_shape.N_SITES * workload.LOCAL_EPOCHS):
        for left, right, result in products:
            np.matmul(left, right, out=result)
    return (time.perf_counter() - start) / len(os.sched_getaffinity(0))


if __name__ == "__main__":
    arguments = workload.peer_arguments(__doc__)
    threadpool_limits(1)
    products = epoch_products()
    arguments.out.write_text(json.dumps([time_round(products) for _ in range(arguments.rounds)]))
