"""The bit-parallel forest against a plain walk of each row down each tree."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flame_common.numerics.scores import softmax
from flame_common.trees.forest import GAP_GOES_LEFT, GAP_IS_NAN, Forest
from support.models import random_trees


def tree_fields(text):
    for block in text.partition("end of trees")[0].split("\nTree=")[1:]:
        yield dict(line.partition("=")[::2] for line in block.splitlines())


def walked(text, inputs, n_classes):
    scores, n_outputs = np.zeros((len(inputs), n_classes)), 1 if n_classes == 2 else n_classes
    for number, fields in enumerate(tree_fields(text)):
        tree = {key: [float(word) for word in line.split()] for key, line in fields.items()}
        for row, cells in enumerate(inputs.tolist()):
            node = 0 if tree["threshold"] else -1
            while node >= 0:
                value, kind = cells[int(tree["split_feature"][node])], tree["decision_type"][node]
                if np.isnan(value) and int(kind) & GAP_IS_NAN:
                    goes_left = int(kind) & GAP_GOES_LEFT
                else:
                    goes_left = np.nan_to_num(value) <= tree["threshold"][node]
                node = int(tree["left_child" if goes_left else "right_child"][node])
            scores[row, number % n_outputs - n_outputs] += tree["leaf_value"][~node]
    return softmax(scores)


@given(
    seed=st.integers(0, 999),
    n_classes=st.integers(2, 4),
    leaves=st.sampled_from([1, 2, 9, 64, 600]),
    shared=st.booleans(),
    rows=st.sampled_from([0, 1, 64, 65]),
)
def test_any_trees_give_what_a_plain_walk_does(seed, n_classes, leaves, shared, rows):
    rng = np.random.default_rng(seed)
    text = random_trees(rng, 4, n_classes, rounds=5, leaves=leaves, shared=shared)
    # On the thresholds' own grid, where float32 falls now above and now below them.
    inputs = rng.normal(size=(rows, 4)).round(1).astype(np.float32)
    inputs[rng.random(inputs.shape) < 0.2] = np.nan
    found = Forest.parse(text, 4, 1 if n_classes == 2 else n_classes).probabilities(inputs)
    assert found == pytest.approx(walked(text, inputs, n_classes), abs=1e-12)


def test_a_row_scores_the_same_in_a_table_of_many_chunks():
    rng = np.random.default_rng(0)
    forest = Forest.parse(random_trees(rng, 4, 3, rounds=5, leaves=9), 4, 3)
    inputs = rng.normal(size=(20_001, 4)).astype(np.float32)
    assert (forest.probabilities(inputs)[::1000] == forest.probabilities(inputs[::1000])).all()


@pytest.mark.parametrize(
    "change",
    [
        {"left_child": "1 0"},  # a loop
        {"left_child": "-3 1", "right_child": "-1 -2"},  # a split that is its own parent
        {"right_child": "1 -3"},  # two ways to one split
        {"right_child": "-1 -4"},
        {"right_child": "-1 -2.5"},
        {"right_child": "-1 inf"},
        {"leaf_value": "1 2"},
        {"leaf_value": "1 2 nan"},
        {"leaf_value": "1 2 x"},
        {"split_feature": "0 2"},
        {"decision_type": "1 0"},
        {"threshold": "0"},
    ],
)
def test_a_damaged_tree_is_refused(change):
    sound = {
        "split_feature": "0 1",
        "threshold": "0 0",
        "decision_type": "0 0",
        "left_child": "1 -2",
        "right_child": "-1 -3",
        "leaf_value": "1 2 3",
    }

    def parse(tree):
        fields = "".join(f"{k}={v}\n" for k, v in tree.items())
        return Forest.parse("\nTree=0\n" + fields + "end of trees", 2, 1)

    parse(sound)
    with pytest.raises(ValueError):
        parse(sound | change)
