"""How the finished model does on a site's test rows, as sums."""

from dataclasses import replace

import numpy as np

from flame_client.answers.predictions import by_member, scorers
from flame_client.answers.registry import answer
from flame_client.site.rows import Rows
from flame_client.site.session import Session
from flame_common.computations.evaluation import Score, ScoreHistograms
from flame_common.model import Model
from flame_common.protocol.requests import Answer
from flame_common.scoring.predictions import Predictions


@answer.register
def _score(request: Score | ScoreHistograms, session: Session) -> Answer:
    return score(session.scored_rows, request)


def score(rows: Rows, request: Score | ScoreHistograms) -> Answer:
    return predictions_on(rows, Model.carried_by(request), request.members).answer(request)


def predictions_on(rows: Rows, model: Model, members: tuple[str, ...] = ()) -> Predictions:
    def predict(model: Model, rows: Rows) -> Predictions:
        as_trained = by_member(model.with_manifest(calibrations={}), rows)
        return Predictions.of(
            model, members, as_trained, rows.labels, rows.patients, rows.most_weight
        )

    by_fold = [predict(*scorer) for scorer in scorers(model, rows)]
    return replace(
        by_fold[0],
        labels=rows.labels,
        patients=rows.patients,
        probabilities=np.concatenate([fold.probabilities for fold in by_fold], axis=1),
        predicted=np.concatenate([fold.predicted for fold in by_fold], axis=1),
    )
