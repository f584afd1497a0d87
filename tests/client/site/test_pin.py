"""A site keeps to the rows that a study began with."""

from pathlib import Path

import pandas as pd
import pytest

from flame_client.app import _gate
from flame_common.errors import FlameError
from support.local import kind_of
from support.sites import deploy, make_sites
from support.tables import patients

LINEAR = {"network__model": "none", "linear__enabled": True}


class KilledError(BaseException):
    pass


def stopped_at(kind, folder, sites):
    def intercept(site, message, answer):
        if kind_of(message) == kind:
            raise KilledError
        return answer()

    with pytest.raises(KilledError):
        deploy(folder, sites, intercept, **LINEAR)


def append_a_row(site):
    before = Path(site["data"]).read_bytes()
    table = pd.read_csv(site["data"])
    pd.concat([table, table[:1].assign(patient_id="new")]).to_csv(site["data"], index=False)
    _gate.cache_clear()  # as a restart of the client does
    return before


def test_a_table_that_changed_after_training_is_refused_until_it_is_put_back(tmp_path, caplog):
    sites = make_sites(tmp_path, [patients(80, seed) for seed in range(3)])
    stopped_at("Score", tmp_path / "run", sites)
    before = append_a_row(sites[1])
    with pytest.raises(FlameError) as stop:
        deploy(tmp_path / "run", sites, **LINEAR)
    assert "has changed its table" in str(stop.value) + caplog.text
    Path(sites[1]["data"]).write_bytes(before)
    _gate.cache_clear()
    assert deploy(tmp_path / "run", sites, **LINEAR)["test"]["sites"] == 3


def test_the_first_round_of_the_folds_pins_the_rows(tmp_path, caplog):
    sites = make_sites(tmp_path, [patients(80, seed) for seed in range(3)])
    settings = {**LINEAR, "trees__mode": "none", "split__test": None}

    def intercept(site, message, answer):
        reply = answer()
        if kind_of(message) == "Together" and "LinearLoss" in message.content["fields"]["request"]:
            raise KilledError
        return reply

    with pytest.raises(KilledError):
        deploy(tmp_path / "run", sites, intercept, **settings)
    append_a_row(sites[0])
    with pytest.raises(FlameError) as stop:
        deploy(tmp_path / "run", sites, **settings)
    assert "has changed its table" in str(stop.value) + caplog.text


def test_a_table_may_be_corrected_before_training(tmp_path):
    sites = make_sites(tmp_path, [patients(80, seed) for seed in range(3)])
    stopped_at("Moments", tmp_path / "run", sites)
    append_a_row(sites[1])
    assert deploy(tmp_path / "run", sites, **LINEAR)["test"]["sites"] == 3
