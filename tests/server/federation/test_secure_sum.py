"""Secure aggregation between the real coordinator and real gates, with chosen summands."""

import itertools
import json
import math
import uuid
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from flwr.app import Message
from hypothesis import given
from hypothesis import strategies as st

from flame_client import answers, app
from flame_client.gate.masker import identify
from flame_common.computations import closed_list
from flame_common.errors import QuorumError, RepeatError
from flame_common.protocol.kit import Kit
from flame_common.protocol.masking import shamir
from flame_common.protocol.masking.shares import SealedShares
from flame_common.protocol.requests import PlainRequest, SumRequest
from flame_common.protocol.sums import REAL, UPDATE, FixedPoint, Summand
from flame_common.transport.wire import pack, payload_of
from flame_server.federation.authority import Authority
from support.local import kind_of
from support.sites import federate, make_sites
from support.tables import patients

SUMMANDS = {
    "counts": (FixedPoint(32, 0), 1e6),
    "gradients": (UPDATE, 1e-4),
    "losses": (REAL, 1e3),
}
STEPS = ["Chosen", "Unmask"]


class Chosen(PlainRequest, SumRequest):
    discloses = "chosen numbers"

    number: int

    def summands(self, schema):
        return {name: Summand(encoding, (5,), 1, 0) for name, (encoding, _) in SUMMANDS.items()}


def values_of(site):
    rng = np.random.default_rng(site)
    values = {name: rng.uniform(-size, size, 5) for name, (_, size) in SUMMANDS.items()}
    return {**values, "counts": np.abs(values["counts"]).round()}


def assert_total_of(totals, sites):
    for name, (encoding, _) in SUMMANDS.items():
        exact = [
            math.fsum(column) for column in zip(*(values_of(s)[name] for s in sites), strict=True)
        ]
        precision = len(sites) * 2.0**-encoding.fraction_bits / 2
        assert totals[name] == pytest.approx(exact, abs=precision, rel=1e-15)


@pytest.fixture(scope="module")
def hundred(tmp_path_factory):
    return make_sites(tmp_path_factory.mktemp("sites"), [patients(12)] * 100, min_sites=1)


@pytest.fixture(scope="module")
def nine(tmp_path_factory):
    return make_sites(tmp_path_factory.mktemp("sites"), [patients(12)] * 9)


@pytest.fixture(autouse=True)
def chosen_summands(monkeypatch):
    monkeypatch.setitem(closed_list(), "Chosen", Chosen)
    number = lambda session: int(session.site.data.stem.partition("-")[2])  # noqa: E731
    monkeypatch.setattr(answers, "summands", lambda _, session: values_of(number(session)))


def question(number=0):
    return Chosen(number=number)


def new_run():
    return uuid.uuid4().hex


def losing(steps):
    """Each site in `steps` goes silent for good at its step of the protocol."""
    lost = set()

    def intercept(site, message, answer):
        if steps.get(site) == kind_of(message):
            lost.add(site)
        return None if site in lost else answer()

    return intercept


