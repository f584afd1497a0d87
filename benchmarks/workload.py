"""The standard round, and the ordinary PyTorch code with which the peers run it."""

import argparse
from functools import cache
from itertools import pairwise
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.standard_shape import (
    N_CLASSES,
    N_FEATURES,
    N_TRAIN_ROWS,
    N_VALIDATION_ROWS,
    site_rows,
)

HIDDEN_WIDTHS = (256, 256, 128, 128, 64)
DROPOUT = 0.3
LEARNING_RATE = 0.01
MOMENTUM = 0.9
WEIGHT_DECAY = 1e-4
MAX_GRADIENT_NORM = 1.0
LOCAL_EPOCHS = 5
BATCH_SIZE = 32

Loader = DataLoader[tuple[torch.Tensor, ...]]


@cache
def site_loaders(site: int) -> tuple[Loader, Loader]:
    """A site's training and validation batches, built once in each process."""
    features, labels = map(torch.from_numpy, site_rows(site))
    training = TensorDataset(features[:N_TRAIN_ROWS], labels[:N_TRAIN_ROWS])
    validation = TensorDataset(features[N_TRAIN_ROWS:], labels[N_TRAIN_ROWS:])
    return DataLoader(training, BATCH_SIZE, shuffle=True), DataLoader(validation, N_VALIDATION_ROWS)


class Network(nn.Sequential):
    def __init__(self) -> None:
        super().__init__()
        for d_in, d_out in pairwise((N_FEATURES, *HIDDEN_WIDTHS)):
            self.extend(
                [nn.Linear(d_in, d_out), nn.LayerNorm(d_out), nn.ReLU(), nn.Dropout(DROPOUT)]
            )
        self.append(nn.Linear(HIDDEN_WIDTHS[-1], N_CLASSES))


def train(model: nn.Module, batches: Loader) -> None:
    optimizer = torch.optim.SGD(
        model.parameters(), lr=LEARNING_RATE, momentum=MOMENTUM, weight_decay=WEIGHT_DECAY
    )
    model.train()
    for _ in range(LOCAL_EPOCHS):
        for features, labels in batches:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(features), labels).backward()
            nn.utils.clip_grad_norm_(model.parameters(), MAX_GRADIENT_NORM)
            optimizer.step()


@torch.no_grad()
def evaluate(model: nn.Module, batches: Loader) -> dict[str, float]:
    model.eval()
    loss, n_right, n_rows = 0.0, 0, 0
    for features, labels in batches:
        logits = model(features)
        loss += nn.functional.cross_entropy(logits, labels, reduction="sum").item()
        n_right += int((logits.argmax(1) == labels).sum())
        n_rows += len(labels)
    return {"loss": loss / n_rows, "accuracy": n_right / n_rows}


def peer_arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rounds", type=int, required=True)
    parser.add_argument("--out", type=Path, required=True, help="JSON list of each round's seconds")
    parser.add_argument("--default-polling", action="store_true", help="NVFlare as it ships")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments
