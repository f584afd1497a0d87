"""What a default study lets out of a hospital, and what its policy stops."""

import hashlib
import json
import logging
import shutil
import struct

import numpy as np
import pytest

from flame_client import answers
from flame_client.commands.audit import report
from flame_client.site.policy import Policy
from flame_common.computations import closed_list
from flame_common.computations.preprocessing import Census
from flame_common.data.schema import Category, Number, Schema
from flame_common.errors import FlameError
from flame_common.protocol.requests import SumRequest
from flame_common.protocol.sums import Layout
from flame_common.transport import flower
from flame_common.transport.wire import payload_of
from support.commands import run
from support.local import kind_of, model_files, round_of, rounds_of
from support.sites import audit_entries, deploy, federate, make_sites, set_policy
from support.tables import patients

CANARIES = ["Canaryname", "CANARY-ID-7", "canaryjob", "canary note", "987654.3", "4321.125"]


def tables(count=3, rows=80):
    return [patients(rows, seed) for seed in range(count)]


def test_a_default_run_lets_out_only_masked_sums_and_shared_labels(tmp_path, caplog, monkeypatch):
    cohorts = [table.astype({"patient_id": str}) for table in tables()]
    cohorts = [
        t.assign(surname="Other", job="nurse", remark=t["patient_id"] + " seen", assay=np.nan)
        for t in cohorts
    ]
    planted = cohorts[0]
    planted.loc[:19, "surname"] = "Canaryname"  # common, but a name
    planted.loc[:3, ["job", "assay"]] = ["canaryjob", 4321.125]  # four patients
    planted.loc[:9, "score"] = 987654.3
    planted.loc[0, ["patient_id", "remark"]] = ["CANARY-ID-7", "canary note"]
    sites = make_sites(tmp_path, cohorts)
    wire, replies, plain = [], [], []

    def record(site, message, answer):
        reply = answer()
        wire.extend(map(flower.to_bytes, (message, reply)))
        replies.append((kind_of(message), payload_of(reply.content)))
        logged = audit_entries(sites[site - 1])[-1]  # already there when the reply is handed over
        assert logged["sha256"] == hashlib.sha256(replies[-1][1]).hexdigest()
        return reply

    def spy(layout, values, sites, encode=Layout.encode):
        words = encode(layout, values, sites)
        if sites > 1:  # training alone encodes for one site, and sends nothing
            plain.append(layout.to_bytes(words))
        return words

    monkeypatch.setattr(Layout, "encode", spy)
    with caplog.at_level(logging.INFO, "flame"):
        deploy(tmp_path / "run", sites, record, linear__enabled=True, sites_alone=True)

    assert not [record for record in caplog.records if record.exc_info]
    assert len(replies) == sum(len(audit_entries(site)) for site in sites)
    sums = [
        (kind, payload) for kind, payload in replies if issubclass(closed_list()[kind], SumRequest)
    ]
    assert set(dict(sums)) == {
        "CountLabels",
        "Census",
        "CountValues",
        "CountDigits",
        "Moments",
        "CountDifferences",
        "CountFlow",
        "CountStrata",
        "Characteristics",
        "CountRanges",
        "RegressionCounts",
        "RegressionCurvature",
        "RegressionInformation",
        "RegressionScore",
        "ClassHistograms",
        "Train",
        "Validate",
        "CountBins",
        "Grow",
        "LinearLoss",
        "CurveLoss",
        "Calibrate",
        "Sweep",
        "Decide",
        "Score",
        "ScoreHistograms",
        "Placements",
        "RiskMoments",
        "CalibrationStep",
        "HospitalTerms",
        "GroupSizes",
        "GroupConfusions",
    }
    assert dict(replies).keys() - dict(sums) == {
        "Hello",
        "Describe",
        "DealKey",
        "NameLabels",
        "Unmask",
        "TrainAlone",
        "Deliver",
    }
    assert json.loads(dict(replies)["TrainAlone"]) == {"rows": 0, "alone": None, "federated": None}
    for (_, payload), unmasked in zip(sums, plain, strict=True):
        flipped = np.unpackbits(
            np.frombuffer(payload, np.uint8, len(unmasked)) ^ np.frombuffer(unmasked, np.uint8)
        )
        assert abs(flipped.mean() - 0.5) < 3 / len(flipped) ** 0.5

    coordinators = [r.getMessage() for r in caplog.records if "flame_client" not in r.pathname]
    files = [path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file()]
    everything = b"".join([*wire, *files, "".join(coordinators).encode()])
    assert b"nurse" in everything  # a label that enough patients share does leave
    assert not [canary for canary in CANARIES if canary.lower().encode() in everything.lower()]
    assert not [value for value in (987654.3, 4321.125) if struct.pack("<d", value) in everything]


