"""Which labels leave the sites, against the rule worked out with pandas. Tables are synthetic."""

import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from flame_client import app
from flame_client.commands.audit import report
from flame_client.site.policy import Policy
from flame_common.computations.labels import (
    HASHES,
    CountLabels,
    DealKey,
    Describe,
    Description,
    NameLabels,
    SealedKey,
    SharedLabels,
)
from flame_common.errors import FlameError, QuorumError
from flame_common.protocol.requests import Scope
from flame_common.study import Study
from flame_common.study.file import update
from flame_common.transport import flower
from flame_server.preprocessing import labels as coordinator
from flame_server.preprocessing import prepare
from flame_server.preprocessing.agreement import agree
from support.local import kind_of, study_on
from support.sites import audit_entries, federate, make_sites, set_policy
from support.tables import STAGES, patients

ALL_TRAIN = {"split": {"test": 0, "validation": 0}}


def with_wards(*counts, rows=60):
    """A table for each site, whose first patients are on the wards that its `counts` give."""
    wards = ([ward for ward, n in own.items() for _ in range(n)] for own in counts)
    return [
        patients(rows, seed).assign(ward=[*own, *["general"] * (rows - len(own))])
        for seed, own in enumerate(wards)
    ]


def agreed(sites, intercept=None, quorum=None, run="0" * 32, **settings):
    """The draft, and all that the coordinator received."""
    received = []

    def record(site, message, answer):
        reply = intercept(site, message, answer) if intercept else answer()
        received.append(flower.to_bytes(reply) if reply else b"")
        return reply

    federation = federate(sites, record, run, quorum, **ALL_TRAIN, **settings)
    study = Study(target="stage", **ALL_TRAIN, **settings)
    descriptions = federation.collect(Describe(), Description)
    strictest = max(description.min_patients for description in descriptions.values())
    federation.use_schema(federation.setup.inputs, Scope(min_patients=strictest))
    draft = agree(federation, descriptions, study)
    return draft, b"".join(received).lower()


def levels(draft, name="ward"):
    return set(next(f.levels for f in draft.schema.features if f.name == name))


@pytest.mark.parametrize("masked", [True, False])
def test_a_label_leaves_only_with_enough_patients_of_whom_two_are_elsewhere(tmp_path, masked):
    tables = with_wards(
        {"one-site": 12, "one-stray": 9, "two-strays": 3, "four-in-all": 2},
        {"one-stray": 1, "two-strays": 1, "four-in-all": 2},
        {"TWO-STRAYS": 1},
    )
    sites = make_sites(tmp_path, tables, require_masking=masked)
    draft, received = agreed(sites, privacy={"secure_aggregation": masked})
    assert {level.lower() for level in levels(draft)} == {"general", "two-strays"}
    assert b"two-strays" in received
    assert not [label for label in (b"one-site", b"one-stray", b"four-in") if label in received]


def test_patients_are_counted_and_not_rows_under_the_strictest_policy(tmp_path):
    tables = with_wards(*[{"returning": 10, "six": 2, "nine": 3}] * 3)
    for table in tables:
        table.loc[:9, "patient_id"] = table["patient_id"][0]
    sites = make_sites(tmp_path, tables)
    assert levels(agreed(sites)[0]) == {"general", "six", "nine"}
    set_policy(sites[1], min_patients=7)
    assert levels(agreed(sites, run="1" * 32)[0]) == {"general", "nine"}


def test_thousands_of_codes_follow_the_rule_exactly(tmp_path):
    rng = np.random.default_rng(0)
    codes = [f"C{n}" for n in range(250)]
    chances = 1 / np.arange(3, 253)
    names = [f"diagnosis {n}" for n in range(8)]
    tables = [
        patients(500, n).assign(
            **{name: rng.choice(codes, 500, p=chances / chances.sum()) for name in names}
        )
        for n in range(3)
    ]
    sites = make_sites(tmp_path, tables)
    draft, _ = agreed(sites)
    for name in names:
        counts = pd.concat([table[name].value_counts() for table in tables], axis=1).fillna(0)
        is_shared = (counts.sum(axis=1) >= 5) & (counts.sum(axis=1) - counts.max(axis=1) >= 2)
        assert levels(draft, name) == set(counts.index[is_shared])
    assert [entry["request"] for entry in audit_entries(sites[0])].count("CountLabels") == 2


