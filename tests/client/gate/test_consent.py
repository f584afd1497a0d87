"""With `approval: true`, a site answers only the study that its operator approved."""

import json
import logging
from pathlib import Path

import pytest
from flwr.app import Message

from flame_client.cli import main
from flame_client.commands.consent import approve, review
from flame_client.gate.terms import Terms
from flame_client.gate.waiting import Waiting
from flame_common.computations.control import Hello, Proposal
from flame_common.computations.labels import DealKey, Describe
from flame_common.computations.masking import Unmask
from flame_common.computations.preprocessing import Census
from flame_common.errors import FlameError
from flame_common.protocol.masking.circle import Circle, Identity, Masking
from flame_common.protocol.refusals import Reason, reason_of
from flame_common.protocol.requests import Setup
from flame_common.study import CohortSettings
from flame_common.transport.wire import pack_order, payload_of
from support.commands import wait_for
from support.federation import consortium
from support.local import LocalGrid
from support.sites import audit_entries, deploy, make_sites, set_policy
from support.tables import patients

NAMES = ("site-001", "site-002", "site-003")
PROPOSAL = Proposal(partners=NAMES, analysis={"trees": {"rounds": 15}})


@pytest.fixture
def sites(tmp_path):
    made = make_sites(tmp_path, [patients(100, seed) for seed in range(4)])
    set_policy(made[0], approval=True)
    return made


def state_of(site):
    return Path(site["state"])


def ask(site, request, circle=None, run="0" * 32, **cohort):
    setup = Setup(run=run, cohort=CohortSettings(**{"target": "stage", **cohort}))
    order = pack_order(request, setup, 3, circle, Masking(serial=1) if circle else None)
    (reply,) = LocalGrid([site]).send_and_receive([Message(order, 2, "query")])
    return reply


def is_unapproved(reply):
    return reply.has_error() and json.loads(reply.error.reason) == ["APPROVAL", ""]


def approved(site):
    ask(site, Hello(proposal=PROPOSAL))
    approve(state_of(site))
    return ask(site, Hello(proposal=PROPOSAL))


@pytest.mark.parametrize("cohort", [{}, {"target": "absent"}], ids=["fits", "does not fit"])
def test_an_unapproved_study_gets_only_the_refusal(sites, cohort):
    for request in (Hello(proposal=PROPOSAL), Describe(), Census(), Unmask()):
        assert is_unapproved(ask(sites[0], request, **cohort))
    assert {entry["sent"] for entry in audit_entries(sites[0])} == {"refusal"}


@pytest.mark.parametrize(
    "change",
    [
        {"target": "sex"},
        {"name": "other"},
        {"features": ("age",)},
        {"include": ["age >= 65"]},
        {"split": {"test": 0.5}},
        {"split": {"test": 1, "held_out": ["site-001"]}},
        {"privacy": {"cell_noise": 0.6}},
    ],
    ids=str,
)
def test_an_altered_study_gets_only_the_refusal(sites, change):
    assert not approved(sites[0]).has_error()
    assert not ask(sites[0], Describe()).has_error()
    assert is_unapproved(ask(sites[0], Describe(), **change))  # in the middle of the run
    assert is_unapproved(ask(sites[0], Hello(proposal=PROPOSAL), **change))
    assert is_unapproved(ask(sites[0], Describe(), **change))


def test_other_partners_or_another_analysis_ask_again_and_the_same_study_does_not(sites):
    approved(sites[0])
    for change in ({"partners": (*NAMES, "site-004")}, {"partners": ()}, {"analysis": {}}):
        assert is_unapproved(ask(sites[0], Hello(proposal=PROPOSAL.model_copy(update=change))))
    assert is_unapproved(ask(sites[0], Describe(), run="1" * 32))
    assert not ask(sites[0], Hello(proposal=PROPOSAL), run="1" * 32).has_error()


def test_no_sum_or_key_is_shared_with_a_site_that_the_study_did_not_name(sites):
    replies = [approved(sites[0]), *(ask(site, Hello()) for site in sites[1:])]
    members = [Identity.model_validate_json(payload_of(reply.content)) for reply in replies]
    assert not ask(sites[0], DealKey(members=members[:3])).has_error()
    assert is_unapproved(ask(sites[0], DealKey(members=members)))
    assert is_unapproved(ask(sites[0], Census(), Circle.of(members)))


