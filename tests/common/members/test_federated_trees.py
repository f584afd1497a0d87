"""The federated trees against pooled growth, scikit-learn and LightGBM, and their interruptions."""

import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from flame_common.computations.trees import ENCODINGS
from flame_common.data.schema import QUANTILE_LEVELS, Number, Schema
from flame_common.members.trees.bins import bins_of, count_values
from flame_common.members.trees.choosing import choose
from flame_common.members.trees.grower import GrowthPlan
from flame_common.members.trees.sampling import safe_turns, usual_turns
from flame_common.study import TreeSettings
from flame_common.trees.cells import Cells
from flame_common.trees.forest import Forest
from flame_common.trees.lightgbm_file import mean_of_models
from flame_common.trees.splits import Splits, Walk
from flame_server import load_model
from support.local import kind_of, model_files, round_of, rounds_of, study_on
from support.sites import deploy, make_sites
from support.tables import patients
from support.trees import grow_pooled, pooled

TREES_ALONE = {"network__model": "none"}

# In a process of its own, as in the product: this one holds torch.
LIGHTGBM = """
import lightgbm, numpy as np
trees, inputs = lightgbm.Booster(model_file="trees.txt"), np.load("inputs.npy")
np.savez("out.npz", scores=trees.predict(inputs, raw_score=True),
         probabilities=trees.predict(inputs),
         reasons=trees.predict(inputs, pred_contrib=True))
"""
LIGHTGBM_ON_EACH = """
import lightgbm, numpy as np
models, inputs = [lightgbm.Booster(model_file=f"{n}.txt") for n in range(5)], np.load("inputs.npy")
np.savez("out.npz", scores=[each.predict(inputs, raw_score=True) for each in models],
         probabilities=[each.predict(inputs) for each in models],
         reasons=[each.predict(inputs, pred_contrib=True) for each in models])
"""


@pytest.mark.parametrize("weights", ["none", "balanced"])
def test_without_noise_five_sites_grow_the_trees_of_one(tmp_path, weights):
    settings = {**TREES_ALONE, "privacy__cell_noise": 0, "trees__class_weights": weights}
    five, one = (
        model_files(study_on(tmp_path / str(n), patients(600), sites=n, **settings).folder)
        for n in (5, 1)
    )
    assert five["trees.txt"] == one["trees.txt"]
    assert one["trees.txt"].count(b"Tree=") > 20


@given(st.integers(1, 10**8), st.integers(1, 500), st.booleans())
def test_the_cells_hold_one_site_that_has_every_row(rows, sites, refit):
    plan = GrowthPlan(TreeSettings(), (rows, 0), seed=0, cell_noise=0.5, sites=sites)
    encoding = ENCODINGS[plan.bits(refit)]
    assert encoding.decode(encoding.encode(np.array([float(rows)]), sites)) == [rows]


