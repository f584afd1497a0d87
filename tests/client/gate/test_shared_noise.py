import numpy as np
import pytest

from flame_client import app
from flame_common.computations.private import Survey
from flame_common.data.schema import Schema
from flame_common.errors import FlameError, RepeatError
from flame_common.protocol.requests import Scope
from flame_common.study.file import load_study
from support.local import kind_of
from support.sites import audit_entries, federate, make_sites
from support.tables import STAGES, patients

# No value is negative, so those counts are noise alone: 20 × 26 of them, at a deviation of 3 × √20.
SURVEY, DEVIATION = Survey(columns=("age",) * 20, noise=3), 3 * 20**0.5


def sites_in(folder, **policy):
    tables = [patients(20, seed) for seed in range(5)]
    return make_sites(folder, tables, **{"allow_shared_noise": True, "min_sites": 3} | policy)


def start(sites, intercept=None, noise="shared", min_sites=3, **given):
    privacy, split = {"epsilon": 3, "noise": noise}, {"test": 0, "validation": 0}
    federation = federate(sites, intercept, privacy=privacy, split=split, **given)
    federation.use_schema(Schema(classes=STAGES, features=()), Scope(min_sites=min_sites))
    return federation


def losing(*lost):
    """Those sites are gone from the sum on, though their answers to it may yet arrive."""
    gone = set()

    def intercept(site, message, answer):
        reply = answer()
        gone.update(lost if kind_of(message) == "Survey" else ())
        return None if site in gone else reply

    return intercept


@pytest.mark.parametrize(
    ("noise", "min_sites", "lost", "variance"),
    [
        ("own", 3, (), 5),
        ("shared", 3, (), 5 / 4),
        ("shared", 3, (2,), 4 / 3),
        ("shared", 5, (), 5 / 2),
    ],
)
def test_the_sites_that_cannot_be_colluding_add_all_the_noise(
    tmp_path, noise, min_sites, lost, variance
):
    sites = sites_in(tmp_path)
    total = start(sites, losing(*lost), noise, min_sites).sum(SURVEY)["negative"]
    assert total.std() == pytest.approx(DEVIATION * variance**0.5, rel=0.08)
    charges = [entry["charge"] for entry in audit_entries(sites[0]) if "charge" in entry]
    assert len(charges) == 1 + len(lost) and len({each["release"] for each in charges}) == 1


def test_a_sum_is_not_repeated_without_so_many_sites_that_they_could_unmask_the_first(tmp_path):
    sites = sites_in(tmp_path)
    with pytest.raises(RepeatError, match="must come back"):
        start(sites, losing(2, 3)).sum(SURVEY)
    app._gate.cache_clear()  # the audit log remembers
    with pytest.raises(RepeatError):
        start(sites[:1] + sites[3:]).sum(SURVEY)
    assert start(sites).sum(SURVEY)["negative"].std() > DEVIATION


def test_a_repeat_gets_the_same_noise_and_another_run_new_noise(tmp_path):
    sites = sites_in(tmp_path)
    first, again, other = (
        start(sites, run=digit * 32).sum(SURVEY)["negative"].ravel() for digit in "001"
    )
    assert np.array_equal(first, again) and abs(np.corrcoef(first, other)[0, 1]) < 0.15


def test_a_site_whose_table_has_changed_adds_no_second_share(tmp_path, caplog):
    sites = sites_in(tmp_path)
    start(sites).sum(SURVEY)
    patients(21).to_csv(sites[0]["data"], index=False)
    app._gate.cache_clear()
    with pytest.raises(FlameError):
        start(sites).sum(SURVEY)
    assert "The table has changed" in caplog.text


@pytest.mark.parametrize(
    ("policy", "message"),
    [({"allow_shared_noise": False}, "needs privacy.noise=own"), ({"min_sites": 5}, "not read")],
)
def test_a_site_shares_noise_only_as_far_as_its_policy_trusts(tmp_path, policy, message):
    with pytest.raises(FlameError, match=message):
        start(sites_in(tmp_path, **policy)).sum(SURVEY)


def test_noise_cannot_be_shared_without_masks():
    settings = {"epsilon": 1, "noise": "shared", "secure_aggregation": False}
    with pytest.raises(FlameError, match=r"needs privacy\.secure_aggregation"):
        load_study(None, {"privacy": settings})
