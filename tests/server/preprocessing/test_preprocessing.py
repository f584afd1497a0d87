import numpy as np
import pandas as pd
import pytest

from flame_common.errors import FlameError
from support.local import model_files, study_on
from support.tables import patients

TREES_ONLY = {"network__model": "none", "trees__rounds": 2}
NETWORK_ONLY = {"trees__mode": "none", "network__rounds": 1}


def features_of(run):
    return {feature.name: feature for feature in run.model.manifest.inputs.features}


@pytest.mark.parametrize(("seed", "noise"), [(0, 0), (1, 0), (2, 0.5), (3, 0.5)])
def test_statistics_equal_pandas_on_the_training_rows(tmp_path, seed, noise):
    rng = np.random.default_rng(seed)
    rows = 301 + seed
    table = patients(rows, seed).assign(
        skewed=rng.lognormal(0, 2, rows),
        tiny=rng.normal(3e-9, 1e-9, rows),
        offset=rng.normal(1.7e9, 1, rows),
        negative=rng.normal(-40, 30, rows),
        rare=(rng.random(rows) < 0.08).astype(int),
    )
    run = study_on(tmp_path, table, seed=seed, privacy__cell_noise=noise, **TREES_ONLY)
    training = table[pd.read_csv(run.folder / "split.csv")["part"] == "train"]
    features = features_of(run)
    for name in ("age", "score", "volume", "skewed", "tiny", "offset", "negative", "rare"):
        fitted = features[name]
        column = training[name].dropna().clip(*fitted.limits)
        assert abs(fitted.mean - column.mean()) < (0.03 if noise else 1e-6) * fitted.scale
        assert fitted.scale == pytest.approx(column.std(ddof=0), rel=0.05 if noise else 1e-6, abs=0)
        assert max((column < fitted.median).mean(), (column > fitted.median).mean()) < 0.53
        assert (column != training[name].dropna()).mean() < 0.05
    assert features["rare"].limits == features["rare"].two_codes == (0, 1)
    assert features["smoker"].mode == training["smoker"].mode()[0]


def planted(tmp_path, change, **settings):
    """A study of three sites. `change` edits their rows, of which the first 240 train."""
    table = patients(360).assign(part=np.repeat(["train", "validation", "test"], [240, 60, 60]))
    change(table)
    sites = (table[first::3] for first in range(3))
    return study_on(tmp_path, *sites, split__column="part", **TREES_ONLY | settings)


def test_no_input_rests_on_a_few_patients_or_one_site(tmp_path):
    def change(table):
        row = table.index
        table["lone"], table["pair"], table["nine"] = (row < 1) * 1, (row >= 2) * 1, (row < 9) * 1
        table["lone_dose"] = (row == 5) * 37.5
        table["lone_value"] = np.where(row == 5, 37.5, np.nan)
        table["one_site"] = np.where(row % 3 == 0, table["age"], np.nan)
        table["flag"] = row % 5 // 3
        table["twin"] = np.where(row == 4, 0, table["flag"])
        table["opposite"] = np.where((table["flag"] == 1) | (row == 0), "no", "yes")
        table.loc[7, "score"] = 1e6
        table.loc[8, "smoker"] = "pipe"

    run = planted(tmp_path, change)
    few = "constant, or fewer than 5 patients differ"
    assert run.metrics["left_out"] == {
        "patient_id": "id",
        **dict.fromkeys(["lone", "pair", "lone_dose"], few),
        "lone_value": "fewer than 5 patients have a value",
        "one_site": "values at fewer than 2 sites",
        **dict.fromkeys(["twin", "opposite = no", "opposite = yes"], "all but the same as flag"),
    }
    features = features_of(run)
    assert list(features) == ["age", "score", "volume", "sex", "smoker", "nine", "flag"]
    assert features["score"].limits[1] < 40
    # A row of no level would be the intercept less the levels, so it reads as the commonest.
    rows = patients(2).assign(smoker=["pipe", features["smoker"].mode], nine=0, flag=0)
    schema = run.model.manifest.inputs
    smoking = [name.startswith("smoker") for name in schema.input_names]
    odd, usual = schema.network_inputs(rows, "")[:, smoking]
    assert odd.tolist() == usual.tolist()


def test_what_only_one_sites_patients_have_is_no_input(tmp_path):
    def change(table):
        row = table.index
        here = (row % 3 == 0) & (row % 2 == 0)
        table["own_flag"], table["own_dose"] = here * 1, here * table["age"]
        table["shared_flag"] = ((row % 3 < 2) & (row % 5 == 0)) * 1
        table["ward"] = np.where(here, "east", np.where(row % 7 < 3, "north", "south"))

    run = planted(tmp_path, change)
    assert run.metrics["left_out"] == {
        "patient_id": "id",
        **dict.fromkeys(["own_flag", "own_dose"], "constant at all sites but one"),
        "ward: other labels": "found at only one site",
    }
    features = features_of(run)
    assert "shared_flag" in features
    assert features["ward"].other_is_gap


def test_a_listed_class_of_few_patients_is_named_and_only_tested_on(tmp_path):
    def change(table):
        table.loc[[0, 1, 2, 250, 350], "stage"] = "FTD"

    run = planted(tmp_path, change, classes=["FTD", "CN", "MCI", "AD"], linear__enabled=True)
    ratios = run.metrics["linear"]["odds_ratios"]
    assert {(each["class"], each["against"]) for each in ratios} == {("MCI", "CN"), ("AD", "CN")}
    assert "Class 'FTD' has fewer than 5 training patients" in run.metrics["warnings"][0]
    assert run.metrics["test"]["models"]["fused"]["per_class"]["FTD"]["support"] == 1
    assert "FTD" not in run.model.predict(patients(360))


