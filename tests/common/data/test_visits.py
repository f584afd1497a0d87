"""From a table of visits to each patient's features and label."""

import numpy as np
import pandas as pd
import pytest

from flame_common.data.cohort import Cohort
from flame_common.data.histories.inputs import by_patient
from flame_common.data.histories.outcomes import ConversionStatus, find_courses
from flame_common.data.histories.times import read_times, with_date_order
from flame_common.data.histories.trends import trend_names
from flame_common.data.histories.visits import Visits
from flame_common.data.schema import Category, HistorySchema, Number, Schema
from flame_common.errors import FlameError
from flame_common.study.file import load_study
from flame_common.study.histories import VisitSettings
from flame_common.tables import clean_frame
from support.visits import FORECAST, HISTORY, visits

CHANGE, SLOPE = trend_names("score")


def cleaned(table):
    return clean_frame(table, as_text=["id", "stage"]).frame


def cohort_of(table, base=HISTORY, **settings):
    settings = {key.replace("__", "."): value for key, value in settings.items()}
    cohort = Cohort.of("t.csv", load_study(None, base | settings).cohort, cleaned(table))
    cohort.check()
    return cohort


def schema_for(cohort, n_visits=50):
    settings = cohort.settings
    names = ["score", CHANGE, SLOPE, "volume", *trend_names("volume")]
    return Schema(
        classes=("a", "b"),
        features=(
            *(Number(name=name, median=1, mean=20, scale=100) for name in names),
            Category(name="smoker", levels=("former", "never"), mode="never"),
        ),
        history=HistorySchema(
            id="id", visits=settings.visits, conversion=settings.conversion, n_visits=n_visits
        ),
    )


def inputs_of(cohort, n_visits=50):
    """Every number that any member is given, by patient."""
    schema = schema_for(cohort, n_visits)
    table = cohort.table_for(schema)
    both = [schema.tree_inputs(table, ""), schema.network_inputs(table, "")]
    return pd.DataFrame(np.hstack(both), cohort.table["id"].to_numpy())


def test_summaries_are_those_of_pandas_and_polyfit():
    table = visits()
    cohort = cohort_of(table)
    found = cohort.table_for(schema_for(cohort)).set_index("id")
    for name, rows in table.groupby("id"):
        seen = rows.dropna(subset="volume")
        expected = [seen["volume"].iloc[-1] if len(seen) else np.nan, np.nan, np.nan]
        if len(seen) > 1:
            slope = np.polyfit(seen["year"], seen["volume"], 1)[0]
            expected[1:] = expected[0] - seen["volume"].iloc[0], slope
        own = found.loc[name, ["volume", *trend_names("volume")]].to_numpy(float)
        np.testing.assert_allclose(own, expected, atol=1e-8)
    last = table.groupby("id")[["smoker", "stage"]].last()
    assert found[["smoker", "stage"]].fillna("").eq(last.fillna("")).all(axis=None)


def test_visits_are_laid_out_in_time_order_and_carry_values_forward():
    table = pd.DataFrame(
        {
            "id": ["b", "a", "a", "a"],
            "year": [7, 72, 70, 71],
            "score": [None, None, 120, 220],
            "volume": 20,
            "smoker": [None, "never", "former", None],
            "stage": "MCI",
        }
    )
    cohort = cohort_of(table)
    schema = schema_for(cohort, n_visits=4)
    assert schema.visit_shape == (4, 6)
    inputs = schema.network_inputs(cohort.table_for(schema), "")
    a, b = inputs[:, len(schema.input_names) :].reshape(2, 4, 6)
    expected = [
        [1, np.arcsinh(-2), 1, 0, 1, 0],
        [1, np.arcsinh(-1), 2, 0, 1, 0],
        [1, 0, 2, 0, 0, 1],
    ]
    np.testing.assert_allclose(a, [*expected, [0] * 6], rtol=1e-6)
    np.testing.assert_allclose(b, [[1, 0, -0.19, 0, 0, 1], *[[0] * 6] * 3], rtol=1e-6)
    short = schema_for(cohort, n_visits=2)
    latest = short.network_inputs(cohort.table_for(short), "")[0, -12:]
    np.testing.assert_allclose(latest.reshape(2, 6), expected[1:], rtol=1e-6)