def test_a_level_that_three_patients_have_at_each_of_twelve_sites_is_learnt(tmp_path):
    tables = with_wards(*[{"intensive": 3}] * 12, rows=40)
    for table in tables:
        table["stage"] = np.where(table["ward"] == "intensive", "AD", "CN")
        table.loc[3:5, "stage"] = "AD"
    settings = {"network__model": "none", "trees__mode": "none", "linear__enabled": True}
    model = study_on(tmp_path, *tables, **settings).model
    new = patients(50, seed=99)
    assert (model.predict(new.assign(ward="intensive")) == "AD").mean() > 0.9
    assert (model.predict(new.assign(ward="general")) == "AD").mean() < 0.1


def test_a_site_with_few_patients_of_a_label_names_it_only_if_nobody_else_has(tmp_path):
    sites = make_sites(tmp_path, with_wards({"hospice": 6}, {"hospice": 1}, {"hospice": 1}))
    assert "hospice" in levels(agreed(sites)[0])
    assert ["hospice" in json.dumps(audit_entries(site)) for site in sites] == [True, False, False]


def test_a_column_of_mostly_local_labels_is_left_out_with_its_shared_ones(tmp_path):
    tables = with_wards(*({"nowak": 10, f"local-{n}": 50} for n in range(3)))
    draft, received = agreed(make_sites(tmp_path, tables))
    assert draft.left_out["ward"] == "labels that too few sites or patients share"
    assert "'ward' at site-001, site-002, site-003" in draft.warnings[0]
    assert b"nowak" not in received and b"local-" not in received


def test_classes_are_found_at_one_site_or_thin_at_all(tmp_path):
    tables = with_wards({}, {}, {})
    for table in tables:
        table.loc[:1, "stage"] = "FTD"
    tables[0].loc[2:7, "stage"] = "LBD"
    draft, _ = agreed(make_sites(tmp_path, tables))
    assert set(draft.schema.classes) == {*STAGES, "FTD", "LBD"}


def test_a_study_of_one_site_names_what_enough_patients_share(tmp_path):
    draft, received = agreed(make_sites(tmp_path, with_wards({"w-5": 5, "w-4": 4}), min_sites=1))
    assert levels(draft) == {"general", "w-5"} and b"w-4" not in received


def test_nothing_is_counted_when_no_column_is_text(tmp_path):
    sites = make_sites(
        tmp_path, [patients(60, n).drop(columns=["sex", "smoker"]) for n in range(3)]
    )
    agreed(sites, classes=STAGES)
    assert {entry["request"] for entry in audit_entries(sites[0])} == {"Hello", "Describe"}


@pytest.mark.parametrize("step", ["DealKey", "CountLabels", "Unmask", "NameLabels"])
def test_the_others_go_on_when_a_site_is_lost(tmp_path, step):
    lost = []

    def lose_the_first(site, message, answer):
        if site == 1 and kind_of(message) == step:
            lost.append(site)
        return None if site in lost else answer()

    sites = make_sites(tmp_path, with_wards(*[{"thin": 2}] * 5))
    draft, _ = agreed(sites, lose_the_first, quorum=4)
    assert lost and levels(draft) == {"general", "thin"}


def test_the_outcome_needs_no_memory_and_is_the_same_in_any_run(tmp_path):
    def as_a_new_process(site, message, answer):
        app._gate.cache_clear()
        return answer()

    sites = make_sites(tmp_path, with_wards(*[{"thin": 2, "thinner": 1}] * 3))
    draft, _ = agreed(sites, as_a_new_process)
    assert levels(draft) == {"general", "thin"} and agreed(sites, run="1" * 32)[0] == draft


