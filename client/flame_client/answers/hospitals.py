"""The finished model's AUC and calibration at this site: as masked terms, or released."""

from flame_client.answers.evaluation import predictions_on
from flame_client.answers.outcome_figures import predicted_rows
from flame_client.answers.registry import answer
from flame_client.site.session import Session
from flame_common.computations.hospitals import HospitalTerms, Name, OwnFigures, Released
from flame_common.model import Model
from flame_common.protocol.requests import Answer
from flame_common.scoring.outcomes.own_estimates import own_survival_estimates
from flame_common.scoring.own_estimates import OwnEstimate, hospital_terms, own_estimates

_DIGITS = 3  # more would help to work out a patient's risk


@answer.register
def _terms(request: HospitalTerms, session: Session) -> Answer:
    releases, noise = session.site.policy.release_metrics, session.setup.cohort.privacy.cell_noise
    return hospital_terms(request, _estimates(request, session), noise, releases=releases)


def release(request: OwnFigures, session: Session) -> Released:
    estimates = {
        name: (round(own.value, _DIGITS), max(round(own.variance**0.5, _DIGITS), 10**-_DIGITS))
        for name, own in _estimates(request, session).items()
    }
    return Released(estimates=estimates)


def _estimates(request: HospitalTerms | OwnFigures, session: Session) -> dict[Name, OwnEstimate]:
    if not len((rows := session.scored_rows).labels):
        return {}
    least = max(session.setup.scope.min_patients, session.site.policy.min_patients)
    if session.setup.inputs.scored:
        predicted = predicted_rows(rows, Model.carried_by(request))
        return own_survival_estimates(predicted, request.horizon, least)
    predictions = predictions_on(rows, Model.carried_by(request))
    return own_estimates(predictions, request.risk_class, least)
