"""How many patients of a conversion study converted, stayed stable or had to be left out."""

from collections.abc import Mapping
from typing import Any

from flame_common.computations.histories import Outcomes
from flame_common.data.histories.outcomes import count_outcomes, describe_outcomes
from flame_common.errors import FlameError
from flame_common.study import Study
from flame_server.federation.federation import Federation


def count_conversions(federation: Federation, study: Study) -> dict[str, Any] | None:
    """The forecast's span, and the patients by outcome. Under ε no site gives those counts."""
    conversion = study.conversion
    if not conversion.years:
        return None
    counts = {} if study.privacy.epsilon else count_outcomes(federation.sum(Outcomes())["patients"])
    return {"years": conversion.years, "landmark": conversion.landmark, **counts}


def require_both_outcomes(counts: Mapping[str, int], study: Study) -> None:
    for outcome, advice in (("converted", "to_stage"), ("stable", "slack")):
        if counts.get(outcome) == 0:
            raise FlameError(
                f"No patient counts as {outcome} after {study.conversion.years:g} years, so there "
                f"is nothing to learn. {describe_outcomes(counts)}. Check conversion.years and "
                f"conversion.{advice} against '{study.target}'."
            )
