"""Counting a site's labels under keyed hashes, and naming those that prove to be shared.

`flame_common.computations.labels` describes the protocol.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from cryptography.hazmat.primitives import hashes, hmac
from numpy.typing import NDArray

from flame_client.answers.registry import answer
from flame_client.site.seal import open_key
from flame_client.site.session import Session
from flame_common.computations.labels import (
    HASHES,
    MOST_FILLED,
    PRIME,
    ColumnLabels,
    CountLabels,
    NameLabels,
    SharedLabels,
)
from flame_common.data.cohort import Cohort
from flame_common.data.columns import factorize
from flame_common.data.limits import MAX_LEVELS
from flame_common.data.splits import Part
from flame_common.protocol.masking.keys import derive, stream
from flame_common.protocol.refusals import Reason, RefusalError
from flame_common.protocol.requests import Answer
from flame_common.tables import column_key, value_key

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class HeldLabels:
    """A column's commonest labels at this site. No other label of it can leave."""

    labels: NDArray[np.object_]
    patients: Integers
    shares: NDArray[np.float64]  # of the rows that have a value

    @classmethod
    def of(cls, column: pd.Series, patients: NDArray[np.intp], most: int) -> "HeldLabels":
        codes, labels = factorize(column)
        codes, patients, size = codes[codes >= 0], patients[codes >= 0], len(labels)
        # NumPy's own `unique` takes many times longer than sorting does.
        pairs = np.sort(patients * size + codes)
        counts = np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] % size, minlength=size)
        kept = np.sort(np.argsort(-counts, kind="stable")[:most])
        shares = np.bincount(codes, minlength=size) / len(codes)
        return cls(np.array(labels, object)[kept], counts[kept], shares[kept])

    def common(self, min_patients: int) -> tuple[str, ...]:
        return tuple(self.labels[self.patients >= min_patients])


def held_classes(cohort: Cohort) -> HeldLabels:
    return HeldLabels.of(cohort.labels, cohort.patients, MAX_LEVELS)


def held_levels(cohort: Cohort, name: str, most: int = MAX_LEVELS) -> HeldLabels:
    training = cohort.parts == Part.TRAIN
    column = cohort.column(name, "a feature")[training]
    return HeldLabels.of(column, cohort.patients[training], most)


class _Sketch:
    """Where labels fall in one request's table, and the proofs that go with its counts."""

    def __init__(self, session: Session, request: CountLabels) -> None:
        key, self.site = open_key(session, request.key)
        # Two totals of one cell would give away its factor, so each question has its own.
        self._key = derive(key, session.setup.subject, request.model_dump_json())
        self._session, self._request = session, request
        self.size = HASHES * request.width

    def columns(self) -> dict[str, tuple[HeldLabels, Integers]]:
        """Each column's labels, and the cells of each label."""
        cohort, request = self._session.cohort, self._request
        names = self._session.present(request.columns)
        held = {name: held_levels(cohort, name, request.most_labels) for name in names}
        if request.with_target:
            held[cohort.settings.target] = held_classes(cohort)
        return {name: (own, self._cells(name, own)) for name, own in held.items()}

    def _cells(self, column: str, held: HeldLabels) -> Integers:
        key, digests = derive(self._key, "column", column_key(column)), []
        for label in held.labels:
            hasher = hmac.HMAC(key, hashes.SHA512())
            hasher.update(value_key(label).encode())
            digests.append(hasher.finalize())
        words = np.frombuffer(b"".join(digests), "<u4").reshape(-1, HASHES).astype(np.int64)
        return words % self._request.width + self._request.width * np.arange(HASHES)

    def proofs(self, cells: Integers, counts: Integers, sites: Sequence[str]) -> Integers:
        """A message authentication code that adds up: the sites' proofs prove their total."""
        words = np.frombuffer(stream(derive(self._key, "proofs"), 8 * self.size), "<u4")
        factors, offsets = words.reshape(2, -1)[:, cells].astype(np.int64) % (PRIME - 1) + 1
        weight = sum(int.from_bytes(derive(self._key, "site", site)) for site in set(sites)) % PRIME
        return np.asarray((factors * (counts % PRIME) + offsets * weight) % PRIME)


@answer.register
def count_labels(request: CountLabels, session: Session) -> Answer:
    sketch = _Sketch(session, request)
    counts = np.zeros(sketch.size, np.int64)
    for held, cells in sketch.columns().values():
        np.add.at(counts, cells, np.minimum(held.patients, request.most_from_a_site)[:, None])
    return {
        "counts": counts,
        "proofs": sketch.proofs(np.arange(sketch.size), counts, [sketch.site]),
        "sites": np.array([name == sketch.site for name in request.key.sites], int),
    }


def name_labels(request: NameLabels, session: Session) -> SharedLabels:
    sketch = _Sketch(session, request.counted)
    is_full = _proven_cells(request, sketch)
    columns, has_thin = {}, False
    for name, (held, cells) in sketch.columns().items():
        is_shared = is_full[cells].all(axis=1)
        is_common = held.patients >= request.counted.min_patients
        # Of a column of surnames, even the few that hospitals share stay at home.
        is_unmatched = name in request.counted.columns and held.shares[is_shared].sum() < 0.5
        may_leave = is_shared & (not is_unmatched)
        has_thin |= bool((may_leave & ~is_common).any())
        if request.known is None:
            columns[name] = ColumnLabels(
                shared=tuple(held.labels[may_leave & is_common]),
                kept=int((~may_leave & is_common).sum()),
                is_unmatched=bool(is_unmatched and len(held.labels)),
                is_empty=not len(held.labels),
            )
        elif name in request.known:
            known = set(map(value_key, request.known[name]))
            if new := [label for label in held.labels[may_leave] if value_key(label) not in known]:
                columns[name] = ColumnLabels(shared=tuple(new))
    return SharedLabels(columns=columns, has_thin=has_thin)


def _proven_cells(request: NameLabels, sketch: _Sketch) -> NDArray[np.bool_]:
    """The site does not take the coordinator's word for what is shared."""
    cells, counts, proofs = request.arrays["full"].astype(np.int64)
    is_proven = (
        len(cells) <= MOST_FILLED * sketch.size
        and ((request.counted.enough <= counts) & (counts < PRIME)).all()
        and (proofs % PRIME == sketch.proofs(cells, counts, request.sites)).all()
    )
    if not is_proven:
        raise RefusalError(Reason.MASKING, "The counts of shared labels are not the sites' own.")
    is_full = np.zeros(sketch.size, bool)
    is_full[cells] = True
    return is_full
