from torch import nn


def build(shape, dropout):
    return nn.Sequential(
        nn.Linear(shape.n_flat, 256),
        nn.GLU(),
        nn.Dropout(dropout),
        nn.Linear(128, shape.n_classes),
    )
