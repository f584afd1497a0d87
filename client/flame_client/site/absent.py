"""A column that the study can do without is blank where a site lacks it, or its policy forbids it.

The two cases give the same answers, so the coordinator cannot tell them apart.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from flame_client.site.policy import Policy
from flame_common.data.cohort import Cohort
from flame_common.data.histories.inputs import with_histories
from flame_common.data.schema import Schema
from flame_common.tables import find_column


def present(features: Iterable[str], cohort: Cohort, schema: Schema, policy: Policy) -> list[str]:
    """Those that would be read from this site's table, and so must pass its policy."""
    blank = {
        name
        for name in schema.optional_columns
        if policy.forbids(name) or not find_column(cohort.table.columns, name)
    }
    absent = {feature.name for feature in schema.features if schema.source_column(feature) in blank}
    return [name for name in features if name not in absent]


def permitted_table(cohort: Cohort, schema: Schema, policy: Policy) -> pd.DataFrame:
    """`Cohort.table_for`, with nothing from a forbidden column."""
    forbidden = [name for name in schema.optional_columns if policy.forbids(name)]

    def blanked(table: pd.DataFrame) -> pd.DataFrame:
        found = (find_column(table.columns, name) for name in forbidden)
        return table.assign(**dict.fromkeys(filter(None, found), np.nan))

    if not cohort.histories:
        return blanked(cohort.table)
    visits = cohort.histories.known
    visits = replace(visits, frame=blanked(visits.frame))
    return with_histories(schema, blanked(cohort.table), visits)
