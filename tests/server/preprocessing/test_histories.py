"""Studies of visit histories, from the file to the predictions."""

import asyncio
import json
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest

from flame_common.data.histories.trends import trend_names
from flame_common.errors import FlameError
from flame_server.commands.evaluate import evaluate_file
from flame_server.commands.predict import predict_file
from flame_server.compare.comparison import compare
from flame_server.output.calculator.app import build_app
from flame_server.output.pages import percent
from support.local import model_files, simulate_locally, study_on
from support.sites import deploy, make_sites
from support.tables import save
from support.visits import FORECAST, HISTORY, adnimerge, forecast_auc, visits

ROOT = Path(__file__).parents[3]
PAQUID = ROOT.parent / "shared" / "data" / "paquid.csv"
SMALL = {"sites": 2, "sites_alone": False, "trees.rounds": 5, "network.model": "none"}
LINEAR = {**SMALL, "trees.mode": "none", "linear": {"enabled": True, "penalty": 1}}


@pytest.fixture(scope="module")
def forecast(tmp_path_factory):
    return study_on(tmp_path_factory.mktemp("forecast"), visits(300), **FORECAST, **SMALL)


def outcome(rows):
    """Whether the study admits one patient, and how their follow-up ends."""
    onset = rows["year"][rows["stage"] == "AD"].min()
    if onset <= 2 or rows["year"].max() <= 2:
        return "already_converted" if onset <= 2 else "no_follow_up"
    return "censored" if np.isnan(onset) else "event"


def test_the_run_counts_who_was_left_out_and_trains_on_the_rest(forecast):
    expected, counts = (
        visits(300).groupby("id").apply(outcome).value_counts(),
        forecast.metrics["conversion"],
    )
    assert counts["censored"] > 20
    assert all(counts[why] == expected[why] for why in ("already_converted", "no_follow_up"))
    by_class = np.sum(list(forecast.metrics["rows"].values()), axis=0)
    assert list(by_class) == list(expected[["censored", "event"]])
    assert counts["stable"] + counts["converted"] + counts["censored"] == by_class.sum()


def with_deaths(patients=1500):
    """Visits every two years. Conversion, death and drop-out have constant hazards."""
    rng = np.random.default_rng(0)
    frail = rng.integers(0, 2, patients)
    onset, death, lost = rng.exponential(size=(3, patients)) / np.broadcast_arrays(
        0.05 + 0.15 * frail, 0.05, 0.2
    )
    who, year = np.repeat(np.arange(patients), 4), np.tile([0, 2, 4, 6], patients)
    table = pd.DataFrame({"id": who, "year": year, "frail": frail[who]})
    ended = np.minimum(onset, death)
    table["stage"] = np.where(year < ended[who], "MCI", np.where(onset < death, "AD", "dead")[who])
    return table[year <= lost[who]].assign(
        when=np.minimum(ended, np.minimum(lost, 6) // 2 * 2)[who][year <= lost[who]]
    )


@pytest.mark.parametrize("is_dated", [False, True])
def test_risks_are_the_true_incidences_despite_drop_out(tmp_path, is_dated):
    table = with_deaths(8000)
    settings = {**FORECAST, **LINEAR, "conversion.landmark": 0, "features": ["frail"]}
    hazards = np.array([0.05, 0.2])
    if is_dated:
        settings |= {"conversion.event_time": "when", "outcome.competing": ["dead"]}
        table["stage"] = table["stage"].mask(
            table["year"] > 0, table.groupby("id")["stage"].transform("last")
        )
        expected = hazards / (hazards + 0.05) * -np.expm1(-3 * (hazards + 0.05))
    else:  # death is one more way to convert, since its time between two visits is unknown too
        settings["conversion.to_stage"] = ["AD", "dead"]
        expected = -np.expm1(-3 * (hazards + 0.05))
    run = study_on(tmp_path, table, **settings)
    new = pd.DataFrame({"id": [1, 2], "year": 0, "frail": [0, 1]})
    assert run.model.predict_proba(new)[:, 1] == pytest.approx(expected, abs=0.03)
    assert run.metrics["conversion"]["censored"] > 500
    assert (run.metrics["conversion"]["competing"] > 100) == is_dated
    found = evaluate_file(run.folder, *save(tmp_path, table), tmp_path / "e.json")
    assert found["conversion"] == run.metrics["conversion"]
    assert found["models"]["fused"]["observed_expected"] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    "aim", [{"fusion.costs": {"converted": {"stable": 9}}}, {"fusion.recall": {"converted": 0.97}}]
)
def test_costs_or_a_recall_lower_the_threshold(tmp_path, aim):
    run = study_on(tmp_path, visits(300), **FORECAST, **LINEAR, **aim)
    table = visits(300, seed=1)
    risks, is_flagged = (
        run.model.predict_proba(table)[:, 1],
        run.model.predict(table) == "converted",
    )
    assert risks[~is_flagged].max() < risks[is_flagged].min() < 0.25
    assert not is_flagged.all()


