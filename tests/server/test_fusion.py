import numpy as np
import pytest
from flame_server.genetic import evolve

from flame_common.scores import confusion
from flame_common.study import FusionSettings
from flame_server.fusion import candidate_weights, choose_weights


@pytest.mark.parametrize("peak", [[0.315, 0.685], [1.0, 0.0], [0.2, 0.5, 0.3]])
@pytest.mark.parametrize("seed", range(3))
def test_the_genetic_algorithm_finds_a_known_peak(peak, seed):
    def fitness(population):
        assert np.allclose(population.sum(axis=1), 1)
        assert population.min() >= 0
        return -((population - peak) ** 2).sum(axis=1)

    best, history = evolve(fitness, len(peak), FusionSettings(), np.random.default_rng(seed))
    assert best == pytest.approx(peak, abs=0.005)
    assert history == sorted(history)  # elitism


def fuse(seed, rows, skills, **settings):
    """Two members that see the label through independent noise."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=rows)
    odds = np.exp([rng.normal(size=(rows, 3)) + skill * np.eye(3)[labels] for skill in skills])
    members = odds / odds.sum(axis=2, keepdims=True)
    candidates = candidate_weights(2)
    predicted = np.tensordot(candidates, members, 1).argmax(axis=2)
    differs = (predicted == labels)[:, None] != (members.argmax(axis=2) == labels)
    totals = {
        "confusion": np.array([confusion(labels, row, 3) for row in predicted], float),
        "discordant": differs @ np.eye(3)[labels],
    }
    return choose_weights(
        ["network", "trees"], candidates, totals, FusionSettings(**settings), seed
    )


def test_the_guard_keeps_the_best_member_when_the_other_is_noise():
    assert sum(fuse(seed, 280, (0, 2)).weights["trees"] == 1 for seed in range(20)) >= 18
    assert (
        sum(fuse(seed, 280, (0, 2), guard=False).weights["trees"] == 1 for seed in range(20)) < 10
    )


def test_members_that_complement_each_other_are_mixed():
    assert fuse(0, 1000, (1.5, 1.5)).weights["trees"] == pytest.approx(0.5, abs=0.15)


def test_without_the_guard_the_best_weight_of_the_sweep_wins():
    fusion = fuse(0, 280, (1, 1.5), guard=False)
    sweep = fusion.record["sweep"]
    at = sweep["weights"].index(list(fusion.weights.values()))
    assert sweep["validation_macro_f1"][at] == max(sweep["validation_macro_f1"])
