import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.tree import DecisionTreeClassifier

from flame_server.simulation.demo import STAGES, synthetic_cohort

PAPER_COUNTS = {"LMCI": 562, "CN": 417, "AD": 342, "EMCI": 310, "SMC": 106}
CLINICAL_COLUMNS = [
    "FDG_PET", "CDRSB", "ADAS11", "ADAS13", "MMSE", "RAVLT_immediate", "RAVLT_learning",
    "RAVLT_forgetting", "RAVLT_perc_forgetting", "Age", "Gender", "Year_education", "Ethnicity",
    "Race", "Marital_status", "High_risk_ApoE4", "Ventricles", "Hippocampus", "WholeBrain",
    "Entorhinal", "Fusiform", "MidTemp", "Intra cranial volume",
]  # fmt: skip


@pytest.fixture(scope="module")
def cohort():
    return synthetic_cohort(0)


def numeric_features(cohort):
    features = cohort.drop(columns=["RID", "Test_data"]).select_dtypes("number")
    return features.dropna(axis="columns", how="all")


def test_has_the_shape_of_the_papers_table(cohort):
    assert cohort.shape == (1737, 371)
    assert list(cohort.columns[:26]) == ["RID", "Test_data", "Diagnosis", *CLINICAL_COLUMNS]
    assert cohort.isna().all().sum() == 17
    assert cohort["Volume (WM Parcellation) of RightPallidum"].notna().any()
    assert cohort["Diagnosis"].value_counts().to_dict() == PAPER_COUNTS
    assert cohort["Test_data"].sum() == 347
    text = cohort.select_dtypes(exclude="number").columns
    assert list(text) == ["Diagnosis", "Gender", "Ethnicity", "Race", "Marital_status"]


@pytest.mark.parametrize("rows", [1, 50, 333, 1737, 4000])
def test_stages_and_split_keep_their_proportions(rows):
    cohort = synthetic_cohort(3, rows)
    assert cohort.shape == (rows, 371)
    for stage in STAGES:
        is_test = cohort.loc[cohort["Diagnosis"] == stage, "Test_data"]
        assert abs(len(is_test) - rows * PAPER_COUNTS[stage] / 1737) < 1
        assert abs(is_test.sum() - len(is_test) / 5) < 1


def test_values_are_clinically_plausible(cohort):
    assert cohort["MMSE"].isin(range(31)).all()
    assert (cohort["CDRSB"] * 2).isin(range(37)).all()
    assert cohort["High_risk_ApoE4"].dropna().isin([0, 1, 2]).all()
    assert cohort["RAVLT_perc_forgetting"].dropna().between(0, 100).all()
    assert not (cohort["ADAS13"] < cohort["ADAS11"]).any()
    assert not (cohort["WholeBrain"] >= cohort["Intra cranial volume"]).any()
    assert cohort["Intra cranial volume"].dropna().between(1e6, 2.3e6).all()
    assert 0.2 < cohort["FDG_PET"].isna().mean() < 0.3
    means = cohort.groupby("Diagnosis")[["MMSE", "Hippocampus"]].mean()
    assert (means.loc[["CN", "LMCI", "AD"]].diff().dropna() < 0).all(axis=None)


def test_seeds_draw_separate_patients_from_one_population(cohort):
    pd.testing.assert_frame_equal(cohort, synthetic_cohort(0))
    other = synthetic_cohort(1)
    assert pd.concat([cohort["RID"], other["RID"]]).is_unique
    assert not cohort["Age"].equals(other["Age"])
    ours, theirs = numeric_features(cohort), numeric_features(other)
    assert list(ours.columns) == list(theirs.columns)
    assert ((ours.mean() - theirs.mean()).abs() < 0.2 * ours.std()).all()


def test_no_single_column_gives_the_stage_away(cohort):
    for name, values in cohort.select_dtypes("number").fillna(-9).items():
        tree = DecisionTreeClassifier(max_leaf_nodes=8).fit(values.to_frame(), cohort["Diagnosis"])
        assert tree.score(values.to_frame(), cohort["Diagnosis"]) < 0.7, name


def test_stages_can_be_learnt_but_overlap(cohort):
    other = synthetic_cohort(1)
    model = LGBMClassifier(n_estimators=30, num_leaves=8, max_bin=31, n_jobs=1, verbose=-1)
    model.fit(numeric_features(cohort), cohort["Diagnosis"])
    is_right = model.predict(numeric_features(other)) == other["Diagnosis"]
    assert 0.72 < is_right.mean() < 0.85
    assert is_right[other["Diagnosis"] == "SMC"].mean() < 0.5
