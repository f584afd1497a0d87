"""A conversion study needs both patients who converted and patients who stayed stable."""

from collections.abc import Mapping

from flame_common.data.histories.outcomes import describe_outcomes
from flame_common.errors import FlameError
from flame_common.study import Study


def require_both_outcomes(counts: Mapping[str, int], study: Study) -> None:
    for outcome, advice in (("converted", "to_stage"), ("stable", "slack")):
        if counts.get(outcome) == 0:
            raise FlameError(
                f"No patient counts as {outcome} after {study.conversion.years:g} years, so there "
                f"is nothing to learn. {describe_outcomes(counts)}. Check conversion.years and "
                f"conversion.{advice} against '{study.target}'."
            )
