import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from sklearn.metrics import f1_score, log_loss, recall_score

from flame_common.errors import FlameError
from flame_common.fitting.fusion.answers import answer_fusion
from flame_common.fitting.fusion.calibration import calibrate
from flame_common.fitting.fusion.decisions import choose_decisions
from flame_common.fitting.fusion.genetic import evolve
from flame_common.fitting.fusion.weights import choose_weights
from flame_common.numerics.scores import softmax
from flame_common.study import FusionSettings, Study
from support.local import kind_of, study_on
from support.models import random_model
from support.tables import STAGES, patients

MEMBERS = ("network", "trees", "linear")


@pytest.mark.parametrize(
    "peak", [[0.315, 0.685], [1.0, 0.0], [0.2, 0.5, 0.3], [0.1, 0.4, 0, 0.2, 0.3]]
)
@pytest.mark.parametrize("seed", range(3))
def test_the_genetic_algorithm_finds_a_known_peak(peak, seed):
    def fitness(population):
        assert np.allclose(population.sum(axis=1), 1)
        assert population.min() >= 0
        return -((population - peak) ** 2).sum(axis=1)

    rng = np.random.default_rng(seed)
    best, history = evolve(fitness, rng.dirichlet(np.ones(len(peak)), 60), FusionSettings(), rng)
    assert best == pytest.approx(peak, abs=0.005)
    assert history == sorted(history)  # elitism


def on_rows(labels, *probabilities):
    """A model whose members give these probabilities, and the sites' real answers about it."""
    members = dict(zip(MEMBERS, probabilities, strict=False))
    weights = dict.fromkeys(members, 1 / len(members))
    model = random_model(classes=STAGES, weights=weights).with_manifest(calibrations={})

    def ask(request):
        answer = answer_fusion(request, members, labels)
        summands = request.summands(model.manifest.inputs)
        return {name: np.reshape(answer[name], summands[name].shape) for name in summands}

    return ask, model


