"""Rows with no label, or that a rule excludes, go to sites too, to be counted there."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from flame_common.data.cohort import PART_COLUMN, Cohort
from flame_common.data.columns import positions
from flame_common.data.splits import Part
from flame_common.study import Study
from flame_common.tables import find_columns
from flame_common.tables.arrays import exact_text


def with_left_out(
    share: pd.DataFrame, site: int, names: Sequence[str], cohort: Cohort, study: Study
) -> pd.DataFrame:
    """A site's share, and after it those of the rows left out that are its own or nobody's."""
    screening = cohort.screening
    if cohort.histories or not screening:  # histories are dealt with everyone in them
        return share
    rest = screening.rows[~(screening.kept & screening.labelled)]
    if rest.empty:
        return share
    hosts = np.full(len(rest), [study.split.holds_out(name) for name in names].index(False))
    # A patient's rows stay together, or the patient flow would count them at two sites.
    patients = pd.Series(screening.patients, screening.rows.index)
    hosts[patients[rest.index].isin(patients[cohort.table.index])] = -1
    hosts[patients[rest.index].isin(patients[share.index])] = site
    if study.site_column:
        own = positions(rest[str(cohort.column(study.site_column, "the site").name)], names)
        hosts = np.where(own < 0, hosts, own)
    rest = rest[hosts == site].assign(**{PART_COLUMN: np.int8(Part.TRAIN)})
    if rest.empty:
        return share
    # A word in a row that is left out makes text of a column that is numbers in the share.
    retyped = {name for name in cohort.table.columns if share[name].dtype != rest[name].dtype}
    ruled = find_columns(retyped, (rule.column for rule in screening.rules))
    share = share.assign(**{name: share[name].map(exact_text).astype("str") for name in ruled})
    return pd.concat([share, rest.assign(**dict.fromkeys(retyped - ruled, np.nan))])
