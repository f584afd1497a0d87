"""Secure aggregation between the real coordinator and real gates, with chosen summands."""

import itertools
import json
import math
import uuid
from pathlib import Path

import numpy as np
import pytest
from flwr.app import Message
from hypothesis import given
from hypothesis import strategies as st

from flame_client import answers, app
from flame_client.gate.masker import identify
from flame_common.errors import FlameError
from flame_common.kit import Kit
from flame_common.masking import shamir
from flame_common.masking.circle import Circle, Identity
from flame_common.requests import Spread
from flame_common.sums import COUNT, MOMENT, REAL, UPDATE, Summand
from flame_common.wire import pack, payload_of
from flame_server.authority import Authority
from flame_server.federation import QuorumError, RepeatError
from support.local import kind_of
from support.sites import federate, make_sites
from support.tables import patients

SUMMANDS = {
    "counts": (COUNT, 1e6),
    "gradients": (UPDATE, 1e-4),
    "losses": (REAL, 1e3),
    "squared_volumes": (MOMENT, 1e18),
}
STEPS = ["MakeOffer", "Spread", "Unmask"]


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


@pytest.fixture(autouse=True)
def chosen_summands(monkeypatch):
    shapes = {name: Summand(encoding, (5,)) for name, (encoding, _) in SUMMANDS.items()}
    monkeypatch.setattr(Spread, "summands", lambda *_: shapes)
    number = lambda session: int(session.site.data.stem.partition("-")[2])  # noqa: E731
    monkeypatch.setattr(answers, "summands", lambda session, *_: values_of(number(session)))


def question(number=0):
    return Spread(arrays={"centre": np.array([float(number)])})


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
    [*itertools.product([2, 3, 4, 5, 8], range(3)), (17, 0), (18, 0), (40, 0), (100, 0)],
)
def test_masked_sums_equal_plain_sums_with_dropout_at_each_step(hundred, n_sites, seed):
    rng = np.random.default_rng([n_sites, seed])
    leavers = rng.permutation(n_sites)[: min((n_sites - 1) // 2, 6)] + 1
    steps = dict(zip(leavers.tolist(), itertools.cycle(rng.permutation(STEPS)), strict=False))
    federation = federate(hundred[:n_sites], losing(steps), new_run())
    everyone = range(1, n_sites + 1)
    assert_total_of(
        federation.sum(question()), [s for s in everyone if steps.get(s) not in STEPS[:2]]
    )
    assert_total_of(federation.sum(question(1)), [s for s in everyone if s not in steps])


@given(st.binary(min_size=32, max_size=32), st.integers(1, 9), st.randoms())
def test_any_threshold_of_shares_gives_the_secret_and_fewer_do_not(secret, threshold, random):
    shares = shamir.split(secret, range(1, 18), threshold, random.randbytes(32))
    some = random.sample(sorted(shares.items()), threshold)
    assert shamir.combine(dict(some)) == secret
    assert threshold == 1 or shamir.combine(dict(some[1:])) != secret


def test_a_ring_cut_into_arcs_is_not_unmasked():
    members = [
        Identity(name=str(n), certificate=b"", channel_key=bytes([n]), signature=b"")
        for n in range(60)
    ]
    circle = Circle.of(members)
    assert circle.can_unmask([str(n) for n in range(60) if n % 30 >= 7])
    assert not circle.can_unmask([str(n) for n in range(60) if n % 30 >= 8])


def test_when_most_sites_drop_the_rest_are_asked_again_under_new_masks(hundred):
    steps = dict.fromkeys([1, 2, 3, 4], "Spread")
    assert_total_of(
        federate(hundred[:7], losing(steps), new_run(), quorum=3).sum(question()), [5, 6, 7]
    )


def test_too_few_unmaskers_give_an_error_not_a_wrong_total(hundred):
    with pytest.raises(QuorumError, match="Too few sites"):
        federate(hundred[:4], losing({1: "Unmask", 2: "Unmask"}), new_run()).sum(question())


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
        payloads.append(np.frombuffer(payload_of(seen[1, "Spread"][1].content), np.uint8))
    assert (payloads[0] == payloads[1]).mean() < 0.05


def test_one_mask_never_covers_two_answers(hundred, monkeypatch):
    seen, intercept = recording()
    federate(hundred[:3], intercept, new_run()).sum(question())
    monkeypatch.setattr(answers, "summands", lambda *_: values_of(99))
    assert code_of(seen[1, "Spread"][2]()) == "MASKING"


def test_a_late_reply_stays_masked(hundred):
    """Its pair masks are rebuilt, so only its self mask hides it; no site gives a share of that."""
    seen, intercept = recording(hold_back=[(5, "Spread")])
    assert_total_of(federate(hundred[:5], intercept, new_run()).sum(question()), [1, 2, 3, 4])
    for site in range(1, 5):
        message, _, answer = seen[site, "Unmask"]
        request = json.loads(message.content["fields"]["request"])
        request["survivors"].append("site-005")
        message.content["fields"]["request"] = json.dumps(request)
        assert code_of(answer()) == "REPEAT"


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
    assert [code_of(seen[site, "MakeOffer"][1]) for site in (1, 2)] == ["MASKING"] * 2


def test_a_false_share_is_noticed(hundred):
    def lie(site, message, answer):
        reply = answer()
        if kind_of(message) != "Unmask":
            return reply
        unmasking = json.loads(payload_of(reply.content))
        unmasking["shares"] = dict.fromkeys(unmasking["shares"], "A" * 44)
        return Message(pack(json.dumps(unmasking).encode()), reply_to=message)

    with pytest.raises(FlameError, match="false share"):
        federate(hundred[:3], lie, new_run()).sum(question())


@pytest.mark.parametrize(("extra", "words"), [(-1, "malformed"), (1, "oversized")])
def test_a_reply_of_the_wrong_size_is_refused_and_its_site_named(hundred, extra, words):
    def garble(site, message, answer):
        reply = answer()
        if (site, kind_of(message)) != (2, "Spread"):
            return reply
        return Message(pack(bytes(len(payload_of(reply.content)) + extra)), reply_to=message)

    federation = federate(hundred[:4], garble, new_run())
    assert_total_of(federation.sum(question()), [1, 3, 4])
    assert words in federation.take_traffic().missing["site-002"]