def test_one_patient_with_very_many_rows_does_not_set_the_noise_for_all(tmp_path):
    table = patients(400)
    table = pd.concat([table, table, table[:1].loc[[0] * 12]], ignore_index=True)
    run = study_on(tmp_path, table, **TREES_ONLY)
    assert run.metrics["scope"]["rows_a_patient"] == 2


def test_test_rows_decide_nothing(tmp_path):
    table = patients().assign(held=np.arange(400) % 4 == 0)
    changed = table.copy()
    changed.loc[table["held"], ["score", "smoker", "stage"]] = [500.0, "pipe", "AD"]
    first, second = (
        study_on(tmp_path / name, rows[:200], rows[200:], split__column="held")
        for name, rows in (("a", table), ("b", changed))
    )
    assert model_files(first.folder) == model_files(second.folder)


def test_columns_and_levels_are_matched_by_name(tmp_path):
    first, second = patients(200, 1), patients(200, 2)
    untidy = second.iloc[:, ::-1].rename(columns={"smoker": " smoker"})
    untidy["sex"] = untidy["sex"].str.lower()
    tidy_run = study_on(tmp_path / "a", first, second)
    untidy_run = study_on(tmp_path / "b", first, untidy)
    expected = tidy_run.model.manifest.inputs.features
    assert set(untidy_run.model.manifest.inputs.features) == set(expected)
    assert untidy_run.model.predict_proba(second) == pytest.approx(
        tidy_run.model.predict_proba(second)
    )


def test_what_is_left_out_is_said(tmp_path):
    table = patients().assign(
        blank=None, ward="A", unit=0.1, note=[f"seen by nurse {n}" for n in range(400)],
        seen="2021-03-04", spare=1,
    )  # fmt: skip
    run = study_on(tmp_path, table, ignore=["Spare"], **NETWORK_ONLY)
    assert run.metrics["left_out"] == {
        "Spare": "ignored",
        "patient_id": "id",
        "blank": "empty",
        "note": "names or free text",
        "seen": "dates",
        **dict.fromkeys(["ward", "unit"], "constant, or fewer than 5 patients differ"),
    }


def test_a_tick_box_is_kept_and_a_blank_means_no(tmp_path):
    table = patients().assign(tick=["x", None] * 200, one=[None, 1, 1, None] * 100)
    schema = study_on(tmp_path, table, **NETWORK_ONLY).model.manifest.inputs
    inputs = pd.DataFrame(schema.network_inputs(table[:2], ""), columns=schema.input_names)
    assert inputs[["tick = x", "one = 1"]].to_numpy().tolist() == [[1, 0], [0, 1]]


def test_a_feature_that_gives_the_label_away_is_pointed_out(tmp_path):
    table = patients()
    table["code"] = table["stage"].map({"CN": 50, "MCI": 10, "AD": 30})
    table["letter"] = table["stage"].str[0]
    warnings = study_on(tmp_path, table, **NETWORK_ONLY).metrics["warnings"]
    assert [warning.split("'")[1] for warning in warnings] == ["code", "letter"]


def test_a_site_that_lacks_a_class_shares_the_studys_order(tmp_path):
    second = patients(200, 2).query("stage != 'CN'")
    run = study_on(tmp_path, patients(200, 1), second, classes=["CN", "MCI", "AD"])
    assert list(run.model.classes_) == ["CN", "MCI", "AD"]
    assert list(run.model.predict(patients(2).assign(score=[31, 17]))) == ["CN", "AD"]


def test_a_column_that_one_site_lacks_is_named(tmp_path):
    run = study_on(tmp_path, patients(100, 1), patients(100, 2).drop(columns="age"), **NETWORK_ONLY)
    assert run.metrics["warnings"] == [
        "'age' is left out: it is missing or withheld at hospital-2."
    ]


def test_numbers_at_one_site_and_words_at_another_stop_the_study(tmp_path):
    with pytest.raises(FlameError, match="'age' holds numbers, but also text at hospital-2"):
        study_on(tmp_path, patients(100, 1), patients(100, 2).assign(age="old"))


def test_odd_column_names_work_and_are_shown_as_typed(tmp_path):
    names = {"score": 'Score, "total" [0-30]', "age": "Âge {years}: 100%", "smoker": "a = b"}
    table = patients().rename(columns=names)
    run = study_on(tmp_path, table)
    assert set(names.values()) <= set(run.metrics["features"])
    assert (run.model.predict(table) == table["stage"]).mean() > 0.6


def test_blanks_that_give_one_class_away_are_pointed_out(tmp_path):
    table = patients()
    table["onset"] = table["volume"].fillna(1.5e6).where(table["stage"] == "AD") / 7
    table["visit"] = table["age"].mask(table["stage"] == "MCI")
    warnings = study_on(tmp_path, table, **TREES_ONLY).metrics["warnings"]
    assert [warning.split("'")[1] for warning in warnings] == ["onset", "visit"]
    assert all("by where it is blank" in warning for warning in warnings)


def test_whole_numbers_that_may_be_categories_are_named(tmp_path):
    kinds = np.random.default_rng(1).integers(1, 5, (4, 400))
    table = patients().assign(pain=kinds[0], listed=kinds[1], half=kinds[2] / 2, flag=kinds[3] % 2)
    (warning,) = study_on(tmp_path, table, categorical=["listed"], **TREES_ONLY).metrics["warnings"]
    assert "in 'pain' (1 to 4). If they are codes" in warning