@pytest.mark.parametrize("n_classes", [2, 4])
def test_lightgbm_predicts_and_explains_what_was_grown(tmp_path, n_classes):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(600, 6)).astype(np.float32)
    labels = (inputs[:, :n_classes] + rng.normal(size=(600, n_classes)) / 2).argmax(axis=1)
    inputs[rng.random(600) < 0.2, 0] = np.nan
    inputs[(labels == 0) & (rng.random(600) < 0.5), 4] = np.nan  # the gap itself tells
    inputs[:, 5] = 1
    grower, last = grow_pooled(inputs, labels, rounds=20)
    unseen = np.where(rng.random(inputs.shape) < 0.3, np.nan, rng.permutation(inputs))
    rows = np.vstack([inputs, unseen])
    walk = Walk(rows.T.copy(), last.depth)
    walk.follow(Splits.among(grower.arrays()), grower.progress.steps)

    (tmp_path / "trees.txt").write_bytes(grower.model_file())
    np.save(tmp_path / "inputs.npy", rows)
    subprocess.run([sys.executable, "-c", LIGHTGBM], cwd=tmp_path, check=True)
    out = np.load(tmp_path / "out.npz")
    scores, reasons = out["scores"].reshape(1200, -1), out["reasons"].reshape(1200, -1, 7)
    assert scores == pytest.approx(walk.scores + last.start, abs=1e-5)
    assert reasons.sum(axis=2) == pytest.approx(scores, abs=1e-6)
    assert np.abs(reasons[..., 4]).mean() > 0.05
    assert not reasons[..., 5].any()
    right = out["probabilities"] > 0.5 if n_classes == 2 else out["probabilities"].argmax(axis=1)
    assert (right[:600] == labels).mean() > 0.8


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_mean_of_models_scores_as_lightgbm_does_its_parts(tmp_path, n_classes):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(300, 4)).astype(np.float32)
    labels = (inputs[:, :n_classes] + rng.normal(size=(300, n_classes)) / 2).argmax(axis=1)
    inputs[rng.random(300) < 0.2, 0] = np.nan
    parts = [(inputs[:200], labels[:200], 4), (inputs[100:], labels[100:], 9)]
    parts.insert(0, (np.ones_like(inputs), labels, 2))  # nothing to split
    files = [grow_pooled(x, y, rounds=n)[0].model_file().decode() for x, y, n in parts]
    assert set(re.findall("num_leaves=(.*)", files[0])) == {"1"}
    files += [mean_of_models(files), mean_of_models(files[:1] * 2)]
    for number, text in enumerate(files):
        (tmp_path / f"{number}.txt").write_text(text)
    np.save(tmp_path / "inputs.npy", inputs)
    subprocess.run([sys.executable, "-c", LIGHTGBM_ON_EACH], cwd=tmp_path, check=True)
    out = np.load(tmp_path / "out.npz")
    for *own, mean, unsplit in (out["scores"], out["reasons"]):
        assert mean == pytest.approx(np.mean(own, axis=0), abs=1e-5)
        assert unsplit == pytest.approx(own[0], abs=1e-5)
    ours = Forest.parse(files[3], 4, 1 if n_classes == 2 else n_classes).probabilities(inputs)
    expected = out["probabilities"][3]
    assert (ours[:, 1] if n_classes == 2 else ours) == pytest.approx(expected, abs=1e-6)


def counted(inputs):
    schema, ask = pooled(inputs.astype(np.float32), np.arange(len(inputs)) % 2)
    return count_values(ask, schema, len(inputs), 0)


def test_counted_quantiles_and_gaps_are_numpys():
    rng = np.random.default_rng(0)
    columns = [rng.normal(size=4000), rng.exponential(size=4000), rng.poisson(2, 4000)]
    inputs = np.column_stack([*columns, np.where(rng.random(4000) < 0.3, np.nan, columns[0])])
    values = counted(inputs)
    found = values.quantiles(QUANTILE_LEVELS).T
    # A bin holds about 1 in 250 of the rows, and its middle may be just off a value that is tied.
    low, high = (np.nanquantile(inputs, (QUANTILE_LEVELS + d).clip(0, 1), 0) for d in (-0.01, 0.01))
    assert (low - 0.02 <= found).all() and (found <= high + 0.02).all()
    assert values.gaps == pytest.approx(np.isnan(inputs).mean(axis=0))


def test_counted_quantiles_are_the_same_wherever_the_few_most_extreme_values_lie():
    inputs = np.sort(np.random.default_rng(0).normal(size=(200, 1)), axis=0)
    further = inputs.copy()
    inputs[:4], inputs[-4:], further[:4], further[-4:] = -4, 4, -9, 15
    near, far = (
        counted(each).quantiles(np.array([0, *QUANTILE_LEVELS, 1])) for each in (inputs, further)
    )
    assert (near == far).all() and np.abs(near).max() < 3