def witnesses(seed, rows, *skills, shares=(1 / 3,) * 3):
    """Labels, and calibrated members that see them through independent noise."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, rows, p=shares)
    seen = [rng.normal(size=(rows, 3)) + skill * np.eye(3)[labels] for skill in skills]
    return labels, *(softmax(k * s + np.log(shares)) for k, s in zip(skills, seen, strict=True))


def weigh(seed, rows, skills, **settings):
    study = Study(seed=seed, fusion=settings)
    return choose_weights(*on_rows(*witnesses(seed, rows, *skills)), study, noise=0, sites=1)


def test_the_guard_gives_a_useless_member_next_to_no_weight():
    guarded, unguarded = (
        [weigh(seed, 280, (0.01, 2), guard=guard)[0]["network"] for seed in range(10)]
        for guard in (True, False)
    )
    assert max(guarded) < 0.1 < np.mean(unguarded)


def test_three_members_get_the_weights_of_the_least_brier_score():
    labels, *members = witnesses(0, 5000, 1.0, 1.5, 1.3)
    expected = minimize(
        lambda weights: (
            np.square(np.tensordot(weights, members, 1) - np.eye(3)[labels]).sum() / 5000
        ),
        np.full(3, 1 / 3),
        bounds=[(0, 1)] * 3,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
    )
    found, _ = weigh(0, 5000, (1.0, 1.5, 1.3))
    assert list(found.values()) == pytest.approx(expected.x, abs=0.01)


def test_without_the_guard_the_best_weight_of_the_sweep_wins():
    weights, record = weigh(0, 280, (1, 1.5), guard=False)
    sweep = record["sweep"]
    at = sweep["weights"].index(list(weights.values()))
    assert sweep["validation_macro_f1"][at] == max(sweep["validation_macro_f1"])


@pytest.mark.parametrize("distortion", [0.5, 1, 3])
def test_calibration_undoes_a_known_distortion(distortion):
    labels, true = witnesses(0, 20_000, 1.5)
    distorted = softmax(distortion * np.log(true) + [0.5, 0, -0.5])
    found = calibrate(*on_rows(labels, distorted), Study(), (1, 1, 1))["network"]
    assert found.slope == pytest.approx(1 / distortion, rel=0.05)
    assert log_loss(labels, found.apply(distorted)) < log_loss(labels, true) + 1e-3


def test_calibration_restores_a_member_that_neglects_a_class():
    labels, true = witnesses(0, 20_000, 1.5)
    biased = softmax(np.log(true) + np.array([0, 0, -6]))
    found = calibrate(*on_rows(labels, biased), Study(), (1, 1, 1))["network"]
    assert log_loss(labels, found.apply(biased)) < log_loss(labels, true) + 0.01


def test_the_sweep_holds_each_mixs_brier_skill_score():
    labels, *members = witnesses(0, 300, 1.0, 1.5, 1.3)
    counts = np.bincount(labels)
    _, record = choose_weights(*on_rows(labels, *members), Study(), 0, 1, counts)
    sweep, one_hot = record["sweep"], np.eye(3)[labels]
    errors = np.square(np.tensordot(sweep["weights"], members, 1) - one_hot).sum(axis=(1, 2))
    expected = 1 - errors / np.square(counts / 300 - one_hot).sum()
    assert sweep["validation_brier_skill"] == pytest.approx(expected)


def decide(**settings):
    """Choose on validation rows; return fresh labels, their probabilities and the predictions."""
    shares, study = (0.8, 0.15, 0.05), Study(fusion=settings)
    ask, model = on_rows(*witnesses(0, 3000, 1.2, shares=shares))
    weights, _ = choose_decisions(ask, model, study, (800, 150, 50))
    labels, probabilities = witnesses(1, 30_000, 1.2, shares=shares)
    return labels, probabilities, (probabilities * weights).argmax(axis=1)


def test_decision_weights_raise_macro_f1():
    labels, probabilities, predicted = decide()
    plain = f1_score(labels, probabilities.argmax(axis=1), average="macro")
    assert f1_score(labels, predicted, average="macro") > plain + 0.03


def test_the_guard_leaves_the_decision_weights_alone():
    assert np.array_equal(decide(guard=True)[2], decide(guard=False)[2])


def test_decision_weights_use_labels_only_without_calibration():
    labels, probabilities = witnesses(0, 300, 1.2, shares=(0.8, 0.15, 0.05))

    def chosen(labels, calibrate):
        study = Study(fusion={"calibrate": calibrate})
        return choose_decisions(*on_rows(labels, probabilities), study, (800, 150, 50))[0]

    assert chosen(labels, True) == chosen(labels[::-1], True)
    assert chosen(labels, False) != chosen(labels[::-1], False)


def test_balanced_accuracy_and_costs_come_close_to_bayes_rule():
    labels, probabilities, predicted = decide(objective="balanced_accuracy")
    bayes = (probabilities / (0.8, 0.15, 0.05)).argmax(axis=1)
    found, best = (recall_score(labels, p, average="macro") for p in (predicted, bayes))
    assert found > best - 0.01

    labels, probabilities, predicted = decide(costs={"ad": {"CN": 10, "MCI": 3}})
    costs = np.array([[0, 1, 1], [1, 0, 1], [10, 3, 0]])
    bayes = (probabilities @ costs).argmin(axis=1)
    assert costs[labels, predicted].mean() < 1.03 * costs[labels, bayes].mean()


def test_a_required_recall_is_met_without_flagging_everyone():
    labels, _, predicted = decide(recall={"AD": 0.9})
    assert recall_score(labels, predicted, average=None)[2] == pytest.approx(0.9, abs=0.04)


def test_noise_does_not_pass_off_a_missed_patient_as_found():
    missed, flagged = [], []
    for seed in range(30):
        labels, probabilities = witnesses(seed, 150, 1.5)
        exact, model = on_rows(labels, probabilities)
        rng = np.random.default_rng(seed)

        def ask(request, exact=exact, rng=rng):
            return {name: rng.normal(total, 0.5) for name, total in exact(request).items()}

        study = Study(seed=seed, fusion={"recall": {"AD": 1}})
        weights, _ = choose_decisions(ask, model, study, (50, 50, 50))
        is_flagged = (probabilities * weights).argmax(axis=1) == 2
        missed.append((~is_flagged[labels == 2]).sum())
        flagged.append(is_flagged.mean())
    assert sum(missed) <= 6
    assert np.mean(flagged) < 0.75


def test_the_objective_accuracy_predicts_the_likeliest_class():
    _, probabilities, predicted = decide(objective="accuracy")
    assert np.array_equal(predicted, probabilities.argmax(axis=1))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"fusion__recall": {"MCl": 0.9}}, "'MCl', which is no class"),
        ({"fusion__costs": {"AD": {"well": 2}}}, "The classes are: AD, CN, MCI"),
        ({"fusion__recall": {"AD": 0.9}, "split__validation": 0}, "needs validation rows of 'AD'"),
    ],
)
def test_a_mistaken_objective_is_refused_before_training(tmp_path, settings, words):
    def forbid_training(site, message, answer):
        assert kind_of(message) != "Train"
        return answer()

    with pytest.raises(FlameError, match=words):
        study_on(tmp_path, patients(), intercept=forbid_training, **settings)


def test_fusion_takes_three_sums(tmp_path):
    asked = []

    def count(site, message, answer):
        if site == 1 and kind_of(message) in ("Calibrate", "Sweep", "Decide"):
            asked.append(kind_of(message))
        return answer()

    study_on(tmp_path, patients(), intercept=count, network__model="none", linear__enabled=True)
    assert asked == ["Calibrate", "Sweep", "Decide"]


def test_a_saved_model_predicts_with_its_decision_weights(tmp_path):
    table = patients(600)
    run = study_on(tmp_path, table, linear__enabled=True, fusion__recall={"MCI": 1})
    test = table[pd.read_csv(run.folder / "split.csv")["part"] == "test"]
    recall = (run.model.predict(test) == "MCI")[test["stage"] == "MCI"].mean()
    assert recall == run.metrics["test"]["models"]["fused"]["per_class"]["MCI"]["recall"] > 0.9
    assert list(run.model.members) == [*MEMBERS, "additive"]


def test_a_run_warns_exactly_when_its_figures_miss_the_required_recall(tmp_path):
    missed = []
    for seed in range(4):
        (folder := tmp_path / str(seed)).mkdir()
        run = study_on(folder, patients(300), seed=seed, fusion__recall={"mci": 0.9})
        recall = run.metrics["test"]["models"]["fused"]["per_class"]["MCI"]["recall"]
        missed.append(any("asks for 90% of 'MCI'" in text for text in run.metrics["warnings"]))
        assert missed[-1] == (recall < 0.9)
    assert any(missed)
