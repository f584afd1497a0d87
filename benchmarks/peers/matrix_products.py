"""The floor: the matrix products of the standard round's training, spread evenly over the cores."""

import json
import os
import time
from itertools import pairwise

import torch

from benchmarks import standard_shape, workload

Product = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


def epoch_products() -> list[Product]:
    """The operands and a preallocated result for each product in one epoch at one site."""
    widths = (standard_shape.N_FEATURES, *workload.HIDDEN_WIDTHS, standard_shape.N_CLASSES)
    layers = [
        (
            torch.randn(d_out, d_in),
            torch.empty(d_out, d_in),
            torch.randn(workload.BATCH_SIZE, d_in),
            torch.randn(workload.BATCH_SIZE, d_out),
            torch.empty(workload.BATCH_SIZE, d_out),
            torch.empty(workload.BATCH_SIZE, d_in),
        )
        for d_in, d_out in pairwise(widths)
    ]
    products: list[Product] = []
    for start in range(0, standard_shape.N_TRAIN_ROWS, workload.BATCH_SIZE):
        n = min(workload.BATCH_SIZE, standard_shape.N_TRAIN_ROWS - start)
        for depth, (weight, weight_grad, x, y_grad, y, x_grad) in enumerate(layers):
            products += [(x[:n], weight.T, y[:n]), (y_grad[:n].T, x[:n], weight_grad)]
            if depth:  # The features need no gradient.
                products.append((y_grad[:n], weight, x_grad[:n]))
    return products


def time_round(products: list[Product]) -> float:
    start = time.perf_counter()
    for _ in range(standard_shape.N_SITES * workload.LOCAL_EPOCHS):
        for left, right, result in products:
            torch.mm(left, right, out=result)
    return (time.perf_counter() - start) / len(os.sched_getaffinity(0))


if __name__ == "__main__":
    arguments = workload.peer_arguments(__doc__)
    torch.set_num_threads(1)
    products = epoch_products()
    arguments.out.write_text(json.dumps([time_round(products) for _ in range(arguments.rounds)]))