@pytest.mark.parametrize(
    ("n_sites", "seed"),
    [*itertools.product([2, 3, 4, 5, 8], range(3)), (25, 0), (100, 0)],
)
def test_masked_sums_equal_plain_sums_with_dropout_at_each_step(hundred, n_sites, seed):
    rng = np.random.default_rng([n_sites, seed])
    leavers = rng.permutation(n_sites)[: min((n_sites - 1) // 2, 6)] + 1
    steps = dict(zip(leavers.tolist(), itertools.cycle(rng.permutation(STEPS)), strict=False))
    federation = federate(hundred[:n_sites], losing(steps), new_run())
    everyone = range(1, n_sites + 1)
    assert_total_of(federation.sum(question()), [s for s in everyone if steps.get(s) != "Chosen"])
    assert_total_of(federation.sum(question(1)), [s for s in everyone if s not in steps])


@given(st.binary(min_size=32, max_size=32), st.integers(1, 9), st.randoms())
def test_any_threshold_of_shares_gives_the_secret_and_fewer_do_not(secret, threshold, random):
    shares = shamir.split(secret, range(1, 18), threshold, random.randbytes(32))
    some = random.sample(sorted(shares.items()), threshold)
    assert shamir.combine(dict(some)) == secret
    assert threshold == 1 or shamir.combine(dict(some[1:])) != secret


@pytest.mark.parametrize("seed", range(12))
def test_a_bare_majority_goes_on_whenever_the_others_are_lost(nine, seed):
    """Under the default policy, and with losses in a sum's second and third attempts too."""
    rng = np.random.default_rng(seed)
    n_sites = int(rng.integers(4, 10))
    leavers = rng.permutation(n_sites)[: n_sites - (n_sites // 2 + 1)] + 1
    lifetimes = {site: rng.integers(1, 6) for site in leavers.tolist()}
    received, in_last_sum = Counter(), set()

    def intercept(site, message, answer):
        received[site] += 1
        if received[site] > lifetimes.get(site, math.inf):
            return None
        if kind_of(message) == "Unmask":
            circle = json.loads(message.content["fields"]["circle"])
            in_last_sum.update(int(member["name"][-3:]) for member in circle["members"])
        return answer()

    federation = federate(nine[:n_sites], intercept, new_run())
    for number in range(4):
        in_last_sum.clear()
        assert_total_of(federation.sum(question(number)), in_last_sum)
    assert in_last_sum == set(range(1, n_sites + 1)) - lifetimes.keys()


@pytest.mark.parametrize(("n_sites", "dead"), [(3, [1]), (4, [4]), (5, [1, 3]), (9, [2, 3, 5, 7])])
def test_a_minority_that_dies_before_unmasking_is_not_missed(nine, n_sites, dead):
    federation = federate(nine[:n_sites], losing(dict.fromkeys(dead, "Unmask")), new_run())
    assert_total_of(federation.sum(question()), range(1, n_sites + 1))


def test_the_usual_sum_takes_two_round_trips(nine):
    asked = []

    def note(site, message, answer):
        asked.append(kind_of(message))
        return answer()

    federate(nine[:3], note, new_run()).sum(question())
    assert asked == ["Hello"] * 3 + ["Chosen"] * 3 + ["Unmask"] * 3


def test_when_most_sites_drop_the_rest_are_asked_again_under_new_masks(hundred):
    steps = dict.fromkeys([1, 2, 3, 4], "Chosen")
    assert_total_of(
        federate(hundred[:7], losing(steps), new_run(), quorum=3).sum(question()), [5, 6, 7]
    )


@pytest.mark.parametrize(("quorum", "error"), [(None, "needs 3 sites"), (2, "must come back")])
def test_an_unmasking_that_fails_half_way_can_be_resumed(hundred, quorum, error):
    run, intercept = new_run(), losing({1: "Unmask", 2: "Unmask"})
    with pytest.raises(QuorumError, match=error):
        federate(hundred[:4], intercept, run, quorum).sum(question())
    assert_total_of(federate(hundred[:4], run=run).sum(question()), [1, 2, 3, 4])


def test_an_unmasking_that_most_sites_miss_is_repeated_if_they_are_back(hundred):
    missing = {1, 2, 3}

    def miss_once(site, message, answer):
        if kind_of(message) == "Unmask" and site in missing:
            return missing.remove(site)
        return answer()

    assert_total_of(federate(hundred[:4], miss_once, new_run()).sum(question()), [1, 2, 3, 4])


def test_a_sum_that_was_never_unmasked_can_be_resumed_with_other_sites(hundred):
    run = new_run()
    with pytest.raises(QuorumError):
        federate(hundred[:3], losing({1: "Chosen", 2: "Chosen"}), run).sum(question())
    assert_total_of(federate(hundred[2:6], run=run).sum(question()), [3, 4, 5, 6])


def test_a_site_that_restarts_in_mid_sum_carries_on(hundred):
    def restart(site, message, answer):
        answer()
        app._gate.cache_clear()
        return answer()

    assert_total_of(federate(hundred[:3], restart, new_run()).sum(question()), [1, 2, 3])


def recording(hold_back=()):
    seen = {}

    def intercept(site, message, answer):
        reply = answer()
        seen[site, kind_of(message)] = message, reply, answer
        return None if (site, kind_of(message)) in hold_back else reply

    return seen, intercept


def code_of(reply):
    return json.loads(reply.error.reason)[0]


def test_masks_are_fresh_for_each_request(hundred):
    seen, intercept = recording()
    federation, payloads = federate(hundred[:3], intercept, new_run()), []
    for _ in range(2):
        federation.sum(question())
        payloads.append(np.frombuffer(payload_of(seen[1, "Chosen"][1].content), np.uint8))
    assert (payloads[0] == payloads[1]).mean() < 0.05


def test_one_mask_never_covers_two_answers(hundred, monkeypatch):
    seen, intercept = recording()
    federate(hundred[:3], intercept, new_run()).sum(question())
    monkeypatch.setattr(answers, "summands", lambda *_: values_of(99))
    assert code_of(seen[1, "Chosen"][2]()) == "MASKING"


def test_a_late_reply_stays_masked(hundred):
    """It completes a sum that was asked again without it, and no site helps to unmask that."""
    first = {}

    def intercept(site, message, answer):
        if kind_of(message) == "Chosen":
            first.setdefault(site, (message, answer))
        reply = answer()
        return None if (site, kind_of(message)) == (5, "Chosen") else reply

    assert_total_of(federate(hundred[:5], intercept, new_run()).sum(question()), [1, 2, 3, 4])
    for message, answer in map(first.get, range(1, 5)):
        message.content["fields"].update({"kind": "Unmask", "request": "{}"})
        assert code_of(answer()) == "MASKING"


def test_a_retry_never_sums_one_question_over_other_sites(hundred):
    run = new_run()
    federate(hundred[:4], run=run).sum(question())
    with pytest.raises(RepeatError, match="site-004"):
        federate(hundred[:3], run=run).sum(question())
    assert_total_of(federate(hundred[:5], run=run).sum(question()), [1, 2, 3, 4])


@pytest.mark.parametrize("forgery", ["foreign", "server", "unsigned"])
def test_keys_are_bound_to_the_sites_certificates(hundred, tmp_path, forgery):
    run, (seen, intercept) = new_run(), recording()
    federation = federate(hundred[:3], intercept, run)
    Authority.create(tmp_path, "127.0.0.1", 1, days=1).add({"site-003": tmp_path / "site"})
    kits = {
        "foreign": Kit.open(tmp_path / "site", "site"),
        "server": Kit.open(Path(hundred[0]["kit"]).parent / "server", "server"),
        "unsigned": Kit.open(Path(hundred[2]["kit"]), "site"),
    }
    forged = identify(kits[forgery], bytes(32), run)
    if forgery == "unsigned":
        forged = forged.model_copy(update={"channel_key": bytes(range(32))})
    attendance = federation._attendance
    attendance.present[forged.name] = attendance.present.pop("site-003")
    attendance.identities[forged.name] = forged
    with pytest.raises(QuorumError):
        federation.sum(question())
    assert [code_of(seen[site, "Chosen"][1]) for site in (1, 2)] == ["MASKING"] * 2


def test_false_keys_to_shares_are_passed_over_and_never_give_a_wrong_total(hundred):
    def lying(*liars):
        def intercept(site, message, answer):
            reply = answer()
            if kind_of(message) != "Unmask" or site not in liars:
                return reply
            return Message(pack(bytes(len(payload_of(reply.content)))), reply_to=message)

        return intercept

    assert_total_of(federate(hundred[:3], lying(1), new_run()).sum(question()), [1, 2, 3])
    with pytest.raises(QuorumError, match="could not be removed"):
        federate(hundred[:3], lying(1, 2), new_run()).sum(question())


@given(st.binary(max_size=200), st.dictionaries(st.integers(1, 3), st.binary(min_size=96)))
def test_arbitrary_bytes_open_no_seed(data, released):
    assert SealedShares.from_bytes(data).open(2, released) is None


@pytest.mark.parametrize(("extra", "words"), [(-1, "malformed"), (1, "oversized")])
def test_a_reply_of_the_wrong_size_is_refused_and_its_site_named(hundred, extra, words):
    def garble(site, message, answer):
        reply = answer()
        if (site, kind_of(message)) != (2, "Chosen"):
            return reply
        return Message(pack(bytes(len(payload_of(reply.content)) + extra)), reply_to=message)

    federation = federate(hundred[:4], garble, new_run())
    assert_total_of(federation.sum(question()), [1, 3, 4])
    assert words in federation.take_traffic().missing["site-002"]
