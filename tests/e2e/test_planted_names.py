"""Names planted in the synthetic tables of a real federation stay at their hospital."""

import numpy as np

from support.federation import consortium
from support.recording import RECEIVED, RECORDING
from support.tables import patients

SITES = ("north", "east", "south")


def planted_table(number, site):
    """North has one row a patient, and the others have six."""
    table = patients(240, number).drop(columns="patient_id")
    patient = np.arange(240) // (1 if site == "north" else 6)
    planted = {
        "Patientennummer": [f"{site}-akte-{n:03}" for n in patient],
        "Nazwisko": [f"{site}-kowalski-{n % 30:02}" for n in patient],
        "Médecin traitant": [f"{site}-dupont-{n % 3}" for n in patient],
        "郵便番号": [f"{site}-yubin-{n % 5}" for n in patient],
    }
    return table.assign(**planted), {value for column in planted.values() for value in column}


def everything_in(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_no_name_reaches_the_coordinator_or_another_hospital(tmp_path):
    with consortium(tmp_path, SITES) as hospitals:
        planted = {}
        for number, site in enumerate(SITES):
            table, planted[site] = planted_table(number, site)
            if site == "east":  # one patient of a northern doctor has moved here
                table.loc[:5, "Médecin traitant"] = "north-dupont-0"
            hospitals.write_table(site, table)
        server = hospitals.serve(
            "--id=Patientennummer",
            "--set=network.model=none",
            "--set=linear.enabled=true",
            "--set=report.enabled=false",
            patches=RECORDING,
        )
        for client in hospitals.clients():
            client.ends()
        said = server.ends()

    received = (tmp_path / RECEIVED).read_bytes()
    assert b"former" in received and b"former" in everything_in(hospitals.run / "model")
    assert all(name in said for name in ("Nazwisko", "Médecin traitant", "郵便番号"))
    at_the_coordinator = received + said.encode() + everything_in(hospitals.run)
    for site, names in planted.items():
        others = (everything_in(hospitals.kits / other) for other in SITES if other != site)
        elsewhere = (at_the_coordinator + b"".join(others)).lower()
        assert [name for name in names if name.encode() in elsewhere] == []