@given(st.integers(0, 10_000))
def test_the_chosen_split_is_the_best_of_all_by_brute_force(seed):
    rng = np.random.default_rng(seed)
    columns = rng.normal(size=(3, 60)).astype(np.float32)
    columns[:2][rng.random((2, 60)) < 0.3] = np.nan
    terms = np.hstack([rng.normal(size=(60, 2)), rng.random((60, 2))]).astype(np.float32)
    cuts = np.array([[-0.5, 0, 1], [0.2, np.inf, np.inf], [-1, 0.5, np.inf]], np.float32)
    # The first input's gaps have their own bin, and the second's count as high values.
    inputs, gap_bin = np.array([[0, 1, 2, 2, 0], [4, 1, 0, 0, 4]], np.int32)
    level = np.array([0, 0, 0, 1, 1], np.int32)
    cells = Cells(np.array([1, 2, 3], np.int32), level, inputs, cuts[inputs], gap_bin)
    walk = Walk(columns, 2)
    walk.nodes[1] = rng.choice([0, 2, 2, 3, 3], 60)
    best = choose(cells, cells.add_up(walk, np.arange(60), terms).T, l2=1)

    def gain(node, input, threshold, gap_right):
        is_here = (walk.nodes == node).any(axis=0)
        right = np.where(np.isnan(columns[input]), gap_right, columns[input] > threshold)
        sums = [terms[rows & is_here].sum(axis=0) for rows in (right, ~right, right | ~right)]
        return np.dot([1, 1, -1], [(s[:2] ** 2 / (s[2:] + 1)).sum() for s in sums])

    allowed = [(0, cut, side) for cut in cuts[0] for side in (False, True)]
    allowed += [(0, np.inf, True), (1, 0.2, True), (2, -1, False), (2, 0.5, False)]
    for at, node in enumerate(cells.nodes):
        gains = [gain(node, *split) for split in allowed if node == 1 or split[0] != 1]
        expected = pytest.approx(max(gains), abs=1e-3)
        assert best.gain[at] == expected
        assert gain(node, best.input[at], best.threshold[at], best.gap_right[at]) == expected


def cuts_of(values):
    def ask(request):
        bins = np.searchsorted(request.arrays["edges"], values.astype(np.float32))
        counts = np.bincount(bins, minlength=len(request.arrays["edges"]) + 2)
        return {"bins": counts[request.arrays["wanted"]]}

    number = Number(name="x", median=np.median(values), mean=values.mean(), scale=values.std())
    schema = Schema(classes=(), features=(number,))
    cuts = bins_of(schema, count_values(ask, schema, len(values), noise=0)).cuts[0]
    return cuts[np.isfinite(cuts)]


def test_rare_values_beside_a_common_one_get_their_own_bins():
    cuts = cuts_of(np.repeat([0.0, 1, 2, 3, 7], [20_000, 200, 100, 90, 8]))
    assert list(np.searchsorted(cuts, [0, 1, 2, 3, 7])) == [0, 1, 2, 3, 4]


def test_a_skewed_feature_with_a_typing_slip_is_still_cut_evenly():
    values = np.append(np.random.default_rng(0).lognormal(size=5000), 1e4)
    sizes = np.bincount(np.searchsorted(cuts_of(values), values))
    assert len(sizes) > 100
    assert 5 <= sizes.min() <= sizes.max() < 0.03 * len(values)


def test_a_level_and_an_interaction_are_learnt_and_growth_stops_early(tmp_path):
    table = patients(900)
    table["stage"] = np.where((table["smoker"] == "former") ^ (table["age"] > 70), "AD", "CN")
    table.loc[::9, "stage"] = "AD"
    run = study_on(tmp_path, table, **TREES_ALONE, trees__rounds=300, trees__patience=5)
    assert run.metrics["test"]["models"]["trees"]["accuracy"] > 0.9
    losses = [line["validation"]["loss"] for line in rounds_of(run.folder, "trees")]
    assert np.argmin(losses) == run.metrics["trees"]["kept_round"] == len(losses) - 6


def test_a_table_with_a_few_dozen_rows_is_still_split(tmp_path):
    run = study_on(tmp_path, patients(45), **TREES_ALONE, sites=3)
    unseen = patients(200, seed=3)
    assert (run.model.predict(unseen) == unseen["stage"]).mean() > 0.6


def hospitals(folder):
    return make_sites(folder, [patients(90, seed) for seed in range(4)])


def crash_once_at(number):
    def intercept(site, message, answer):
        if kind_of(message) == "Grow" and round_of(message) == number:
            raise KeyboardInterrupt
        return answer()

    return intercept


