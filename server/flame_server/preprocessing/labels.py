"""The coordinator's half of finding the labels that sites share (see `computations.labels`)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from flame_common.computations.labels import (
    MOST_FILLED,
    ColumnLabels,
    CountLabels,
    DealKey,
    NameLabels,
    SealedKey,
    SharedLabels,
)
from flame_common.data.columns import natural_order
from flame_common.data.limits import MAX_LEVELS
from flame_common.errors import QuorumError
from flame_common.study import Study
from flame_common.study.file import update
from flame_server.federation.federation import Federation

# A model keeps only a column's commonest levels, so a site need not count its long tail.
_FEWEST_COUNTED, _COUNTED_PER_LEVEL = 256, 4


@dataclass
class Labels:
    """What the sites have said of one column."""

    by_site: dict[str, ColumnLabels] = field(default_factory=dict)
    thin: list[str] = field(default_factory=list)  # shared, but common at no site

    @property
    def shared(self) -> tuple[str, ...]:
        common = [label for own in self.by_site.values() for label in own.shared]
        return tuple(natural_order([*common, *self.thin]))

    @property
    def unmatched(self) -> list[str]:
        return sorted(site for site, own in self.by_site.items() if own.is_unmatched)

    @property
    def is_local(self) -> bool:
        """At most sites, most rows have labels that are not shared."""
        return 2 * len(self.unmatched) > sum(not own.is_empty for own in self.by_site.values())


def share_labels(
    federation: Federation, columns: Sequence[str], study: Study, *, with_target: bool
) -> Mapping[str, Labels]:
    """The shared labels of each column, and if asked those of the target."""
    found = {name: Labels() for name in columns}
    if with_target:
        found[study.target] = Labels()
    if not found:
        return found
    most_labels = max(_COUNTED_PER_LEVEL * study.preprocessing.max_levels, _FEWEST_COUNTED)
    request = CountLabels(
        key=_deal_key(federation),
        columns=tuple(columns),
        with_target=with_target,
        min_patients=federation.setup.scope.min_patients,
        most_labels=min(most_labels, MAX_LEVELS),
    )
    naming = _count(federation, request)
    answers = federation.collect(naming, SharedLabels)
    for name, labels in found.items():
        labels.by_site = {s: a.columns[name] for s, a in answers.items() if name in a.columns}
    # Naming a label discloses that a patient there has it, so that is asked only if need be.
    if any(answer.has_thin for answer in answers.values()):
        known = {name: labels.shared for name, labels in found.items() if not labels.is_local}
        naming = naming.model_copy(update={"known": known})
        for answer in federation.collect(naming, SharedLabels).values():
            for name in known.keys() & answer.columns.keys():
                found[name].thin += answer.columns[name].shared
    return found


def _deal_key(federation: Federation) -> SealedKey:
    """Any site can deal, so one that fails is passed over."""
    identities = federation.dispatcher.attendance.identities
    for dealer in federation.sites:
        others = (name for name in federation.sites if name != dealer)
        members = tuple(identities[name] for name in (dealer, *others))
        if key := federation.collect(DealKey(members=members), SealedKey).get(dealer):
            return key
    raise QuorumError("No site could deal the key under which labels are counted.")


def _count(federation: Federation, request: CountLabels) -> NameLabels:
    """Widen the sketch until it is sparse. No site need say how many labels it has."""
    totals = federation.sum(request)
    while (filled := np.mean(totals["counts"] > 0)) > MOST_FILLED:
        # n labels leave a share exp(-n / width) of the cells empty. Aim a quarter too wide.
        labels_a_cell = -math.log(max(1 - filled, 1 / totals["counts"].size))
        growth = 1.25 * labels_a_cell / -math.log(1 - MOST_FILLED)
        request = update(request, width=math.ceil(growth * request.width))
        totals = federation.sum(request)
    cells = np.flatnonzero(totals["counts"] >= request.enough)
    full = np.array([cells, totals["counts"][cells], totals["proofs"][cells]], np.int64)
    sites = (name for name, gave in zip(request.key.sites, totals["sites"], strict=True) if gave)
    return NameLabels(counted=request, sites=tuple(sites), arrays={"full": full})