def test_padding_adds_only_zeros():
    cohort = cohort_of(visits())
    tight, padded = inputs_of(cohort, 13), inputs_of(cohort, 50)
    pd.testing.assert_frame_equal(padded.iloc[:, : tight.shape[1]], tight)
    assert not padded.iloc[:, tight.shape[1] :].to_numpy().any()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("base", [HISTORY, FORECAST, {**HISTORY, "privacy.epsilon": 1}])
def test_row_order_changes_no_feature_label_or_part(seed, base):
    table = visits(60, seed)
    table = pd.concat([table, table.sample(30, random_state=seed).assign(volume=np.nan)])
    one, other = (cohort_of(table.sample(frac=1, random_state=n), base) for n in (seed, 9))
    pd.testing.assert_frame_equal(inputs_of(one), inputs_of(other), check_exact=True)
    assert list(one.labels) == list(other.labels)
    assert list(one.parts) == list(other.parts)
    np.testing.assert_array_equal(one.values, other.values)


@pytest.mark.parametrize("seed", range(3))
def test_changing_a_visit_after_the_landmark_changes_no_feature(seed):
    table = visits(80, seed)
    later = table["year"] > 2
    changed = table.astype({"score": object})
    changed.loc[later, ["score", "volume", "smoker"]] = ["refused", 1e6, "pipe"]
    changed.loc[later, "year"] += 0.01
    extra = table.drop_duplicates("id").assign(year=2.001, score=0, stage=None)
    before, after = cohort_of(table, FORECAST), cohort_of(pd.concat([changed, extra]), FORECAST)
    shared = before.table["id"][before.table["id"].isin(after.table["id"])].to_numpy()
    assert len(shared) > 30
    assert before.kinds == after.kinds
    pd.testing.assert_frame_equal(
        inputs_of(before).loc[shared], inputs_of(after).loc[shared], check_exact=True
    )
    table.loc[table["year"] == 0, "score"] += 1
    assert not inputs_of(cohort_of(table, FORECAST)).equals(inputs_of(before))


def test_visits_after_the_last_label_are_no_features():
    table = pd.DataFrame(
        {"id": list("aaab"), "year": [0, 1, 2, 0], "score": [1, 2, 3, 4]}
        | {"stage": ["CN", "MCI", None, None]}
    )
    cohort = cohort_of(table)
    assert cohort.table[["score", "stage"]].to_numpy().tolist() == [[2, "MCI"]]
    assert cohort.unlabelled == 1


def test_prediction_reads_a_history_as_training_did_in_the_order_of_the_file():
    table = visits().sample(frac=1, random_state=0).reset_index(drop=True)
    cohort = cohort_of(table, FORECAST)
    schema = schema_for(cohort)
    found = by_patient(schema, cleaned(table.drop(columns="stage")), "t.csv")
    assert found["id"].to_dict() == table["id"].drop_duplicates().to_dict()
    trained = cohort.table_for(schema)
    again = found.set_index("id").loc[trained["id"]]
    np.testing.assert_array_equal(*(schema.network_inputs(t, "") for t in (again, trained)))


def courses_of(table, **settings):
    study = load_study(None, FORECAST | settings).cohort
    return find_courses(Visits.of("", cleaned(table), "id", study.visits, strict=True), study)


def outcome_of(columns, **settings):
    return ConversionStatus(
        courses_of(pd.DataFrame({"id": "a", **columns}), **settings).statuses[0]
    )


