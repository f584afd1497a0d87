"""Two studies whose rules keep nearly the same patients give the others away by subtraction."""

from collections.abc import Iterable

from flame_common.data.cohort import Cohort
from flame_common.protocol.refusals import Reason, RefusalError


def check_difference(cohort: Cohort, earlier: Iterable[tuple[str, ...]], fewest: int) -> None:
    """Earlier rules are applied to today's table, so no list of patients is ever stored.

    Under ε the noise covers subtraction, and this refusal would itself depend on one patient.
    """
    screening, study = cohort.screening, cohort.settings
    if not screening or study.isolates_patients:
        return
    for rules in earlier:
        if rules == study.include or (differs := screening.differs_from(rules)) is None:
            continue
        for rows in (differs, differs & screening.labelled):
            if 0 < (patients := screening.count_patients(rows)) < fewest:
                raise RefusalError(
                    Reason.RULES,
                    f"The study's rules [{', '.join(study.include)}] and an earlier study's "
                    f"[{', '.join(rules)}] differ by {patients} of this site's patients, whom "
                    f"subtraction could give away. The policy's min_difference is {fewest}.",
                )
