"""What a study that leaves each hospital out says, when one of them has only two cases."""

import json

import numpy as np
import pytest

from flame_server.output.report.shared_copy import shared_results
from support.local import study_on
from support.tables import patients

CASES = (2, 47, 53, 59)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    tables = [
        patients(150, seed).assign(stage=np.where(np.arange(150) < cases, "ill", "well"))
        for seed, cases in enumerate(CASES)
    ]
    folded = {"split__test": None, "split__folds": "sites", "report__enabled": True}
    linear = {"network__model": "none", "linear__enabled": True}
    return study_on(tmp_path_factory.mktemp("sites"), *tables, **folded, **linear)


def test_the_two_cases_are_not_taken_for_a_test_part(run):
    assert run.metrics["rows"]["test"] == [2, 0]
    assert not [text for text in run.metrics["warnings"] if "too rare to split" in text]
    assert "too few at their hospital share their outcome" in json.dumps(run.metrics["inference"])


def test_the_hospitals_copy_has_no_hospitals_own_counts(run):
    assert run.metrics["fold_rows"][0]["test"] == [2, 148]
    copy = shared_results(run.folder)
    assert json.loads(copy["metrics.json"])["fold_rows"] == [{}] * len(CASES)
    assert "leave-one-hospital-out" in copy["report.html"].decode()
