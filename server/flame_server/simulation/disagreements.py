"""What each hospital's operator would be told of their table, for a researcher who holds all."""

from collections.abc import Mapping, Sequence

import numpy as np

from flame_common.data.cohort import Cohort
from flame_common.data.columns import Kind, factorize, natural_order
from flame_common.data.schema import Number
from flame_common.data.site_checks import unlike_columns
from flame_common.study import Study
from flame_common.system.terminal import log
from flame_common.tables import column_key
from flame_server.preprocessing.codings import check_labels


def compare_hospitals(study: Study, cohorts: Sequence[Cohort]) -> None:
    """Call before the classes are settled. Shares that are dealt at random cannot disagree."""
    hospitals = _hospitals(study, cohorts)
    if len(hospitals) < 2:
        return
    labels = {name: natural_order(own.labels.unique()) for name, own in hospitals.items()}
    for warning in (
        ()
        if study.classes or cohorts[0].outcome_kind != "classes"
        else check_labels(labels, study.target)
    ):
        log.warning("%s", warning)
    classes = natural_order(label for own in labels.values() for label in own)
    features = _pooled_numbers(cohorts)
    for name, own in hospitals.items():
        for sentence in unlike_columns(own, features, classes):
            log.warning("At %s, %s", name, sentence)


def _hospitals(study: Study, cohorts: Sequence[Cohort]) -> Mapping[str, Cohort]:
    if not study.site_column:
        alike = len({path.name for path in study.data}) < len(study.data)
        names = (str(path) if alike else path.name for path in study.data)
        return dict(zip(names, cohorts, strict=True))
    (whole,) = cohorts
    sites, spelt = factorize(whole.column(study.site_column, "the site column"))
    return {
        name: Cohort(whole.source, whole.settings, whole.table[sites == number])
        for number, name in enumerate(spelt)
    }


def _pooled_numbers(cohorts: Sequence[Cohort]) -> list[Number]:
    numeric = [
        {
            column_key(name): name
            for name, kind in cohort.kinds.items()
            if kind in (Kind.NUMBER, Kind.UNJUDGED) and cohort.table[name].dtype == np.float64
        }
        for cohort in cohorts
    ]
    features = []
    for key, name in numeric[0].items():
        pairs = zip(cohorts, numeric, strict=True)
        values = np.concatenate([cohort.table[own[key]] for cohort, own in pairs if key in own])
        values = values[~np.isnan(values)]
        with np.errstate(all="ignore"):
            if len(values) and 0 < (scale := values.std()) < np.inf:
                median, mean = float(np.median(values)), values.mean()
                features.append(Number(name=name, median=median, mean=mean, scale=scale))
    return features