def test_masking_changes_no_bit_of_the_model(tmp_path):
    sites = make_sites(tmp_path, tables(), require_masking=False)
    deploy(tmp_path / "masked", sites)
    deploy(tmp_path / "plain", sites, privacy__secure_aggregation=False)
    assert model_files(tmp_path / "masked") == model_files(tmp_path / "plain")


def test_an_exceptions_text_stays_with_the_operator(tmp_path, monkeypatch, caplog):
    def fail(*_):
        raise ValueError("could not convert 'Canaryname'")

    def record(site, message, answer):
        reply = answer()
        assert b"Canaryname" not in flower.to_bytes(reply)
        return reply

    monkeypatch.setattr(answers, "summands", fail)
    with pytest.raises(FlameError, match="its operator has the details") as raised:
        deploy(tmp_path / "run", make_sites(tmp_path, tables()), record)
    assert "Canaryname" not in str(raised.value)
    assert "Canaryname" in caplog.text


@pytest.mark.parametrize(
    ("policy", "settings", "admin_reads", "operator_reads"),
    [
        ({"min_sites": 4}, {}, "at least 4 sites", "min_sites is 4"),
        ({}, {"privacy__cell_noise": 0.4}, "cell_noise of at least 0.5", "min_cell_noise of 0.5"),
        ({"min_cohort": 81}, {}, "too few patients", "has 80 patients"),
        ({"allowed_studies": ["other"]}, {}, "does not allow this study", "allowed_studies"),
        ({"forbidden_columns": "Stage"}, {}, "column 'stage'", "the policy forbids"),
        ({"forbidden_columns": "age"}, {"features": ["age"]}, "column 'age'", "the policy forbids"),
        ({"forbidden_columns": "smokers"}, {}, "cannot use its table", "Did you mean 'smoker'"),
        ({}, {"privacy__secure_aggregation": False}, "requires secure", "switches masking off"),
        ({"epsilon_budget": 5}, {}, "privacy budget", "states no ε"),
        ({"epsilon_budget": 5}, {"privacy__epsilon": 6}, "privacy budget", "budget of 5"),
        ({}, {"privacy__epsilon": 6, "privacy__delta": 0.01}, "stricter", "max_delta"),
        ({"min_site": 1}, {}, "operator has the details", "Did you mean 'min_sites'"),
    ],
)
def test_the_policy_stops_a_site_with_a_message_on_both_sides(
    tmp_path, caplog, policy, settings, admin_reads, operator_reads
):
    sites = make_sites(tmp_path, tables())
    set_policy(sites[1], **policy)
    with pytest.raises(FlameError, match=f"site-002.*{admin_reads}"):
        deploy(tmp_path / "run", sites, **settings)
    assert any(
        operator_reads in r.getMessage() for r in caplog.records if "flame_client" in r.pathname
    )
    assert {entry["sent"] for entry in audit_entries(sites[1])} <= {"keys", "refusal"}


def test_two_sites_are_too_few_by_default(tmp_path):
    with pytest.raises(FlameError, match="at least 3 sites"):
        deploy(tmp_path / "run", make_sites(tmp_path, tables(2)))