def test_trends_are_features_where_a_value_moves(forecast):
    assert forecast.metrics["features"] == [
        *["score", *trend_names("score"), "volume", *trend_names("volume"), "schooling", "smoker"]
    ]
    assert forecast.model.manifest.inputs.visit_shape == (0, 0)
    assert forecast_auc(forecast.model) > 0.9  # the last score gives 0.7


def test_no_patient_is_on_both_sides_of_a_split_or_at_two_sites(forecast):
    split = pd.read_csv(forecast.folder / "split.csv")
    by_patient = split.groupby(visits(300)["id"].to_numpy()[split["row"] - 1])
    assert by_patient.size().min() >= 4
    assert by_patient[["part", "site"]].nunique().eq(1).all(axis=None)
    sizes = {part: sum(counts) for part, counts in forecast.metrics["rows"].items()}
    assert by_patient["part"].first().value_counts().to_dict() == sizes


def test_row_order_and_visits_after_the_landmark_change_no_model(forecast, tmp_path):
    table = visits(300).sample(frac=1, random_state=0)
    table.loc[table["year"] > 2, ["score", "volume", "smoker"]] = [0, np.nan, "pipe"]
    other = study_on(tmp_path, table, **FORECAST, **SMALL)
    assert model_files(other.folder) == model_files(forecast.folder)


def test_predictions_have_a_row_for_each_patient(forecast, tmp_path):
    table = visits(40, seed=1).drop(columns="stage").sample(frac=1, random_state=0)
    predict_file(forecast.folder, *save(tmp_path, table), tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv")
    assert list(written.columns[:4]) == ["id", "prediction", "p_stable", "p_converted"]
    explained = forecast.model.explain(table)
    assert explained.base[1] + explained.of_class("converted").sum(
        axis=1
    ).to_numpy() == pytest.approx(written["p_converted"], abs=1e-5)
    assert list(written["id"]) == list(table["id"].unique())
    assert list(written["prediction"]) == list(forecast.model.predict(table))
    for name, p in zip(written["id"][:5], written["p_converted"], strict=False):
        alone = table[table["id"].eq(name) & table["year"].le(2)].sort_values("year")
        assert forecast.model.predict_proba(alone)[:, 1] == pytest.approx([p], abs=1e-6)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda t: t.drop(columns="year"), "no column 'year'"),
        (lambda t: t.drop(columns="score"), "no column 'score'"),
        (lambda t: t.assign(score=["n.d.", *t["score"][1:]]), "'n.d.' in data row 1"),
        (lambda t: t.assign(year=t["year"].mask(t["id"] == "P0-0")), "empty in every row"),
        (lambda t: pd.concat([t, t.head(1).assign(score=1)]), "differ in 'score'"),
    ],
)
def test_prediction_names_what_is_wrong_with_a_history(forecast, spoil, message):
    with pytest.raises(FlameError, match=message):
        forecast.model.predict(spoil(visits(5)))


def test_a_new_cohort_is_labelled_as_the_study_was(forecast, tmp_path):
    table = visits(120, seed=2)
    found = evaluate_file(forecast.folder / "model", *save(tmp_path, table), tmp_path / "e.json")
    outcomes = table.groupby("id").apply(outcome).value_counts()
    assert found["conversion"]["already_converted"] == outcomes["already_converted"]
    assert found["rows"] == outcomes["censored"] + outcomes["event"]
    assert found["models"]["fused"]["roc_auc"] > 0.9


def test_the_calculator_gives_the_risk_of_conversion(forecast):
    history = (
        visits(1, seed=3)
        .drop(columns=["stage", "volume", "smoker"])
        .assign(volume=1500, smoker="never")
    )
    transport = httpx.ASGITransport(build_app(forecast.model, None))
    client = httpx.AsyncClient(transport=transport, base_url="http://localhost")
    page = asyncio.run(client.post("/result", json=history.to_dict("records"))).text
    assert "Probability of conversion within 3 years" in page
    assert percent(forecast.model.predict_proba(history)[0, 1]) in page


@pytest.mark.slow
def test_a_conversion_study_has_a_report_and_can_be_compared(tmp_path):
    settings = {**FORECAST, **LINEAR, "report.enabled": True}
    page = (study_on(tmp_path, visits(200), **settings).folder / "report.html").read_text()
    assert "conversion by year 3" in page and "p for proportional hazards" in page
    assert "ended too early" not in page and "too short" not in page
    settings |= {"data": save(tmp_path, visits(200)), "compare.seeds": 1, "compare.jobs": 1}
    out = compare(None, settings | {"compare.models": "flame,cox"}, tmp_path / "compared")
    assert (pd.read_csv(out / "results.csv")["c_index"] > 0.75).tolist() == [True, True]


def test_a_sequence_model_reads_as_many_visits_as_it_needs(tmp_path):
    settings = {**FORECAST, **SMALL, "network.model": "kelm-lstm-transformer", "trees.mode": "none"}
    run = study_on(tmp_path, visits(80), **settings, network__kelm_features=32)
    schema = run.model.manifest.inputs
    assert visits(80).query("year <= 2").groupby("id").size().max() <= schema.visit_shape[0] <= 6
    assert 1.4 < schema.history.span < 2
    table = visits(6, seed=1)
    together = run.model.predict_proba(table)
    alone = [run.model.predict_proba(rows[::-1])[0] for _, rows in table.groupby("id")]
    np.testing.assert_allclose(alone, together, atol=1e-5)
    history = schema.history.model_copy(update={"n_visits": 50})
    padded = run.model.with_manifest(inputs=schema.model_copy(update={"history": history}))
    np.testing.assert_allclose(padded.predict_proba(table), together, atol=1e-5)


