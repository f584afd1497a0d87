"""Pooled fits from a log likelihood alone, to check federated regressions against."""

import numpy as np


def efron(times, events, predictor):
    """Cox's log partial likelihood for one stratum."""
    hazards, total = np.exp(predictor), predictor[events].sum()
    for time in np.unique(times[events]):
        tied = hazards[events & (times == time)]
        gone = np.arange(len(tied)) * tied.mean()
        total -= np.log(hazards[times >= time].sum() - gone).sum()
    return total


def derivatives(function, at, step=1e-3):
    """The gradient and the Hessian, by central differences."""

    def gradient(at):
        return np.array([function(at + each) - function(at - each) for each in steps]) / (2 * step)

    steps = np.eye(len(at)) * step
    hessian = np.array([gradient(at + each) - gradient(at - each) for each in steps]) / (2 * step)
    return gradient(at), hessian


def maximum(likelihood, size):
    """The estimates and their standard errors."""
    at = np.zeros(size)
    for _ in range(6):
        gradient, hessian = derivatives(likelihood, at)
        at = at - np.linalg.solve(hessian, gradient)
    return at, np.linalg.inv(-hessian).diagonal() ** 0.5