@pytest.mark.parametrize(
    ("stages", "outcome"),
    [  # The landmark is at 2 years, and the forecast ends at 5.
        ({0: "MCI", 5: "AD"}, "CONVERTED"),
        ({0: "CN", 2: "mci", 2.1: "AD"}, "CONVERTED"),
        ({0: "MCI", 3: "AD", 6: "MCI"}, "CONVERTED"),
        ({0: "MCI", 3: "AD", 4: "dead"}, "CONVERTED"),
        ({0: "MCI", 2: None, 5: "MCI"}, "STABLE"),
        ({0: "MCI", 6: "CN"}, "STABLE"),
        ({0: "MCI", 5: "MCI", 5.1: "AD"}, "STABLE"),
        ({0: "MCI", 6: "dead"}, "STABLE"),
        ({66.1: "MCI", 68.1: "MCI", 71.1: "MCI"}, "STABLE"),
        ({0: "MCI", 3: "dead"}, "COMPETING"),
        ({0: "MCI", 4.9: "MCI"}, "CENSORED"),
        ({0: "MCI", 2: "MCI"}, "NO_FOLLOW_UP"),
        ({0: "MCI", 6: None}, "NO_FOLLOW_UP"),
        ({0: "MCI", 1: "dead"}, "OTHER_STAGE"),
        ({0: "MCI", 2: "AD"}, "ALREADY_CONVERTED"),
        ({0: "AD", 1: "MCI", 6: "MCI"}, "ALREADY_CONVERTED"),
        ({0: "MCI", 1: "CN", 4: "AD"}, "OTHER_STAGE"),
        ({0: None, 3: "MCI", 4: "AD"}, "OTHER_STAGE"),
    ],
)
def test_outcome_from_each_visits_label(stages, outcome):
    columns = {"year": list(stages), "stage": list(stages.values())}
    assert outcome_of(columns, **{"outcome.competing": ["dead"]}).name == outcome


def test_a_conversion_is_placed_evenly_between_the_visits_around_it():
    who = np.repeat(np.arange(2000), 4)
    table = pd.DataFrame({"id": who, "year": [0, 4, 6, 7] * 2000})
    courses = courses_of(table.assign(stage=["MCI", "MCI", "AD", "MCI"] * 2000))
    assert np.quantile(courses.years, [0, 0.25, 0.5, 1]) == pytest.approx([2, 2.5, 3, 4], abs=0.06)
    assert (courses.endings == 1).all()
    assert np.array_equal(courses.statuses == ConversionStatus.CONVERTED, courses.years <= 3)


@pytest.mark.parametrize(
    ("keys", "died", "when", "ending", "years"),
    [
        (["death_time"], None, 4.5, 2, 2.5),
        (["death_time"], None, None, 0, 1),
        (["death"], "Y", None, 2, 1),
        (["death", "death_time"], 1, 4.5, 2, 2.5),
        (["death", "death_time"], 0, 4.5, 0, 1),  # alive then, but not known to be well
    ],
)
def test_death_in_other_columns(keys, died, when, ending, years):
    table = pd.DataFrame({"id": "a", "year": [0, 3], "stage": "MCI", "score": 1})
    table = table.assign(death=died, death_time=when)
    cohort = cohort_of(table, FORECAST | {f"conversion.{key}": key for key in keys})
    assert (cohort.labels.item(), cohort.values.item()) == (
        ["censored", "", "competing"][ending],
        years,
    )
    assert not cohort.kinds.keys() & set(keys)


def test_a_code_for_death_that_cannot_be_read():
    with pytest.raises(FlameError, match=r"'died' in .* has '2' in data row 1"):
        outcome_of({"year": [0, 3], "stage": "MCI", "died": 2}, **{"conversion.death": "died"})


def test_the_stages_that_count_as_not_converted_are_shown():
    table = visits(30)
    table.loc[table["year"] > 8, "stage"] = "Alzheimer's"
    assert "taken as not converted: Alzheimer's, MCI;" in cohort_of(table, FORECAST).summary()


def test_slack_lets_a_visit_near_the_end_count():
    slack = {"conversion.slack": 0.2}
    assert outcome_of({"year": [0, 4.9], "stage": "MCI"}, **slack) is ConversionStatus.STABLE
    assert (
        outcome_of({"year": [0, 5.1], "stage": ["MCI", "AD"]}, **slack)
        is ConversionStatus.CONVERTED
    )