def test_no_exact_count_is_given_under_epsilon(tmp_path):
    sites = make_sites(tmp_path, with_wards({}, {}, {}))
    federation = federate(sites, privacy={"epsilon": 1})
    key = coordinator._deal_key(federation)
    count = CountLabels(key=key, columns=("ward",), with_target=True, min_patients=5, most_labels=9)
    naming = NameLabels(counted=count, sites=(), arrays={"full": np.zeros((3, 0), int)})
    with pytest.raises(QuorumError, match="privacy budget"):
        federation.sum(count)
    with pytest.raises(QuorumError, match="privacy budget"):
        federate(sites, privacy={"epsilon": 1}).collect(naming, SharedLabels)


@pytest.fixture
def counted(tmp_path):
    """A federation, a request to count its wards, and the true totals."""
    federation = federate(make_sites(tmp_path, with_wards({"secret": 9}, {}, {})), **ALL_TRAIN)
    request = CountLabels(
        key=coordinator._deal_key(federation),
        columns=("ward",),
        with_target=False,
        min_patients=5,
        most_labels=10,
    )
    return federation, request, federation.sum(request)


@pytest.mark.parametrize("factor", [1, 2])
def test_a_site_names_nothing_on_totals_that_are_not_the_sites_own(counted, factor):
    federation, request, totals = counted
    cells = np.flatnonzero(totals["counts"] == 3)
    assert len(cells) >= HASHES - 1
    full = np.array([cells, np.full(len(cells), 6), factor * totals["proofs"][cells]], np.int64)
    naming = NameLabels(counted=request, sites=federation.sites, arrays={"full": full})
    with pytest.raises(QuorumError, match="site-001, site-002, site-003: refused a step"):
        federation.collect(naming, SharedLabels)


@pytest.mark.parametrize("change", ["min_patients", "sites", "columns"])
def test_a_site_refuses_to_name_on_weaker_terms(counted, change):
    federation, request, _ = counted
    alone = update(request.key, sealed={"site-001": request.key.sealed["site-001"]})
    weaker = {
        "min_patients": update(request, min_patients=4),
        "sites": update(request, key=alone),
        "columns": update(request, columns=("patient_id",)),
    }
    naming = NameLabels(counted=weaker[change], sites=(), arrays={"full": np.zeros((3, 0), int)})
    with pytest.raises(FlameError, match="site-001"):
        federation.collect(naming, SharedLabels)


def test_the_key_is_sealed_to_certified_sites_only(tmp_path, counted):
    federation = counted[0]
    outsiders = federate(make_sites(tmp_path / "other", [patients(30)]))
    outsider = outsiders.dispatcher.attendance.identities["site-001"]
    members = (outsider, federation.dispatcher.attendance.identities["site-002"])
    with pytest.raises(QuorumError, match="refused a step"):
        federation.collect(DealKey(members=members), SealedKey)


def test_the_audit_shows_every_label_that_left(tmp_path, caplog):
    wards = {f"ward-{n}": 5 for n in range(120)}
    sites = make_sites(tmp_path, with_wards(wards | {"mine": 9}, wards, {}, rows=700))
    agreed(sites)
    with caplog.at_level(logging.INFO, "flame"):
        caplog.clear()
        report(tmp_path / "kits" / "site-1" / "state", Policy())
    shown = {word.strip(",") for word in caplog.text.split()}
    assert shown >= {*wards, *STAGES, "patient_id", "volume"} and "mine" not in shown


def test_the_audit_claims_only_the_noise_that_a_run_had(tmp_path, caplog):
    def audit(state):
        with caplog.at_level(logging.INFO, "flame"):
            caplog.clear()
            report(Path(state), Policy())
        return caplog.text

    stored = Path(__file__).parents[2] / "stored" / "format-1" / "site-state"
    earlier = audit(shutil.copytree(stored, tmp_path / "stored"))
    assert "labels of 'smoker': current, former, never" in earlier and "noisy" not in earlier
    for noise in (0, 0.5):
        sites = make_sites(tmp_path / str(noise), with_wards({}, {}, {}), min_cell_noise=0)
        prepare(federate(sites, privacy={"cell_noise": noise}), Study(target="stage"))
        said = audit(sites[0]["state"])
        assert ("× noisy" in said, "No answer had noise" in said) == (noise > 0, noise == 0)
