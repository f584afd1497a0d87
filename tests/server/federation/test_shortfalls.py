"""Too few sites: what a run still finishes, and what the admin is told."""

import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from flame_client.app import _gate
from flame_common.errors import QuorumError
from support.federation import issue
from support.local import kind_of
from support.sites import deploy, make_sites
from support.tables import patients


@pytest.fixture
def three(tmp_path):
    return make_sites(tmp_path, [patients(150, seed) for seed in range(3)])


@pytest.mark.parametrize(
    ("request_kind", "warning"),
    [("Importance", "importance phase was skipped"), ("GroupSizes", "no figures by subgroup")],
)
def test_losing_one_of_three_in_an_optional_phase_withholds_nothing(
    tmp_path, three, request_kind, warning
):
    is_lost = False

    def leaves(site, message, answer):
        nonlocal is_lost
        is_lost |= kind_of(message) == request_kind
        return None if is_lost and site == 1 else answer()

    settings = {"network__model": "none", "importance_rows": 30, "report__enabled": True}
    metrics = deploy(tmp_path / "run", three, leaves, **settings)
    assert metrics["test"]["sites"] == 3 and metrics["importance"] is None
    assert warning in (tmp_path / "run/report.html").read_text()
    assert [len(list(Path(s["state"]).glob("models/*/report.html"))) for s in three] == [0, 1, 1]


def test_two_hospitals_are_told_when_provisioned(tmp_path, caplog):
    issue(tmp_path / "kits", 1, sites=["north", "south"])
    assert "`min_sites: 2` in its policy.yaml" in caplog.text
    caplog.clear()
    issue(tmp_path / "kits", 1, sites=["east"])
    assert "min_sites" not in caplog.text


def test_two_hospitals_are_told_why_their_study_stops(tmp_path):
    two = make_sites(tmp_path, [patients(100, seed) for seed in range(2)])
    with pytest.raises(QuorumError, match=r"has 2 sites, which is too few.*`min_sites: 2`"):
        deploy(tmp_path / "run", two)


@pytest.mark.parametrize(
    ("loss", "request_kind"),
    [("while running", "CountLabels"), ("over a restart", "Unmask"), ("only the secret", "Census")],
)
def test_a_lost_state_folder_is_named(tmp_path, three, caplog, loss, request_kind):
    state, losses = Path(three[0]["state"]), [loss]

    def loses(site, message, answer):
        if site == 1 and kind_of(message) == request_kind and losses:
            if losses.pop() == "only the secret":
                (state / "secret.key").unlink()
            else:
                shutil.rmtree(state)
            if loss != "while running":
                _gate.cache_clear()
        return answer()

    with suppress(QuorumError):
        deploy(tmp_path / "run", three, loses, network__model="none", trees__rounds=2)
    assert "site-001 has lost its state folder" in caplog.text
    assert "refused a step" not in caplog.text