@pytest.mark.parametrize(
    ("ever", "when", "outcome"),
    [
        (1, 75, "CONVERTED"),
        (1, 75.1, "STABLE"),
        (1, 72, "ALREADY_CONVERTED"),
        (1, None, "NO_FOLLOW_UP"),
        (0, 75, "STABLE"),
        (0, 74.9, "CENSORED"),
        (0, None, "STABLE"),  # until the last visit
        (None, 80, "NO_FOLLOW_UP"),
        (2, 74, "COMPETING"),
    ],
)
def test_outcome_from_an_event_time(ever, when, outcome):
    settings = {"conversion": {"from_stage": [], "to_stage": [1], "event_time": "when"}}
    settings["outcome.competing"] = [2]
    assert outcome_of({"year": [70, 76], "stage": ever, "when": when}, **settings).name == outcome


def test_the_target_can_be_the_date_of_the_event():
    settings = {"conversion": {"from_stage": [], "to_stage": [], "event_time": "stage"}}
    dates = {"year": ["2011-03-01", "2016-03-01"]}
    assert outcome_of({**dates, "stage": "2016-03-01"}, **settings) is ConversionStatus.CONVERTED
    assert outcome_of({**dates, "stage": "2016-03-02"}, **settings) is ConversionStatus.STABLE
    assert outcome_of({**dates, "stage": None}, **settings) is ConversionStatus.STABLE
    with pytest.raises(FlameError, match="only one holds dates"):
        outcome_of({**dates, "stage": "4.5"}, **settings)


@pytest.mark.parametrize(
    ("cells", "settings", "years"),
    [
        (["bl", "M06", "m120", "y1", "Month 3", "m0"], {}, [0, 0.5, 10, 1, 0.25, 0]),
        ([6, 18, 3], {"unit": "months"}, [0, 1, -0.25]),
        (["sc", "730.5"], {"unit": "days"}, [0, 2]),
        (["2011-03-01", "2012/03/01", "2014-03-01T00:00:00Z", "20150301"], {}, [0, 1, 3, 4]),
        ([20110301, 20120301], {}, [0, 1]),
        (["1 Mar 2011", "March 1, 2012", "01MAR2013", "01-Mar-14"], {}, [0, 1, 2, 3]),
        (["31/01/2011", "1/2/2012 0:00"], {}, [0, 1 + 1 / 366]),
        (["1/31/99", "2/1/01 12:00 PM"], {}, [0, 2 + 1.5 / 366]),
        (["01.02.2011", "02.02.2011"], {}, [0, 1 / 366]),
        (["01/02/2011", "01/03/2011"], {"date_order": "mdy"}, [0, 1 / 366]),
    ],
)
def test_times_are_read_as_years(cells, settings, years):
    column = clean_frame(pd.DataFrame({"t": cells})).frame["t"]
    clock = with_date_order(VisitSettings(**settings), [column])
    times = read_times(column, clock)
    times.check("t.csv", clock)
    np.testing.assert_allclose(times.years - times.years[0], years, atol=1e-9)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["bl", "uns1"], "'year' in t.csv has 'uns1' in data row 2. That is no number, date or"),
        (["2020-01-31", "2020-02-31"], "'2020-02-31' in data row 2"),
        (["2020-01-31", "2020-13-01"], "'2020-13-01' in data row 2"),
        (["01/02/2020", "03/04/2020"], "set visits.date_order"),
        (["13/02/2020", "03/14/2020"], "set visits.date_order"),
        (["2020-01-31", "m06"], "'m06' in data row 2, among dates"),
        ([0, 6], "set visits.unit"),
        ([None, None], "no row with a time"),
    ],
)
def test_a_time_that_cannot_be_read_is_named(cells, message):
    with pytest.raises(FlameError, match=message):
        cohort_of(pd.DataFrame({"id": "a", "year": cells, "stage": "CN"}), visits__unit=None)


def test_a_row_with_no_time_is_counted_and_one_with_no_id_is_named():
    table = pd.DataFrame({"id": ["a", "a"], "year": [0, None], "score": [1, 2], "stage": "CN"})
    cohort = cohort_of(table)
    assert list(cohort.table["score"]) == [1]
    assert "1 row with no time left out" in cohort.summary()
    with pytest.raises(FlameError, match=r"'id' in t\.csv is empty in data row 2"):
        cohort_of(table.assign(id=["a", None]))


