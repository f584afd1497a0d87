"""Defaults that follow the cohort, and the refit on validation rows."""

import numpy as np
import pytest
import safetensors.numpy

from flame_common.members.base import MemberState
from flame_common.members.network.defaults import resolve_network
from flame_common.members.network.training import refit_network
from flame_common.networks import build_network
from flame_common.protocol.requests import Setup
from flame_common.study import NetworkSettings
from flame_common.study.file import load_study
from flame_server.federation.federation import Federation
from flame_server.preprocessing import prepare
from flame_server.run.coordinator import task_of
from flame_server.storage.folder import RunFolder
from support.local import study_on
from support.tables import patients


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("stepnet", [(64, 1, 30), (64, 1, 30), (256, 1, 15), (1024, 1, 15)]),
        ("dnn5", [(32, 3, 100), (32, 3, 100), (256, 1, 25), (1024, 1, 15)]),
    ],
)
def test_a_larger_cohort_never_gets_more_passes_or_smaller_batches(model, expected):
    settings = NetworkSettings(model=model)
    resolved = [resolve_network(settings, rows) for rows in (0, 1500, 65_000, 10**6)]
    assert [(s.batch_size, s.local_epochs, s.rounds) for s in resolved] == expected


def test_given_settings_win_and_resolving_twice_changes_nothing():
    given = {"patience": 0, "batch_size": 7, "rounds": 300, "learning_rate": 0.5}
    resolved = resolve_network(NetworkSettings(**given), 10**6)
    assert resolved.model_dump().items() >= given.items()
    assert resolve_network(resolved, 10) == resolved


def refitted(folder, table, **settings):
    """An untrained network's arrays after a refit."""
    members = []

    def body(grid, config):
        run = RunFolder(folder / "run")
        study = load_study(run.study)
        federation = Federation(grid, study.federation, Setup(run="0" * 32, cohort=study.cohort))
        federation.gather(config["sites"])
        prepared = prepare(federation, study)
        start = safetensors.numpy.save(build_network(study.network, prepared.inputs).named_arrays())
        for state in (MemberState(file=start), MemberState(file=start)):
            rounds = refit_network(task_of(federation, study, prepared), state)
            assert [done.number for done in rounds] == [1, 2, 3]
            members.append(state.file)

    halves = table.iloc[:60], table.iloc[60:]
    study_on(folder, *halves, body=body, trees__mode="none", split__column="part", **settings)
    assert members[0] == members[1]
    return safetensors.numpy.load(members[0])["head.weight"]


@pytest.mark.parametrize("strategy", ["fedavg", "scaffold"])
def test_a_refit_is_repeatable_and_learns_from_validation_rows_but_not_test_rows(
    tmp_path, strategy
):
    table = patients(120).assign(part=["train", "train", "validation", "test"] * 30)

    def with_changed(part):
        changed = table.assign(score=table["score"] + 5 * (table["part"] == part))
        return refitted(tmp_path / part, changed, network__strategy=strategy)

    plain = with_changed("nothing")
    assert np.array_equal(with_changed("test"), plain)
    assert not np.allclose(with_changed("validation"), plain)
