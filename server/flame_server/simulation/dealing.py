"""Dealing one table's patients to simulated hospitals."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flame_common.data.cohort import Cohort
from flame_common.data.columns import factorize, positions, require_column
from flame_common.data.splits import lots_of
from flame_common.errors import FlameError
from flame_common.study import MAX_SITES, Partition, Study

DEFAULT_SITES = 5
_FEWEST_PATIENTS = 10
_EVENLY = 0.15  # the share that is dealt evenly where no small site can be topped up


def deal(cohort: Cohort, study: Study) -> tuple[NDArray[np.intp], list[str]]:
    """Return the site of each of the cohort's `file_rows`, and the sites' names."""
    column = study.site_column
    sites, names = _by_column(cohort, column) if column else _at_random(cohort, study)
    if not (histories := cohort.histories):
        return sites, names
    # Patients with no label go to sites too, to be counted there as in a real federation.
    everyone = histories.everyone
    hosts = [n for n, name in enumerate(names) if not (column and study.split.holds_out(name))]
    others = np.resize(hosts, len(histories.included))
    if column:
        own = everyone.only_value(require_column(everyone.frame, cohort.source, column, "the site"))
        found = positions(pd.Series(own), names)
        others = np.where(found < 0, others, found)
    return cohort.by_file_row(sites, others), names


def _at_random(cohort: Cohort, study: Study) -> tuple[NDArray[np.intp], list[str]]:
    n_sites, strata = study.sites or DEFAULT_SITES, cohort.patient_strata
    if n_sites > len(strata):
        raise FlameError(
            f"{cohort.source} has {len(strata)} patients, too few for {n_sites} sites. "
            "Lower --sites."
        )
    rng = np.random.default_rng([study.seed, n_sites])
    if study.isolates_patients:
        sites = _deal_independently(cohort, n_sites, study, rng)
    else:
        sites = deal_patients(strata, n_sites, study.partition, rng)
    width = len(str(n_sites))
    return sites[cohort.patients], [f"site-{n:0{width}}" for n in range(1, n_sites + 1)]


def _deal_independently(
    cohort: Cohort, n_sites: int, study: Study, rng: np.random.Generator
) -> NDArray[np.intp]:
    """By each patient's own key and class, so that one more patient moves nobody else."""
    labels = factorize(cohort.labels)[1]
    order = {label: at for at, label in enumerate(sorted(labels))}
    shares = np.full((len(labels), n_sites), 1 / n_sites)
    if study.partition.method == "dirichlet":
        drawn = rng.dirichlet(np.full(n_sites, study.partition.alpha), len(labels))
        shares = _EVENLY * shares + (1 - _EVENLY) * drawn[[order[label] for label in labels]]
    lots = lots_of([f"site {key}" for key in cohort.own_keys()], study.seed)[0]
    sites = (lots[:, None] >= shares.cumsum(axis=1)[cohort.patient_strata, :-1]).sum(axis=1)
    if len(np.unique(sites)) < n_sites:
        raise FlameError(
            f"{cohort.source} has too few patients for {n_sites} sites. Lower --sites."
        )
    return np.asarray(sites)


def deal_patients(
    strata: NDArray[np.intp], n_sites: int, partition: Partition, rng: np.random.Generator
) -> NDArray[np.intp]:
    if partition.method == "iid":
        return rng.permutation(len(strata)) % n_sites
    sites = np.empty(len(strata), np.intp)
    for stratum in np.unique(strata):
        shares = rng.dirichlet(np.full(n_sites, partition.alpha))
        sites[strata == stratum] = rng.choice(n_sites, (strata == stratum).sum(), p=shares)
    # A small α can leave a site with next to nobody; it takes patients from the largest.
    fewest = min(_FEWEST_PATIENTS, len(strata) // n_sites)
    while (sizes := np.bincount(sites, minlength=n_sites)).min() < fewest:
        sites[rng.choice(np.flatnonzero(sites == sizes.argmax()))] = sizes.argmin()
    return sites


def _by_column(cohort: Cohort, name: str) -> tuple[NDArray[np.intp], list[str]]:
    column = cohort.column(name, "the site column")
    sites, names = factorize(column)
    if (sites < 0).any():
        raise FlameError(
            f"'{name}' in {cohort.source} is empty in data row {column.index[sites < 0][0] + 1}. "
            "Give every row a site."
        )
    if len(names) > MAX_SITES:
        raise FlameError(
            f"'{name}' has {len(names)} different values, and a study can have {MAX_SITES} sites."
        )
    return sites, names
