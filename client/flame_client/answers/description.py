"""A site's description of its table: its columns' names and kinds, and its common classes."""

from flame_client.answers.labels import held_classes
from flame_client.site.policy import Policy, names_classes
from flame_common.computations.labels import ColumnDescription, Description
from flame_common.data.cohort import Cohort
from flame_common.data.columns import NEVER_FEATURES, is_named_like_patients
from flame_common.tables import column_key, find_column


def describe(cohort: Cohort, policy: Policy) -> Description:
    """Under differential privacy only the header is described."""
    columns = {
        name: ColumnDescription(kind=kind)
        for name, kind in cohort.kinds.items()
        if not policy.forbids(name)
    }
    needs_labels = names_classes(cohort.settings) and cohort.outcome_kind == "classes"
    present = set(map(column_key, cohort.table.columns))
    ignored = (
        name
        for name in cohort.settings.ignore
        if column_key(name) in present or find_column(cohort.table.columns, name)
    )
    named_like_ids = filter(is_named_like_patients, cohort.table.columns)
    return Description(
        id=None if policy.forbids(cohort.id_column or "") else cohort.id_column,
        labels=held_classes(cohort).common(policy.min_patients) if needs_labels else (),
        columns=columns,
        ignored=tuple(ignored),
        named_like_ids=tuple(name for name in named_like_ids if not policy.forbids(name)),
        min_sites=policy.min_sites,
        min_patients=policy.min_patients,
        has_many_numbers=cohort.outcome_kind == "continuous",
    )


def usable_columns(cohort: Cohort, policy: Policy) -> list[str]:
    """Those that the study may learn from, for the site's operator."""
    kinds = cohort.kinds.items()
    return [name for name, kind in kinds if kind not in NEVER_FEATURES and not policy.forbids(name)]
