import pandas as pd
import pytest

from flame_common.computations.importance import EFFORT
from flame_common.data.schema import Number
from flame_common.study import Privacy, Study
from flame_server.analyses.importance import rows_to_explain
from flame_server.run.phases import phases_of
from support.local import kind_of, rounds_of, simulate_locally, study_on
from support.models import random_model
from support.tables import patients


def test_importance_is_one_sum_and_equals_that_of_the_pooled_rows(tmp_path):
    table, asked = patients(150), []

    def note(site, message, answer):
        asked.append(kind_of(message))
        return answer()

    settings = {"sites": 3, "importance_rows": 999, "privacy__cell_noise": 0}
    run = study_on(tmp_path, table, intercept=note, **settings)
    training = table[pd.read_csv(run.folder / "split.csv")["part"] == "train"]
    pooled = run.model.explain(training, EFFORT).importance()
    importance = run.metrics["importance"]
    assert importance == pytest.approx(pooled.to_dict(), abs=1e-5)
    assert list(importance.values()) == sorted(importance.values(), reverse=True)
    assert next(iter(importance)) == "score"
    assert asked.count("Importance") == rounds_of(run.folder, "importance")[0]["sites"] == 3

    smoker = next(f for f in run.model.manifest.inputs.features if f.name == "smoker")
    shares = training["smoker"].value_counts(normalize=True)
    assert smoker.shares == pytest.approx(list(shares[list(smoker.levels)]), abs=0.01)


def test_importance_is_left_out_under_epsilon_and_where_it_would_be_slow():
    asked = Study(target="stage", importance_rows=50)
    private = asked.model_copy(update={"privacy": Privacy(epsilon=3)})
    wide = random_model([Number(name=f"x{n}", median=0, mean=0, scale=1) for n in range(4000)])
    assert "importance" in phases_of(asked) and "importance" not in phases_of(private)
    assert rows_to_explain(random_model(), Study(target="stage"), 5) > 100
    assert rows_to_explain(wide, Study(target="stage"), 5) == 0
    assert rows_to_explain(wide, asked, 5) == 50


def test_the_five_known_causes_lead_on_the_alzheimers_table(tmp_path, public_data):
    settings = {"data": public_data / "alzheimers_disease_data.csv", "target": "Diagnosis"}
    run = simulate_locally(
        tmp_path, {**settings, "network.rounds": 2, "trees.rounds": 20, "sites_alone": False}
    )
    causes = {"FunctionalAssessment", "ADL", "MMSE", "MemoryComplaints", "BehavioralProblems"}
    assert set(list(run.metrics["importance"])[:5]) == causes
