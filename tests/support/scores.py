"""Synthetic predictions, scored through sums that carry the noise which their requests declare."""

import numpy as np
from scipy.special import expit

from flame_common.data.schema import Schema
from flame_common.protocol.requests import Scope, Setup
from flame_common.scoring import Protection, score_classifier
from flame_common.scoring.predictions import Predictions
from flame_common.study import CohortSettings


def risks(seed, rows, mean=-1.0, deviation=1.5, slope=1.0, shift=0.0):
    """Labels and probabilities of two classes, whose true log-odds are a line of the model's."""
    rng = np.random.default_rng(seed)
    scores = rng.normal(mean, deviation, rows)
    labels = (rng.random(rows) < expit(shift + slope * scores)).astype(int)
    return labels, np.column_stack([expit(-scores), expit(scores)])


def scored(
    labels, probabilities, noise=0, seed=0, patients=None, rows=1, epsilon_noise=0, log=None
):
    """From the sums of three sites, with the noise that each request declares."""
    schema = Schema(classes=tuple(map(str, range(probabilities.shape[1]))), features=())
    cohort = CohortSettings(target="y", privacy={"cell_noise": noise})
    setup = Setup(run="0" * 32, cohort=cohort, inputs=schema, scope=Scope(rows_a_patient=rows))
    patients = np.arange(len(labels)) if patients is None else patients
    sites = [
        Predictions(
            labels[s], patients[s], probabilities[None, s], probabilities[None, s].argmax(2), rows
        )
        for s in (patients % 3 == site for site in range(3))
    ]
    rng = np.random.default_rng(seed)

    def ask(request):
        answers, totals = [site.ask(request) for site in sites], {}
        for name, summand in request.summands(schema).items():
            deviation = (
                request.noise * request.sensitivity(schema)
                if request.noise
                else setup.noise(summand)
            )
            totals[name] = rng.normal(sum(answer[name] for answer in answers), deviation)
        if log is not None:
            log.append((request, answers))
        return totals

    return score_classifier(ask, schema.classes, 0, Protection.of(setup, epsilon_noise, lambda: 1))
