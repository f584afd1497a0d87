"""The FLAME paper's genetic algorithm (section 3.7), over weights that sum to one."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from flame_common.study import FusionSettings

Floats = NDArray[np.float64]


def evolve(
    fitness: Callable[[Floats], Floats],
    population: Floats,
    settings: FusionSettings,
    rng: np.random.Generator,
) -> tuple[Floats, list[float]]:
    """Return the fittest weights, and the best fitness of each generation.

    With two members an individual is the paper's single gene w, held as (1 − w, w).
    """
    size = len(population)
    n_elites = min(settings.elites, size - 1)
    n_children = size - n_elites
    fittest, history = population[0], list[float]()
    for _ in range(settings.generations):
        scores = fitness(population)
        ranked = population[np.argsort(-scores, kind="stable")]
        if scores.max() > max(history, default=-np.inf):
            fittest = ranked[0]
        history.append(float(scores.max()))
        # In a ranked population, a tournament's winner is its lowest index.
        mother, father = ranked[
            rng.integers(size, size=(settings.tournament, 2, n_children)).min(0)
        ]
        blend = rng.random((n_children, 1))
        children = _mutate(blend * mother + (1 - blend) * father, settings, rng)
        population = np.concatenate([ranked[:n_elites], children])
    return fittest, history


def _mutate(children: Floats, settings: FusionSettings, rng: np.random.Generator) -> Floats:
    """Move a Gaussian amount of weight from one member to another, as far as either has any."""
    size, n_members = children.shape
    rows, taker = np.arange(size), rng.integers(n_members, size=size)
    giver = (taker + rng.integers(1, n_members, size=size)) % n_members
    amount = rng.normal(0, settings.mutation_sigma, size) * (
        rng.random(size) < settings.mutation_rate
    )
    amount = np.clip(amount, -children[rows, taker], children[rows, giver])
    children[rows, taker] += amount
    children[rows, giver] -= amount
    return children
