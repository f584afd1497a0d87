"""`flame-client check` and the diagnosis behind it, against servers on loopback."""

import re
import shutil
import socket
import threading
from dataclasses import replace

import pytest

from benchmarks.relay import Relay
from flame_client.commands.check import check
from flame_client.link.troubleshooting import diagnose
from flame_common.protocol.kit import Kit, read_certificate
from flame_common.study import CohortSettings, Privacy
from flame_common.study.file import update
from flame_common.system.terminal import showing
from flame_server.federation.link.service import open_link
from support import redcap
from support.federation import free_port, issue, redirect
from support.tables import STAGES, patients

STUDY = CohortSettings(name="memory", target="stage", ignore=("smoker",))


class Desk:
    def __init__(self, folder, capsys):
        self.folder, self.kits, self.port = folder, folder / "kits", free_port()
        self.kit, self.table, self._capsys = self.kits / "north", folder / "north.csv", capsys
        issue(self.kits, self.port, sites=["north"])
        patients(150).to_csv(self.table, index=False)

    def server(self, kit=None):
        kit = kit or Kit.open(self.kits / "server", "server")
        welcome = STUDY.model_dump_json().encode()
        return open_link(kit, f"127.0.0.1:{self.port}", patient=True, welcome=welcome)

    def check(self, study=None, state=None):
        """Each part's line, less its name."""
        with showing():
            passed = check(self.kit, self.table, state or self.folder / "state", None, study)
        findings, _, self.leaving = self._capsys.readouterr().out.partition("\nWhat could leave")
        shown = findings.splitlines()
        lines = [line for line in shown if not line.startswith("Warning")]  # the server's own
        assert passed == all(line.startswith("OK") for line in lines)
        parts = ((line.split()[0], *line[9:].split(": ", 1)) for line in lines)
        return {part: f"{verdict} {finding}" for verdict, part, finding in parts}


@pytest.fixture
def desk(tmp_path, capsys):
    return Desk(tmp_path, capsys)


def is_problem(line, *texts):
    return line.startswith("PROBLEM") and all(text in line for text in texts)


def test_all_is_well_and_the_server_counts_no_site(desk):
    with desk.server() as (grid, _):
        found = desk.check()
        assert not grid.connected()
    assert all(line.startswith("OK") for line in found.values())
    assert "north, valid until" in found["Kit"] and "chmod" not in found["Kit"]
    assert "runs 'memory', which predicts 'stage'" in found["Connection"]
    assert all(text in found["Table"] for text in ("150 rows", "MCI (", "smoker (ignored)"))


def test_before_the_server_is_up_a_study_file_checks_the_table(desk):
    found = desk.check()
    assert is_problem(found["Connection"], f"Nothing is listening at 127.0.0.1:{desk.port}")
    assert found["Table"].startswith("OK") and "--study" in found["Table"]
    assert "Classes:" in desk.check(STUDY)["Table"]


def test_every_name_and_label_that_could_leave_is_listed(desk):
    wards = [f"ward-{n}" for n in range(30)]
    table = patients(900).assign(ward=wards * 30, job="nurse", note=[f"n{n}" for n in range(900)])
    table.to_csv(desk.table, index=False)
    (desk.kit / "policy.yaml").write_text("forbidden_columns: job")

    def listed(study):
        desk.check(study)
        return set(re.findall(r"[\w-]+", desk.leaving))

    names = {"patient_id", "age", "volume", "sex", "ward", "note"}
    for study in (STUDY, update(STUDY, privacy=Privacy(epsilon=1))):
        assert listed(study) >= {*names, *wards, *STAGES, "F", "M"}
        assert not listed(study) & {"job", "nurse", "n1", "smoker", "never"}
    assert names <= listed(None) and "job" not in listed(None)


def test_a_table_with_no_header_is_left_for_the_study_to_settle(desk):
    table = patients(150)[["age", "score"]].assign(stage=[0, 1] * 75)
    table.to_csv(desk.table, index=False, header=False)
    assert is_problem(desk.check()["Table"], "no header", "--study")
    assert desk.check(update(STUDY, columns=tuple(table)))["Table"].startswith("OK")


def test_faults_in_the_table_are_named(desk):
    table = patients(150)
    with desk.server():
        table.rename(columns={"stage": "stages"}).to_csv(desk.table, index=False)
        assert is_problem(desk.check()["Table"], "'stage'", "Did you mean 'stages'")
        table.assign(score=["pending", *table["score"][1:]]).to_csv(desk.table, index=False)
        assert is_problem(desk.check()["Table"], "'score'", "pending")
        desk.table.unlink()
        assert is_problem(desk.check()["Table"], "north.csv", "--data")


