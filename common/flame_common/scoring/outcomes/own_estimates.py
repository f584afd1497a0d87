"""One hospital's own C-index and calibration, for the meta-analysis of `scoring.hospitals`."""

import math
from dataclasses import replace

from flame_common.computations.hospitals import Name
from flame_common.computations.outcome_figures import CountScored
from flame_common.scoring.outcomes import score_sums
from flame_common.scoring.outcomes.rows import PredictedRows
from flame_common.scoring.own_estimates import FEWEST_PATIENTS, OwnEstimate
from flame_common.scoring.uncertainty import Z


def own_survival_estimates(
    rows: PredictedRows, horizon: int, min_patients: int
) -> dict[Name, OwnEstimate]:
    """The C-index takes the place of the AUC. `horizon` is a position among the outcome's."""
    outcome, least, found = rows.outcome, max(min_patients, FEWEST_PATIENTS), {}
    rows = replace(rows, rows_a_patient=math.inf)
    figures = score_sums(rows.ask, CountScored(), outcome)
    if not figures or figures["withheld"]:
        return {}
    fused, events, patients = figures["models"]["fused"], figures["events"], figures["patients"]

    def add(name: Name, value: float, width: float, size: float) -> None:
        # No patient's influence is larger than the standard error, the root of all their squares.
        found[name] = OwnEstimate.within_limits(
            name, value, (width / 2 / Z) ** 2, width / 2 / Z, size
        )

    if events >= least and patients >= 2 * least and fused["c_index"] is not None:
        low, high = fused["intervals"]["c_index"]
        add(
            "roc_auc",
            fused["c_index"],
            2 * max(high - fused["c_index"], fused["c_index"] - low),
            events,
        )
    name = outcome.names[horizon].removeprefix("risk_")
    if not (own := fused["by_horizon"].get(name)) or figures["observed"][name]["at_risk"] < least:
        return found
    if own["observed_expected"] and patients >= 2 * least:
        low, high = own["intervals"]["observed_expected"]
        width = math.log(high / max(low, 1e-9))
        add(
            "observed_expected",
            math.log(own["observed_expected"]),
            width,
            own["mean_risk"] * patients,
        )
    if own["calibration_slope"] is not None and events >= 2 * least:
        low, high = own["intervals"]["calibration_slope"]
        add(
            "calibration_slope",
            own["calibration_slope"],
            high - low,
            events * (1 - events / patients / 2),
        )
    return found