def test_a_sequence_model_trains_where_a_site_has_no_validation_rows(tmp_path):
    settings = {**FORECAST, **SMALL, "network.model": "lstm", "trees.mode": "none"}
    run = study_on(tmp_path, visits(60), **settings, split__validation=0)
    assert run.metrics["network"]["rounds"] == 3


def test_a_cohort_with_no_converters(tmp_path):
    tables = [visits(30, seed).assign(stage="MCI") for seed in range(3)]
    message = r"No patient counts as converted after 3 years.* \d+ are censored"
    with pytest.raises(FlameError, match=message):
        study_on(tmp_path / "simulated", tables[0], **FORECAST)
    with pytest.raises(FlameError, match=message):
        deploy(tmp_path / "run", make_sites(tmp_path, tables), **FORECAST)
    with pytest.raises(FlameError, match=r"no patient with a label.*30 at another"):
        study_on(tmp_path / "nobody", tables[0].assign(stage="CN"), **FORECAST)


def test_pooled_trees_keep_apart_hospitals_that_use_the_same_ids(tmp_path):
    tables = [visits(50, seed).assign(id=lambda t: t["id"].str[3:]) for seed in range(2)]
    run = study_on(tmp_path, *tables, **HISTORY, **SMALL | {"trees.mode": "central"})
    assert sum(map(sum, run.metrics["rows"].values())) == 100
    assert run.metrics["conversion"] is None


def test_histories_under_epsilon_have_trends(tmp_path):
    settings = {**HISTORY, "sites": 1, "privacy.epsilon": 50, "privacy.seeded_noise": True}
    run = study_on(tmp_path, visits(300), **settings)
    assert {*trend_names("score"), "smoker"} < set(run.metrics["features"])
    assert not set(trend_names("smoker")) & set(run.metrics["features"])
    assert len(run.model.predict(visits(7))) == 7


@pytest.mark.parametrize("column", ["score", "year"])
def test_a_forbidden_column_gives_no_trend_and_no_time(tmp_path, column):
    sites = make_sites(tmp_path, [visits(40, n) for n in range(3)], forbidden_columns=[column])
    settings = {key: value for key, value in (FORECAST | LINEAR).items() if key != "sites"}
    if column == "year":
        with pytest.raises(FlameError, match="does not allow the column 'year'"):
            deploy(tmp_path / "run", sites, **settings)
    else:
        assert "score" not in json.dumps(deploy(tmp_path / "run", sites, **settings)["features"])


def test_the_adnimerge_study_reads_an_export_with_its_quirks(tmp_path):
    table, outcomes = adnimerge()
    settings = {"data": save(tmp_path, pd.concat([table, table.head(3)])), **LINEAR}
    settings |= {"privacy.cell_noise": 0, "split.test": 0.2}
    run = simulate_locally(tmp_path, settings, ROOT / "configs" / "adnimerge.yaml")
    assert run.metrics["conversion"] == {
        "years": 3,
        "landmark": 0,
        "competing": 0,
        **outcomes.value_counts(),
    }
    assert run.metrics["test"]["models"]["fused"]["roc_auc"] > 0.85

    split = pd.read_csv(run.folder / "split.csv")
    trained = table.iloc[split["row"][split["part"] == "train"] - 1].query("VISCODE == 'bl'")
    features = {feature.name: feature for feature in run.model.manifest.inputs.features}
    assert features["DX_bl"].levels == ("EMCI", "LMCI")
    forgetting = features["RAVLT_forgetting"]
    assert forgetting.limits[0] < 0  # no code for a gap here
    held = trained["RAVLT_forgetting"].clip(*forgetting.limits)
    assert forgetting.mean == pytest.approx(held.mean())
    for name in ("MMSE", "ICV", "ABETA", "PTAU"):
        values = pd.to_numeric(trained[name].astype(str).str.lstrip("<>"), errors="coerce")
        held = values[values >= 0].clip(*features[name].limits)
        assert features[name].mean == pytest.approx(held.mean())


@pytest.mark.skipif(not PAQUID.exists(), reason="needs paquid.csv")
def test_the_paquid_study_uses_neither_leak(tmp_path):
    run = simulate_locally(tmp_path, {"data": PAQUID, **LINEAR}, ROOT / "configs" / "paquid.yaml")
    people = pd.read_csv(PAQUID).groupby("ID").first()
    years = people["agedem"] - people["age"] - 3
    counts = run.metrics["conversion"]
    assert counts["converted"] == (years.between(0, 10, "right") & people["dem"].eq(1)).sum()
    assert counts["censored"] == (years.between(0, 10, "neither") & people["dem"].eq(0)).sum()
    assert not [name for name in run.metrics["features"] if "dem" in name]
