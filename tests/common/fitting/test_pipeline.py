"""One pipeline serves a federation, a site alone, and several models in the same sums."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from flame_client.answers import alone
from flame_common.computations.together import Together
from flame_common.errors import FlameError
from flame_common.fitting import fit_model
from flame_common.fitting.in_step import InStep
from flame_common.protocol.requests import Setup
from flame_common.study.file import load_study, update
from flame_server.federation.federation import Federation
from flame_server.run.coordinator import start, task_of
from support.local import kind_of, study_on
from support.sites import audit_entries
from support.tables import patients

TREES_AND_LINEAR = {"network__model": "none", "linear__enabled": True}


def in_step(fits, ask):
    step = InStep(ask)
    return list(step.run({n: partial(fit, step.ask_for(n)) for n, fit in enumerate(fits)}).values())


def few_cases(rows=500):
    table = patients(rows)
    is_case = (table["stage"] == "AD") & (table.index % 3 == 0)
    return table.assign(stage=np.where(is_case, "case", "control"))


def test_with_one_site_alone_equals_federated(tmp_path):
    metrics = study_on(tmp_path, few_cases(), sites=1, sites_alone=True).metrics
    (site,) = metrics["sites_alone"].values()
    assert site["alone"] == site["federated"]
    assert site["alone"]["macro_f1"] == pytest.approx(
        metrics["test"]["models"]["fused"]["macro_f1"]
    )


@pytest.mark.parametrize("members", [TREES_AND_LINEAR, {"trees__mode": "none"}])
def test_a_site_alone_fits_the_very_model_of_a_noiseless_federation_of_one(
    tmp_path, monkeypatch, members
):
    own, compare = [], alone.compare

    def also_training(session, request):
        own.append(alone.own_model(session, request))
        return compare(session, request)

    monkeypatch.setattr(alone, "compare", also_training)
    settings = {"sites": 1, "sites_alone": True, "privacy__cell_noise": 0, **members}
    federated = study_on(tmp_path, few_cases(), **settings).model
    assert own[0].members == federated.members
    assert own[0].manifest.weights == federated.manifest.weights
    assert own[0].manifest.decision_weights == federated.manifest.decision_weights != (1, 1)


def with_task(folder, use, intercept=None, **settings):
    found = []

    def body(grid, config):
        study = load_study(folder / "run" / "study.yaml")
        federation = Federation(grid, study.federation, Setup(run="0" * 32, cohort=study.cohort))
        federation.gather(config["sites"])
        found.append(use(task_of(federation, study, start(federation, study)), grid))

    study_on(folder, patients(), sites=3, body=body, intercept=intercept, **settings)
    return found[0]


def test_several_models_fitted_in_the_same_sums_equal_those_fitted_apart(tmp_path):
    def both_ways(task, grid):
        asked, studies = [], [update(task.study, seed=seed) for seed in range(3)]

        def counting(request):
            asked.append(request)
            return task.ask(request)

        def fit(study, ask):
            return fit_model(replace(task, study=study, ask=ask)).to_files()

        apart = [fit(study, counting) for study in studies]
        sums_apart, asked[:] = len(asked), []
        together = in_step([partial(fit, study) for study in studies], counting)
        logged = {entry["request"] for entry in audit_entries(grid.sites[0])}
        return apart, together, len(asked) / sums_apart, logged

    settings = {"linear__enabled": True, "network__rounds": 2, "privacy__cell_noise": 0}
    apart, together, share_of_sums, logged = with_task(tmp_path, both_ways, **settings)
    assert together == apart and apart[0] != apart[1]
    assert share_of_sums < 0.45
    assert "Grow" in logged and "Together" not in logged


def test_a_failed_sum_reaches_every_model_and_ends_them_all(tmp_path):
    def fail(task, grid):
        fits = [lambda ask: fit_model(replace(task, ask=ask))] * 2
        with pytest.raises(FlameError, match="needs 2 sites"):
            in_step(fits, task.ask)
        return True

    def silent(site, message, answer):
        return None if kind_of(message) == "Together" else answer()

    assert with_task(tmp_path, fail, silent, federation__wait=0, **TREES_AND_LINEAR)


@pytest.mark.parametrize("kind", ["Together", "Describe", "Nothing"])
def test_only_sums_of_the_closed_list_go_together(kind):
    with pytest.raises((ValueError, KeyError)):
        Together(kind=kind, fields={0: "{}"}).check(None)


def test_the_run_publishes_its_phases_as_it_goes(tmp_path):
    run = study_on(tmp_path, patients(), importance_rows=20, **TREES_AND_LINEAR)
    status = json.loads((run.folder / "status.json").read_text())
    logged = [json.loads(line)["phase"] for line in (run.folder / "rounds.jsonl").open()]
    assert status["phases"] == [phase for phase in dict.fromkeys(logged) if phase != "bins"]
    assert status["phase"] == "table 1"
