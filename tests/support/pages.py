"""Runs for the pages to show."""

import asyncio
import json
import shutil
from functools import cache
from pathlib import Path

import httpx
import numpy as np

from flame_server.output.dashboard.app import build_app
from flame_server.output.dashboard.runs import Runs
from support.local import study_on
from support.tables import patients

STORED = Path(__file__).parents[1] / "stored" / "format-1" / "run"
SCRIPT, IMAGE, FORMULA = "<script>alert(1)</script>", "<img src=x onerror=alert(2)>", "=cmd()"
# Markup to matplotlib and to Jinja, and a script that matplotlib's font lacks.
LEVEL = "$\\nope{$ {{ 7*7 }} 女"


class Dashboard:
    """Its app, asked with no socket in between."""

    def __init__(self, *runs, token=None):
        transport = httpx.ASGITransport(build_app(Runs(runs), token))
        self._client = httpx.AsyncClient(
            transport=transport, base_url="http://localhost:8050", follow_redirects=True
        )

    def get(self, address, method="GET", **options):
        return asyncio.run(self._client.request(method, address, **options))


@cache
def hostile_run(folder):
    """All four members, two classes, and text that must stay text wherever a user can put it."""
    table = patients(450)
    table = table.assign(
        stage=table.stage.map({"CN": FORMULA, "MCI": FORMULA, "AD": SCRIPT}),
        sex=table.sex.replace("F", LEVEL),
        hospital=([SCRIPT, FORMULA, IMAGE] * 150),
    ).rename(columns={"stage": IMAGE, "sex": SCRIPT, "smoker": FORMULA})
    settings = {
        "name": SCRIPT,
        "target": IMAGE,
        "site_column": "hospital",
        "report__enabled": True,
        "importance_rows": 30,
        "report__subgroups": [SCRIPT, FORMULA],
        "linear__enabled": True,
        "sites_alone": True,
        "trees__rounds": 5,
    }
    return study_on(folder / "hostile", table, **settings)


def wordy_run(folder, n_classes):
    """Long names everywhere, with and without spaces, and lists long enough to be folded."""
    table = patients(900)
    classes = [f"Mild cognitive impairment, amnestic, of type {n}" for n in range(n_classes)]
    classes[0] = "Frontotemporal_lobar_degeneration_behavioural_variant"
    sites = [f"University_Hospital_of_the_Northern_Region_{n}" for n in range(6)]
    columns = [f"Hippocampal_volume_{side}_adjusted_for_intracranial_volume" for side in "LR"]
    rng = np.random.default_rng(0)
    labels = rng.integers(n_classes, size=len(table))
    table = table.assign(
        stage=np.array(classes)[labels],
        hospital=np.resize(sites, len(table)),
        sex=table.sex.replace("F", "Female_as_recorded_on_the_original_birth_certificate"),
        **{name: labels + rng.normal(0, n_classes / 2, len(table)) for name in columns},
        **{f"Field_{n}_of_the_case_report_form_that_nobody_ever_filled_in": 1 for n in range(8)},
    )
    settings = {
        "site_column": "hospital",
        "split__held_out": sites[:3],
        "network__model": "none",
        "linear__enabled": True,
        "trees__rounds": 2,
        "importance_rows": 10,
        "sites_alone": True,
        "report__enabled": True,
    }
    return study_on(folder, table, **settings)


def copy_of(run, target, **metrics):
    """With these entries of metrics.json replaced."""
    shutil.copytree(run, target)
    path = target / "metrics.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | metrics))
    return target