TWICE = pd.DataFrame(
    {
        "id": ["a", "a", "A"],
        "year": ["m06", "bl", "m6"],
        "score": [None, 30, 28],
        "smoker": ["Never", "former", "never"],
        "notes": ["seen", "new", "seen again"],
        "stage": ["MCI", "CN", None],
    }
)


def test_rows_of_one_visit_complete_each_other():
    cohort = cohort_of(TWICE)
    assert cohort.table[["score", "smoker", "stage"]].to_numpy().tolist() == [[28, "never", "MCI"]]
    assert "1 row merged" in cohort.summary()


@pytest.mark.parametrize("column", [{"score": [27, 30, 28]}, {"stage": ["MCI", "CN", "AD"]}])
def test_rows_of_one_visit_that_disagree_stop_the_study_or_give_a_gap(column):
    table, (name,) = TWICE.assign(**column), column
    with pytest.raises(FlameError, match=f"rows 1 and 3 of t.csv .* differ in '{name}'"):
        cohort_of(table)
    for settings in ({"visits__duplicates": "blank"}, {"privacy__epsilon": 1}):
        assert cohort_of(table, **settings).table[name].item() == table[name][1]


def test_under_epsilon_one_patients_cells_change_nobody_else():
    table = visits(40)
    odd = pd.DataFrame(
        {"id": ["x", "x", "x", "x", None], "year": ["soon", "2020-01-01", "1", "1", "0"]}
        | {"score": ["1", "2", "n.d.", "4", "5"], "stage": "MCI"}
    )
    alone, beside = (cohort_of(t, privacy__epsilon=1) for t in (table, pd.concat([table, odd])))
    lenient = schema_for(alone).model_dump()
    for feature in lenient["features"][:-1]:
        feature["text_is_gap"] = True
    schema = Schema.model_validate(lenient)
    one, other = (schema.network_inputs(c.table_for(schema), "") for c in (alone, beside))
    np.testing.assert_array_equal(one, other[:-1])
    np.testing.assert_array_equal(alone.parts, beside.parts[:-1])


@pytest.mark.parametrize("key", ["split__column", "site_column"])
def test_a_patient_has_one_side_of_a_given_split_and_one_site(key):
    table = visits(30).assign(side=lambda t: (t["year"] > 4).astype(int))
    with pytest.raises(FlameError, match=r"'side' in t\.csv differs among the visits"):
        cohort_of(table, FORECAST, **{key: "side"})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"id": "none"}, "--id"),
        ({"visits.time": None}, "needs visits.time"),
        ({"conversion.years": None}, "Set conversion.years"),
        ({"conversion.to_stage": []}, "conversion.to_stage"),
        ({"conversion.to_stage": ["mci"]}, "'MCI' is in conversion.from_stage and"),
        ({"classes": ["MCI", "AD"]}, "Drop `classes`"),
        ({"privacy.epsilon": 1}, "does not cover a conversion study"),
        ({"outcome.time": "year"}, "Drop --time"),
        ({"outcome.horizons": [1]}, "its horizon from conversion.years"),
        ({"outcome.competing": ["ad"]}, "both the event and a competing one"),
        ({"conversion.death": "died", "include": ["died = 0"]}, "by their future"),
        ({"visits.limit": 51}, "visits.limit"),
    ],
)
def test_settings_that_do_not_fit_together(settings, message):
    with pytest.raises(FlameError, match=message):
        load_study(None, FORECAST | settings)


def test_missing_codes_by_column():
    table = pd.DataFrame({"a": [-4, -1], "b": [-4, -1], "c": ["-4", "0"], "d": ["-4", "x"]})
    found = clean_frame(table, missing={"*": ["-4", "-1"], "B": [], "c": ["0"]}).frame
    assert found.isna().to_numpy().T.tolist() == [[1, 1], [0, 0], [0, 1], [1, 0]]
