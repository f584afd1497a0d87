import os
import shutil
import stat
from datetime import UTC, datetime, timedelta

import pytest

from flame_client.commands.request import write_request
from flame_client.site.policy import Policy
from flame_common.errors import FlameError
from flame_common.protocol.kit import Kit, default_min_sites, federation_size
from flame_server.commands.provision import provision
from flame_server.federation.roster import Roster, RosterFile
from support.federation import files_in, issue


@pytest.fixture
def kits(tmp_path):
    issue(tmp_path / "kits", 8443, sites=["north", "St Mary's"])
    return tmp_path / "kits"


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def objection(kits, kit):
    return Roster.read(kits / "server").objection(kit.certificate)


def test_each_kit_holds_its_own_key_and_no_other(kits):
    keys = {path: data for path, data in snapshot(kits).items() if b"PRIVATE KEY" in data}
    assert {str(path.relative_to(kits)) for path in keys} == {
        "ca-key.pem",
        *(f"{name}/key.pem" for name in ("server", "north", "St Mary's")),
    }
    assert len(set(keys.values())) == 4
    kit = Kit.open(kits / "St Mary's", "site")
    assert (kit.name, kit.settings.address) == ("St Mary's", "127.0.0.1:8443")


def test_keys_are_for_their_owner_only_whatever_the_umask(tmp_path):
    before = os.umask(0)
    try:
        issue(tmp_path / "kits", 8443, sites=["north"])
        issue(tmp_path / "kits", renew=["server"])
        write_request("south", tmp_path / "south")
    finally:
        os.umask(before)
    assert [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*key.pem")] == [0o600] * 4


def test_adding_a_site_leaves_the_other_kits_as_they_are(kits):
    before = snapshot(kits)
    issue(kits, 8443, sites=["north", "St Mary's"])
    assert snapshot(kits) == before
    issue(kits, sites=["north", "south"])
    changed = {path for path, data in before.items() if path.read_bytes() != data}
    assert changed == {kits / "server" / "roster.json"}
    assert objection(kits, Kit.open(kits / "south", "site")) is None


@pytest.mark.parametrize("name, role", [("north", "site"), ("server", "server")])
def test_renewal_revives_an_expired_kit_with_the_same_key(kits, name, role):
    old = Kit.open(kits / name, role)
    issue(kits, renew=[name], days=1e-9)
    with pytest.raises(FlameError, match=f"expired on .* --renew {name}"):
        Kit.open(kits / name, role)
    issue(kits, renew=[name], days=100)
    new = Kit.open(kits / name, role)
    assert new.key.public_key() == old.key.public_key()
    assert new.certificate.not_valid_after_utc > datetime.now(UTC) + timedelta(days=99)


def test_revoking_covers_every_certificate_that_a_site_was_given(kits):
    old = Kit.open(kits / "north", "site")
    issue(kits, renew=["north"])
    renewed = Kit.open(kits / "north", "site")
    assert objection(kits, old) is objection(kits, renewed) is None

    issue(kits, revoke=["north"], sites=["north"])
    assert "revoked" in objection(kits, old) and "revoked" in objection(kits, renewed)
    replacement = Kit.open(kits / "north", "site")
    assert objection(kits, replacement) is None
    assert replacement.key.public_key() != old.key.public_key()


def test_a_signing_request_keeps_the_key_at_the_site(kits, tmp_path):
    own = tmp_path / "own"
    write_request("south", own)
    with pytest.raises(FlameError, match=r"Send south\.csr to the admin"):
        Kit.open(own, "site")
    for change in ({"sign": [own / "south.csr"]}, {"renew": ["south"]}):
        issue(kits, **change)
        assert set(files_in(kits / "south")) == {"ca.pem", "certificate.pem", "kit.yaml"}
        shutil.copytree(kits / "south", own, dirs_exist_ok=True)
        assert objection(kits, Kit.open(own, "site")) is None

    issue(kits, revoke=["south"])
    with pytest.raises(FlameError, match="a key that was revoked"):
        issue(kits, sign=[own / "south.csr"])


@pytest.mark.parametrize("name", ["north", "NORTH", "server"])
def test_a_request_cannot_take_over_a_name(kits, tmp_path, name):
    write_request(name, tmp_path / "own")
    before = snapshot(kits)
    with pytest.raises(FlameError, match="is taken"):
        issue(kits, sign=[tmp_path / "own" / f"{name}.csr"])
    assert snapshot(kits) == before


@pytest.mark.parametrize(
    "options, message",
    [
        ({}, "--sites"),
        ({"sites": ["../south"]}, "cannot name a site"),
        ({"sites": ["Server"]}, "is taken"),
        ({"sites": ["North"]}, "is taken"),
        ({"sites": ["south"], "days": 0}, "--days"),
        ({"sites": ["south"], "port": 9}, "holds a federation at 127.0.0.1:8443"),
        ({"revoke": ["St Mary's", "nort"]}, "Did you mean 'north'"),
        ({"renew": ["north", "south"]}, "has no site 'south'"),
    ],
)
def test_a_mistake_changes_nothing(kits, options, message):
    before = snapshot(kits)
    with pytest.raises(FlameError, match=message):
        issue(kits, **options)
    assert snapshot(kits) == before


def test_only_a_signing_request_is_signed(kits):
    with pytest.raises(FlameError, match="flame-client request"):
        issue(kits, sign=[kits / "north" / "certificate.pem"])


@pytest.mark.parametrize(
    "host, port, message",
    [
        ("https://a.example", 1, "no port or scheme"),
        ("a.example", 70_000, "--port"),
        (None, 1, "--host"),
    ],
)
def test_a_new_federation_needs_a_sound_address(tmp_path, host, port, message):
    with pytest.raises(FlameError, match=message):
        provision(tmp_path, host=host, port=port, sites=["a"], sign=(), renew=(), revoke=(), days=1)
    assert not snapshot(tmp_path)


def test_without_its_authority_key_a_folder_is_not_overwritten(kits):
    (kits / "ca-key.pem").unlink()
    with pytest.raises(FlameError, match=r"has no ca-key\.pem"):
        issue(kits, 8443, sites=["south"])


def test_a_roster_caught_in_mid_copy_leaves_the_last_one_in_force(kits):
    following, path = RosterFile(kits / "server"), kits / "server" / "roster.json"
    issue(kits, revoke=["north"])
    assert set(following.current().sites) == {"St Mary's"}
    path.write_bytes(path.read_bytes()[:100])
    assert set(following.current().sites) == {"St Mary's"}


def test_a_kit_knows_its_federations_size_and_growth_is_pointed_out(kits, tmp_path, caplog):
    issue(kits, sites=list("abcd"))
    assert "min_sites" not in caplog.text
    write_request("south", tmp_path / "south")
    issue(kits, sites=["e"], sign=list((tmp_path / "south").glob("*.csr")))
    sizes = [federation_size(kits / name) for name in ("north", "a", "e", "south")]
    assert sizes == [2, 6, 8, 8]
    assert "`min_sites: 4`" in caplog.text


def test_the_default_min_sites_leaves_two_honest_sites_and_allows_a_bare_majority():
    for sites in range(4, 501):
        colluders = max(count for count in range(sites) if 3 * count < sites)
        assert colluders + 2 <= default_min_sites(sites) <= sites // 2 + 1


def test_a_site_takes_min_sites_from_its_kit_unless_its_policy_sets_it(tmp_path):
    issue(tmp_path / "kits", 8443, sites=list("abcdefghi"))
    kit = tmp_path / "kits" / "a"
    assert Policy.read(kit).min_sites == 4
    (kit / "policy.yaml").write_text("min_sites: 3")
    assert Policy.read(kit).min_sites == 3
