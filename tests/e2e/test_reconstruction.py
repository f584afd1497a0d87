"""Can a coordinator that records every total of a default study rebuild a synthetic patient?

The measure is the share of the squared error of guessing the class's mean that a reconstruction
removes, when it is scaled in the best way. All of it is 1, and luck gives about 1 / the number of
values that are guessed.
"""

import numpy as np
import pandas as pd
import pytest

from flame_common.computations.linear import LinearLoss
from flame_server.preprocessing.statistics import FeatureFit
from support import reconstruction as rebuild
from support.local import kind_of
from support.sites import deploy, make_sites
from support.tables import QUICK
from support.transcript import record

NOTHING = 0.1
EACH = 4  # patients planted in each way
HIDDEN = [f"x{n}" for n in range(30)]
PARTS = np.repeat(["train", "validation", "test"], [384, 96, 120])
DEFAULTS = {
    **dict.fromkeys(["network__rounds", "network__local_epochs", "linear__enabled"]),
    "trees__rounds": 300,
    "split__column": "part",
    "target": QUICK["target"],
}


def cohort(seed, rows=600, names=HIDDEN, prevalence=0.4):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, len(names))).round(3), columns=names)
    risk = table[names[:4]].sum(axis=1) + 2 * rng.normal(size=rows)
    stage = np.where(risk > np.quantile(risk, 1 - prevalence), "AD", "CN")
    return table.assign(stage=stage, part=PARTS[np.arange(rows) * len(PARTS) // rows])


def run(folder, table, *, protected=True, sites=None, **settings):
    """Five sites whose secrets follow their numbers, so that the noise repeats."""
    policy = {} if protected else {"min_cell_noise": 0, "min_patients": 1}
    nodes = make_sites(folder, sites or [table[first::5] for first in range(5)], **policy)
    settings = DEFAULTS | settings | ({} if protected else {"privacy__cell_noise": 0})
    return record(lambda: deploy(folder / "run", nodes, **settings))[1]


def inputs_of(seen, table):
    schema = seen[-1].setup.inputs
    return pd.DataFrame(schema.network_inputs(table, ""), table.index, schema.input_names, float)


def beside_the_truth(seen, table, patients, candidates):
    inputs, training = inputs_of(seen, table), table["part"] == "train"
    means = inputs[training].groupby(table["stage"]).mean().reindex(table["stage"][patients])
    means = means.fillna(0)[HIDDEN]  # a class of one has no mean but the cohort's
    means[table["stage"][training].value_counts()[means.index].to_numpy() == 1] = 0
    candidates = pd.DataFrame(candidates, columns=inputs.columns)[HIDDEN]
    return candidates.to_numpy(), inputs.loc[patients, HIDDEN].to_numpy(), means.to_numpy()


def explained(seen, table, patients, candidates):
    return rebuild.explained(*beside_the_truth(seen, table, patients, candidates))


def with_lone_values(table):
    """Returns, for each way, each of its patients with the columns that single them out."""
    rng, planted, patients = np.random.default_rng(5), {}, iter(range(100))
    for way in ("lone flag", "lone gap", "far outlier", "twin flags", "three flags"):
        for number in range(EACH):
            patient, name = next(patients), f"{way} {number}"
            is_patient, flag = table.index == patient, rng.random(len(table)) < 0.3
            other = ~flag & (rng.random(len(table)) < 0.4)
            columns = {
                "lone flag": [is_patient],
                "lone gap": [np.where(is_patient, np.nan, rng.normal(size=len(table)))],
                "far outlier": [np.where(is_patient, 1e5, rng.normal(size=len(table)))],
                "twin flags": [flag, flag ^ is_patient],
                "three flags": [flag, other, (flag | other) ^ is_patient],
            }[way]
            names = [f"{name}{letter}" for letter, _ in zip("abc", columns, strict=False)]
            table[names] = np.column_stack(columns).astype(float)
            planted.setdefault(way, {})[patient] = names
    return planted


def from_lone_values(folder, **options):
    table = cohort(0)
    planted = with_lone_values(table)
    seen = run(folder, table, **options)
    inputs, found = inputs_of(seen, table)[table["part"] == "train"], {}
    for way, patients in planted.items():
        for attack in (rebuild.from_hessians, rebuild.from_curvatures, rebuild.from_network):
            candidates = []
            for patient, names in patients.items():
                names = [name for name in names if name in inputs]
                combination = rebuild.isolating(inputs[names].to_numpy(), patient)
                candidates.append(attack(seen, inputs.columns.get_indexer(names), combination))
            share = explained(seen, table, list(patients), candidates)
            found[way] = max(found.get(way, 0), share)
    return found


def test_lone_values_do_not_give_their_patients_away(tmp_path):
    assert max(from_lone_values(tmp_path).values()) < NOTHING


def test_they_do_with_the_protections_off(tmp_path, monkeypatch):
    # No policy switches off the rule against a flag that only one site's patients have.
    monkeypatch.setattr(FeatureFit, "_varying_widely", lambda _, schema, sites: schema.features)
    found = from_lone_values(tmp_path, protected=False, network__rounds=2, trees__mode="none")
    assert min(found[way] for way in ("lone flag", "twin flags", "three flags")) > 0.95
    assert found["far outlier"] > 0.9


def with_rare_classes(table):
    """Returns the patients alone in a class, and those alone in a class's validation rows."""
    ones, sixes = list(range(EACH)), list(range(400, 400 + EACH))
    for number in range(EACH):
        table.loc[ones[number], "stage"] = f"one {number}"
        table.loc[[*range(10 + 5 * number, 15 + 5 * number), sixes[number]], "stage"] = (
            f"six {number}"
        )
    return ones, sixes


def from_rare_classes(folder, **options):
    table = cohort(1)
    ones, sixes = with_rare_classes(table)
    classes = sorted(set(table["stage"]))
    seen = run(folder, table, classes=classes, **options)
    labels = table["stage"].map(classes.index)
    first = [rebuild.from_first_gradient(seen, label) for label in labels[ones]]
    refit = [rebuild.from_refit(seen, label) for label in labels[sixes]]
    found = explained(seen, table, ones, first), explained(seen, table, sixes, refit)
    return found


def test_classes_of_one_and_of_six_do_not_give_their_patients_away(tmp_path):
    assert max(from_rare_classes(tmp_path)) < NOTHING


def test_those_classes_do_with_the_protections_off(tmp_path):
    options = {
        "protected": False,
        "network__model": "none",
        "trees__mode": "none",
        "linear__penalty": 10,
    }
    assert min(from_rare_classes(tmp_path, **options)) > 0.9


def from_few_flags(folder, **options):
    rng, names = np.random.default_rng(2), list("abcdefgh")
    table, patterns = cohort(2, 150, names), rebuild.all_patterns(names)
    table[names], slopes = (table[names] > 0) * 1, rng.normal(size=8)

    def risk(rows):
        return 1 / (1 + np.exp(-(rows[names] - 0.5) @ slopes))

    table["stage"] = (rng.random(150) < risk(table)) * 1
    training = table[table["part"] == "train"]
    counts = np.zeros((2, 256))
    np.add.at(counts, (training["stage"], training[names] @ 2 ** np.arange(8)[::-1]), 1)
    # The guess to beat: each class's patients, with its flags drawn by that class's means.
    means = training.groupby("stage")[names].mean().to_numpy()[:, None]
    guess = np.where(patterns, means, 1 - means).prod(axis=2) * counts.sum(axis=1, keepdims=True)
    solved = rebuild.table_from_trees(run(folder, table, network__model="none", **options))
    found = rebuild.explained(solved.reshape(1, -1), counts, guess)
    return found


def test_a_table_of_eight_flags_cannot_be_solved_for(tmp_path):
    assert from_few_flags(tmp_path, trees__depth=5) < NOTHING


def test_deep_trees_would_give_it_away_under_the_same_noise(tmp_path, monkeypatch):
    monkeypatch.setattr("flame_common.members.trees.member.safe_depth", lambda *_: 5)
    assert from_few_flags(tmp_path, trees__depth=5) > 0.5


def from_more_features_than_patients(folder, **options):
    table = cohort(3, 90, [f"x{n}" for n in range(200)])
    seen = run(folder, table, **options)
    training = table[table["part"] == "train"]
    inputs = inputs_of(seen, training)
    means = inputs.groupby(training["stage"]).transform("mean").to_numpy()[:, 100:]
    known, hidden = np.split(inputs.to_numpy(), 2, axis=1)
    candidates = [
        *rebuild.completed_by_network(seen, known),
        *rebuild.completed_by_gradients(seen, known),
    ]
    found = [rebuild.explained(each, hidden, means) for each in candidates]
    return max(found)


def test_a_wide_table_does_not_complete_half_known_patients(tmp_path):
    assert from_more_features_than_patients(tmp_path) < NOTHING


def test_it_does_with_the_protections_off(tmp_path):
    options = {"protected": False, "trees__mode": "none", "network__rounds": 10}
    assert from_more_features_than_patients(tmp_path, **options) > 0.5


@pytest.mark.parametrize("protected", [True, False])
def test_the_kelm_completes_half_known_patients_only_without_noise(tmp_path, protected):
    table = cohort(5, 150, [f"x{n}" for n in range(60)])
    alone = {"network__model": "kelm", "trees__mode": "none", "linear__enabled": False}
    seen = run(tmp_path, table, protected=protected, **alone)
    training = table[table["part"] == "train"]
    inputs = inputs_of(seen, training)
    means = inputs.groupby(training["stage"]).transform("mean").to_numpy()[:12, 30:]
    known, hidden = np.split(inputs.to_numpy()[:12], 2, axis=1)
    found = rebuild.explained(rebuild.completed_by_kernel(seen, known, len(inputs)), hidden, means)
    assert found < NOTHING if protected else found > 0.9


def from_a_dropout(folder, seed, kind, count):
    table = cohort(seed, prevalence=0.1)
    case = table.index[table["stage"] == "AD"][0]
    small = table.loc[[case, *table.index[table["stage"] == "CN"][:11]]]
    others, asked = table.drop(small.index), []

    def intercept(site, message, answer):
        if site == 1:
            asked.append(kind_of(message))
        return None if site == 1 and asked.count(kind) >= count else answer()

    sites = [small, *(others[first::4] for first in range(4))]
    brief = {"network__rounds": 1, "trees__rounds": 10}  # the attack reads neither's later sums
    seen = run(folder, table, sites=sites, intercept=intercept, federation__wait=0, **brief)
    gradients = [each for each in seen if each.request.about is LinearLoss]
    assert seen[-1].sites == 4
    assert len({each.sites for each in gradients}) == 1
    with_it = rebuild.class_sums_of_histograms(seen, label=0)
    without = rebuild.from_first_gradient(seen, label=0)
    return beside_the_truth(seen, table, [case], [with_it - without])


@pytest.mark.parametrize(("kind", "count"), [("Grow", 9), ("LinearLoss", 2)])
def test_a_site_that_drops_out_does_not_give_its_one_case_away(tmp_path, kind, count):
    # For a single patient, luck alone would pass NOTHING one time in eleven.
    found = [from_a_dropout(tmp_path / str(n), 4 + n, kind, count) for n in range(EACH)]
    assert rebuild.explained(*map(np.concatenate, zip(*found, strict=True))) < NOTHING