@pytest.mark.parametrize("number", [13, 21], ids=["growing", "refitting"])
def test_a_resumed_study_grows_the_same_trees(tmp_path, number):
    sites = hospitals(tmp_path)
    deploy(tmp_path / "whole", sites, **TREES_ALONE)
    with pytest.raises(KeyboardInterrupt):
        deploy(tmp_path / "resumed", sites, crash_once_at(number), **TREES_ALONE)
    deploy(tmp_path / "resumed", sites, **TREES_ALONE)
    assert model_files(tmp_path / "resumed") == model_files(tmp_path / "whole")
    assert [line["round"] for line in rounds_of(tmp_path / "resumed", "trees")] == [*range(1, 16)]


def test_a_site_may_drop_out_and_stay_away_over_a_resume(tmp_path):
    sites = hospitals(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        deploy(tmp_path / "run", sites, crash_once_at(13), **TREES_ALONE, federation__wait=0)
    deploy(tmp_path / "run", sites[:3], **TREES_ALONE, federation__wait=0)
    lines = rounds_of(tmp_path / "run", "trees")
    assert [(line["round"], line["sites"]) for line in lines[9:11]] == [(10, 4), (12, 3)]
    unseen = patients(200, seed=9)
    assert (load_model(tmp_path / "run").predict(unseen) == unseen["stage"]).mean() > 0.7


def test_trees_learn_under_epsilon(tmp_path):
    table = pd.concat([patients(3000, seed) for seed in range(2)])
    settings = {"privacy__epsilon": 3, "sites": 3, "trees__rounds": 30, "trees__mode": "federated"}
    run = study_on(tmp_path, table, **TREES_ALONE, **settings)
    unseen = patients(500, seed=9)
    truth = pd.get_dummies(unseen["stage"])[run.model.classes_]
    assert roc_auc_score(truth, run.model.predict_proba(unseen)) > 0.85
    assert list(run.model.members) == ["trees"]


def test_rows_that_take_turns_are_each_summed_once():
    rng = np.random.default_rng(0)
    inputs, labels = rng.normal(size=(5000, 4)).astype(np.float32), rng.integers(3, size=5000)
    _, last = grow_pooled(inputs, labels, rounds=6)
    _, ask = pooled(inputs, labels)
    turns = [ask(last.model_copy(update={"turns": 3, "round": n}))["histograms"] for n in (7, 8, 9)]
    assert (sum(turns) == ask(last)["histograms"]).all()
    assert turns[0][:, 3:].sum() == pytest.approx(sum(turns)[:, 3:].sum() / 3, rel=0.1)


def test_rows_take_turns_only_where_each_turn_is_large_and_safe():
    assert usual_turns((50_000, 50_000)) == usual_turns((1_000_000, 9000)) == 1
    assert usual_turns((300_000, 0, 300_000)) == 6
    flag = {"median": 0, "mean": 0.5, "scale": 0.5, "limits": (0, 1)}
    flags = Schema(classes=(), features=[Number(name=f"x{n}", **flag) for n in range(13)])
    assert safe_turns(flags, 600_000, depth=5, wanted=6) == 2  # 25 patients to a combination


@pytest.mark.parametrize("n_rows", [0, 300, 20_001])
def test_histograms_hold_what_a_plain_count_gives(n_rows):
    rng = np.random.default_rng(0)
    inputs = np.where(rng.random((30_000, 4)) < 0.1, np.nan, rng.normal(size=(30_000, 4)))
    inputs, labels = inputs.astype(np.float32), rng.integers(3, size=600)
    _, last = grow_pooled(inputs[:600], labels, rounds=6)
    cells, walk = last.layout_of_cells, Walk(inputs.T.copy(), last.depth)
    walk.follow(last.splits, last.steps)
    rows = np.sort(rng.choice(len(inputs), n_rows, replace=False))
    terms = rng.integers(1025, size=(n_rows, 2)) / 1024
    expected = []
    for node in cells.nodes:
        level = int(node).bit_length() - 1
        is_here = walk.nodes[level, rows] == node
        for draw in np.flatnonzero(cells.level == level):
            values = inputs[rows, cells.input[draw]]
            bins = np.searchsorted(cells.cuts[draw], values)
            bins[np.isnan(values)] = cells.gap_bin[draw]
            expected += [terms[is_here & (bins == n)].sum(0) for n in range(cells.n_bins[draw])]
    assert (cells.add_up(walk, rows, terms.astype(np.float32)) == expected).all()