def test_a_forbidden_column_is_not_even_named(tmp_path):
    sites = make_sites(tmp_path, tables(), forbidden_columns=["SMOKER"])
    assert "smoker" not in json.dumps(deploy(tmp_path / "run", sites))
    assert "smoker" not in json.dumps(audit_entries(sites[0]))


@pytest.mark.parametrize(
    "feature",
    [
        Number(name="age", median=0, mean=0, scale=1),
        Number(name="patient_id", median=0, mean=0, scale=1),
        Category(name="surname", levels=("Canaryname",), mode=None),
    ],
    ids=["forbidden", "id", "name"],
)
def test_a_coordinator_cannot_ask_for_what_was_withheld(tmp_path, feature):
    cohorts = [table.assign(surname="Canaryname") for table in tables()]
    federation = federate(
        make_sites(tmp_path, cohorts, forbidden_columns="age"), categorical="surname"
    )
    federation.use_schema(Schema(classes=("CN", "MCI", "AD"), features=(feature,)))
    with pytest.raises(FlameError, match=f"does not allow the column '{feature.name}'"):
        federation.sum(Census())


def test_a_coordinator_cannot_drop_the_masks_on_the_quiet(tmp_path):
    federation = federate(make_sites(tmp_path, tables()))
    federation._secure = None
    with pytest.raises(FlameError, match="requires secure aggregation"):
        federation.sum(Census())


def test_an_interrupted_round_is_skipped_rather_than_repeated_without_a_site(tmp_path):
    sites = make_sites(tmp_path, tables(4))
    number = None

    def crash(site, message, answer):
        nonlocal number
        number, reply = round_of(message) or number, answer()
        if (site, kind_of(message), number) == (4, "Unmask", 2):
            raise KeyboardInterrupt
        return reply

    with pytest.raises(KeyboardInterrupt):
        deploy(tmp_path / "run", sites, crash, federation__wait=0)
    deploy(tmp_path / "run", sites[:3], federation__wait=0)
    rounds = rounds_of(tmp_path / "run")
    assert [(line["round"], line["sites"]) for line in rounds] == [(1, 4), (3, 3)]
    assert "validation" not in rounds[1]


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audited")
    sites = make_sites(folder, tables())
    deploy(folder / "run", sites, name="staging")
    return sites[0]


def test_audit_sums_up_in_plain_words(audited):
    output = run("flame-client", "audit", "--kit", audited["kit"], cwd=None).stdout
    assert f"is intact: {len(audit_entries(audited))} entries" in output
    assert "Study 'staging'" in output
    assert "6 × noisy network updates" in output
    assert "at least 3 sites" in output
    assert "labels of 'sex': F, M" in output
    assert "NOT masked" not in output


@pytest.mark.parametrize(
    "change",
    [
        lambda lines: [lines[0], lines[1].replace(b"smoker", b"smokes"), *lines[2:]],
        lambda lines: lines[:3] + lines[4:],
        lambda lines: [lines[1], lines[0], *lines[2:]],
        lambda lines: lines[:-1],
        lambda lines: [*lines[:-1], lines[-1].replace(b"Deliver", b"Deliber")],
        lambda lines: [],
    ],
    ids=["edited", "line removed", "reordered", "end cut", "end edited", "emptied"],
)
def test_a_changed_log_is_noticed_and_stops_the_site(audited, tmp_path, change):
    state = shutil.copytree(audited["state"], tmp_path / "state")
    lines = (state / "audit.jsonl").read_bytes().splitlines(keepends=True)
    (state / "audit.jsonl").write_bytes(b"".join(change(lines)))
    with pytest.raises(FlameError, match="The audit log"):
        report(state, Policy())
    for _ in range(2):
        with pytest.raises(FlameError, match="its audit log"):
            federate([{**audited, "state": str(state)}])


def test_a_line_torn_by_a_crash_does_no_harm(audited, tmp_path):
    state = shutil.copytree(audited["state"], tmp_path / "state")
    with (state / "audit.jsonl").open("ab") as log:
        log.write(b'{"number":')
    federate([site := {**audited, "state": str(state)}])
    assert audit_entries(site)[:-1] == audit_entries(audited)