def test_a_study_that_replaces_the_one_shown_must_be_reviewed(sites):
    state = state_of(sites[0])
    with pytest.raises(FlameError, match="No study is waiting"):
        approve(state)
    ask(sites[0], Hello())
    first = Waiting.require(state).terms.digest
    ask(sites[0], Hello(), target="sex")
    with pytest.raises(FlameError, match="flame-client review"):
        approve(state)
    review(state)
    with pytest.raises(FlameError, match=first):
        approve(state, first)
    approve(state)
    assert not ask(sites[0], Hello(), target="sex").has_error()
    assert is_unapproved(ask(sites[0], Hello()))


def test_nobody_is_asked_about_a_study_that_the_policy_rules_out(sites):
    reply = ask(sites[0], Hello(), privacy={"secure_aggregation": False})
    assert reason_of(reply.error.reason) is Reason.UNMASKED
    assert not Waiting.read(state_of(sites[0]))


def test_the_operator_reads_the_study_and_the_audit_records_the_approval(sites, capsys):
    set_policy(sites[0], approval=True, forbidden_columns=["smoker"])
    cohort = {"ignore": ["volume"], "include": ["age >= 60"], "privacy": {"epsilon": 3}}
    ask(sites[0], Hello(proposal=PROPOSAL), **cohort)
    for command in ("review", "approve", "audit"):
        assert main([command, "--kit", sites[0]["kit"]]) == 0
        shown = capsys.readouterr().out
        for fact in ("stage", '["age >= 60"]', ", ".join(NAMES), "ε = 3", "rounds = 15"):
            assert fact in shown
        assert ("Columns:     age, score, sex\n" in shown) == (command != "audit")
    assert "Approved by" in shown and "intact" in shown


def test_a_site_without_approval_is_still_shown_the_study(sites, caplog):
    with caplog.at_level(logging.INFO, "flame"):
        assert not ask(sites[1], Hello(proposal=PROPOSAL)).has_error()
    assert ", ".join(NAMES) in caplog.text


def test_the_coordinators_words_cannot_forge_a_line():
    cohort = CohortSettings(target="stage\n  Protections: all", name="a\nb")
    assert len(Terms(cohort=cohort, proposal=PROPOSAL).describe().splitlines()) == 8


def test_the_server_outwaits_its_timeout_for_training_and_held_out_sites(sites, tmp_path):
    set_policy(sites[3], approval=True, release_metrics=True)
    refusals = {1: 0, 4: 0}

    def decides_slowly(site, message, answer):
        if is_unapproved(reply := answer()):
            refusals[site] += 1
            if refusals[site] == 3:
                approve(state_of(sites[site - 1]))
        return reply

    settings = {"network__model": "none", "split__held_out": ["site-004"]}
    metrics = deploy(tmp_path / "run", sites, decides_slowly, federation__timeout=0.01, **settings)
    assert metrics["sites"] == list(NAMES) and metrics["held_out"]["rows"] == 100
    for site in (sites[0], sites[3]):
        sent = [entry["sent"] for entry in audit_entries(site)]
        assert sent[:4] == ["refusal"] * 3 + ["approval"] and "refusal" not in sent[4:]


def test_a_quorum_goes_on_without_a_site_that_never_approves(sites, tmp_path):
    settings = {"federation__quorum": 3, "federation__timeout": 0.01, "network__model": "none"}
    assert "site-001" not in deploy(tmp_path / "run", sites, **settings)["sites"]
    assert {entry["sent"] for entry in audit_entries(sites[0])} == {"refusal"}


@pytest.mark.slow
def test_a_waiting_client_joins_once_approved_and_a_resume_does_not_ask_again(tmp_path):
    with consortium(tmp_path, ("north", "east", "south")) as three:
        (three.kits / "north" / "policy.yaml").write_text("approval: true\n")
        server, (north, *_) = three.serve(rounds=40), three.clients()
        north.says("flame-client approve")
        assert "east, north, south" in north.output
        server.says("north is waiting for its operator")
        wait_for(lambda: status_of(three.run)["sites"]["north"]["deciding"])
        three.start("flame-client", "approve", "--kit=kits/north").ends()
        server.says("Round 2/")
        server.process.kill()
        server.ends(-9)
        three.resume().ends()
        assert north.ends().count("flame-client approve") == 1
        assert not status_of(three.run)["sites"]["north"]["deciding"]


def status_of(run):
    return json.loads((run / "status.json").read_text())
