"""The gates' guards against a mock coordinator that lies about who dropped out, with colluders."""

import uuid

import numpy as np
import pytest

from flame_client import app
from flame_client.gate.history import SentHistory
from flame_common.computations.masking import Unmask
from flame_common.computations.preprocessing import Census
from flame_common.data.schema import Schema
from flame_common.protocol.kit import default_min_sites
from flame_common.protocol.masking.circle import Circle, Masking
from flame_common.protocol.masking.keys import apply_masks
from flame_common.protocol.masking.shares import SealedShares
from support.sites import federate, make_sites, set_policy
from support.tables import STAGES, patients

TARGET = "site-001"


@pytest.fixture(scope="module")
def thirteen(tmp_path_factory):
    return make_sites(tmp_path_factory.mktemp("sites"), [patients(20, seed=n) for n in range(13)])


class Liar:
    """A coordinator with as many colluders as are under a third. They are the last sites."""

    def __init__(self, sites, monkeypatch):
        for site in sites:
            set_policy(site, min_sites=default_min_sites(len(sites)))
        federation = federate(sites, run=uuid.uuid4().hex)
        federation.use_schema(Schema(classes=tuple(STAGES), features=()))
        self.dispatcher, self.names = federation.dispatcher, list(federation.sites)
        self.nodes = dict(self.dispatcher.attendance.present)
        self.colluders = self.names[len(sites) - (len(sites) - 1) // 3 :]
        for name in self.colluders:
            history = app.gate_of(federation.grid.contexts[self.nodes[name]])._history
            for check in ("check_order", "check_same_sites", "question_to_unmask"):
                monkeypatch.setattr(history, check, lambda *_: None)

    def send(self, request, name, circle, serial):
        self.dispatcher.attendance.present.update(self.nodes)
        messages = self.dispatcher.address(request, [name], circle, Masking(serial=serial))
        return self.dispatcher.payloads(self.dispatcher.exchange(messages))


class Sum:
    def __init__(self, liar, names, serial):
        self.liar, self.serial = liar, serial
        self.circle = Circle.of([liar.dispatcher.attendance.identities[name] for name in names])
        self.answers, self.keys = {}, {}

    def ask(self, *names, request=None):
        for name in names:
            self.answers |= self.liar.send(request or Census(), name, self.circle, self.serial)

    def unmask(self, *names):
        for name in names:
            self.keys |= self.liar.send(Unmask(), name, self.circle, self.serial)

    def total(self):
        """The answers' sum less their self masks, or None if an answer or a seed is missing."""
        layout, seats = Census().layout(self.liar.dispatcher.setup.inputs), self.circle.seats
        released, total = {seats[name]: keys for name, keys in self.keys.items()}, layout.zeros()
        if self.answers.keys() != seats.keys():
            return None
        for name, answer in self.answers.items():
            seed = SealedShares.from_bytes(answer[layout.n_bytes :]).open(seats[name], released)
            if seed is None:
                return None
            layout.add(total, answer[: layout.n_bytes])
            apply_masks(layout, total, [(seed, False)])
        return layout.decode(total)["rows"]


def subtract(liar, size, misled, serials):
    """Some honest sites hear that the target dropped out, and `misled` others that it answered.

    Each hears first of the sum that it will not be asked to unmask. Returns the two totals'
    difference, which is the target's answer.
    """
    others = liar.names[1 : size - len(liar.colluders)]
    whole = Sum(liar, [TARGET, *others, *liar.colluders], serials[0])
    rest = Sum(liar, [*others, *liar.colluders], serials[1])
    told_whole, told_rest = others[:misled], others[misled:]
    rest.ask(*told_whole, *liar.colluders)
    whole.ask(*whole.circle.seats)
    rest.ask(*told_rest)
    whole.unmask(TARGET, *told_whole, *liar.colluders)
    rest.unmask(*rest.circle.seats)
    whole.unmask(*told_rest)
    totals = whole.total(), rest.total()
    return None if any(total is None for total in totals) else totals[0] - totals[1]


def assert_is_the_targets(rows):
    assert rows.sum(axis=0).tolist() == [(patients(20)["stage"] == s).sum() for s in STAGES]


@pytest.mark.parametrize(("n_sites", "size"), [(4, 4), (5, 5), (7, 7), (9, 5), (13, 7)])
@pytest.mark.parametrize("serials", [(1, 2), (2, 1), (1, 1)])
def test_no_split_of_the_sites_gives_one_sites_answer(
    thirteen, monkeypatch, n_sites, size, serials
):
    for misled in range(size - (n_sites - 1) // 3):
        assert subtract(Liar(thirteen[:n_sites], monkeypatch), size, misled, serials) is None


def test_it_comes_out_if_the_sites_do_not_agree_which_sum_is_last(thirteen, monkeypatch):
    monkeypatch.setattr(SentHistory, "check_order", lambda *_: None)
    assert_is_the_targets(subtract(Liar(thirteen[:5], monkeypatch), 5, 1, (1, 2)))


def test_it_comes_out_if_a_bare_majority_of_the_circle_can_unmask(thirteen, monkeypatch):
    monkeypatch.setattr(Circle, "threshold", lambda circle, _: len(circle.members) // 2 + 1)
    assert_is_the_targets(subtract(Liar(thirteen, monkeypatch), 7, 0, (1, 2)))


@pytest.mark.parametrize("seed", range(12))
def test_totals_over_random_circles_never_combine_to_one_honest_site(thirteen, monkeypatch, seed):
    """Few sites are asked to unmask at first, so that the others are free to join more circles."""
    rng = np.random.default_rng(seed)
    liar = Liar(thirteen[: rng.choice([5, 6, 9])], monkeypatch)
    free = honest = liar.names[: -len(liar.colluders)]
    sums = []
    while len(free) > 1:
        seated = rng.permutation(free)[: rng.integers(2, len(free) + 1)].tolist()
        sums.append(attempt := Sum(liar, seated + liar.colluders, len(sums) + 1))
        attempt.ask(*attempt.circle.seats)
        attempt.unmask(*seated[: rng.integers(1, 3)], *liar.colluders)
        free = [name for name in free if name not in attempt.keys]
    for attempt in sums:
        attempt.unmask(*attempt.circle.seats)
    known = [[name in s.circle.seats for name in honest] for s in sums if s.total() is not None]
    assert known
    for one_site in np.eye(len(honest)):
        assert np.linalg.matrix_rank([*known, one_site]) > np.linalg.matrix_rank(known)


def test_masks_do_not_cancel_unless_all_sites_got_the_same_request(thirteen, monkeypatch):
    liar = Liar(thirteen[:3], monkeypatch)
    mixed = Sum(liar, liar.names, 1)
    mixed.ask(TARGET)
    mixed.ask(*liar.names[1:], request=Census(refit=True))
    mixed.unmask(*liar.names)
    assert np.abs(mixed.total()).max() > 1e4


def test_a_site_will_not_sit_with_only_colluders(thirteen, monkeypatch):
    liar = Liar(thirteen[:9], monkeypatch)
    small = Sum(liar, [TARGET, *liar.colluders], 1)
    small.ask(TARGET)
    assert not small.answers
    assert "at least 4 sites" in liar.dispatcher.traffic.missing[TARGET]