@pytest.mark.parametrize(
    "name, missing, foreign",
    [
        ("kit.yaml", "is not a kit", None),
        ("certificate.pem", "has no certificate", "belongs to another federation"),
        ("ca.pem", "has no certificate", "belongs to another federation"),
        ("key.pem", "has no private key", "was not issued for the kit's key.pem"),
    ],
)
def test_faults_in_the_kit_are_named(desk, name, missing, foreign):
    (desk.kit / name).unlink()
    found = desk.check()
    assert is_problem(found["Kit"], missing) and found["Table"].startswith("OK")
    (desk.kit / name).write_text("junk")
    assert is_problem(desk.check()["Kit"], name)
    if foreign:
        issue(desk.folder / "other", desk.port, sites=["north"])
        shutil.copy(desk.folder / "other" / "north" / name, desk.kit)
        assert is_problem(desk.check()["Kit"], foreign)


def test_an_exposed_key_and_an_unusable_state_folder_are_pointed_out(desk):
    (desk.kit / "key.pem").chmod(0o644)
    found = desk.check(state=desk.table / "state")
    assert "chmod 600" in found["Kit"]
    assert is_problem(found["State folder"], "--state")


def test_refusals_by_the_server_are_passed_on(desk, monkeypatch):
    desk.kit = shutil.copytree(desk.kit, desk.folder / "sent")
    with desk.server():
        monkeypatch.setattr("flame_client.commands.check.VERSION", (("version", "0.0.1"),))
        assert is_problem(desk.check()["Connection"], "runs FLAME 0.0.1", "server's version")
        issue(desk.kits, revoke=["north"])
        assert is_problem(desk.check()["Connection"], "north was revoked")


def test_a_server_that_cannot_be_trusted_is_explained(desk):
    issue(desk.folder / "other", desk.port, sites=["north"])
    with desk.server(Kit.open(desk.folder / "other" / "server", "server")):
        assert is_problem(desk.check()["Connection"], "another federation", "inspects TLS")

    server = Kit.open(desk.kits / "server", "server")
    issue(desk.kits, renew=["server"], days=1e-9)
    expired = read_certificate(server.folder / "certificate.pem")
    with desk.server(replace(server, certificate=expired)):
        assert is_problem(desk.check()["Connection"], "of the server", "expired on", "renew")


def test_a_kit_that_dials_another_name_than_the_certified_one_is_explained(desk):
    settings = desk.kit / "kit.yaml"
    settings.write_text(settings.read_text().replace("127.0.0.1", "localhost"))
    with desk.server():
        assert is_problem(desk.check()["Connection"], "certified as '127.0.0.1'", "'localhost'")


def diagnosis(desk):
    return diagnose(Kit.open(desk.kit, "site"))


def test_a_forwarded_port_with_no_server_behind_it_is_explained(desk):
    with Relay(desk.port) as forwarder:
        redirect(desk.kit, desk.port, forwarder.port)
        assert "hangs up at once" in diagnosis(desk)


def test_a_firewall_that_drops_everything_is_explained(desk, monkeypatch):
    monkeypatch.setattr("flame_client.link.troubleshooting._SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", desk.port)):
        assert "firewall must allow outgoing TCP" in diagnosis(desk)


def test_another_program_on_the_port_is_explained(desk):
    def answer_as_a_web_server():
        with listener.accept()[0] as connection:
            connection.recv(1 << 16)
            connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with socket.create_server(("127.0.0.1", desk.port)) as listener:
        threading.Thread(target=answer_as_a_web_server, daemon=True).start()
        assert "is not a FLAME server" in diagnosis(desk)


def test_an_unknown_name_is_explained(desk, monkeypatch):
    def unknown(*_):
        raise socket.gaierror

    monkeypatch.setattr(socket, "create_connection", unknown)  # so nothing is looked up or dialled
    kit = Kit.open(desk.kit, "site")
    kit = replace(kit, settings=update(kit.settings, host="flame.example.org"))
    monkeypatch.setenv("no_proxy", "example.org")
    assert "'flame.example.org' is unknown on this network" in diagnose(kit)


def test_a_long_export_is_checked_as_the_study_will_read_it(desk):
    redcap.labelled(redcap.raw(redcap.flattened(60))).to_csv(desk.table, index=False)
    (desk.kit / "dictionary.csv").write_text(redcap.DICTIONARY)
    study = CohortSettings(target="relapse").model_dump_json().encode()
    kit = Kit.open(desk.kits / "server", "server")
    with open_link(kit, f"127.0.0.1:{desk.port}", patient=True, welcome=study):
        table = desk.check()["Table"]
    assert table.startswith("OK Read north.csv: 60 rows")
    assert "postcode (empty)" in table
    assert "age (empty)" not in table
    assert "outcome_complete (bookkeeping)" in table


def test_a_number_that_epsilon_would_misread_is_named_until_the_mapping_settles_it(desk):
    table = patients(150).assign(cost=["1,100", "987.5"] * 75)
    table.to_csv(desk.table, index=False)
    study = update(STUDY, privacy=Privacy(epsilon=1))
    assert is_problem(desk.check(study)["Table"], "'cost'", "`decimal`")
    (desk.kit / "mapping.yaml").write_text("decimal: point")
    assert desk.check(study)["Table"].startswith("OK")
