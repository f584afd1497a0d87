"""Long exports and surveys, from the file to its filled rows."""

import numpy as np
import pandas as pd
import pytest

from flame_common.data.cohort import Cohort
from flame_common.data.exports.dictionary import Dictionary, find_dictionary
from flame_common.data.exports.layout import layout_of
from flame_common.data.exports.rows import read_export
from flame_common.data.histories.events import event_number, event_years
from flame_common.data.histories.patients import Histories
from flame_common.data.patient_key import declared_key
from flame_common.errors import FlameError
from flame_common.study import CohortSettings
from flame_common.tables import read_table
from support import redcap
from support.damage import damage_bytes

REPEATS = "record_id,redcap_repeat_instrument,redcap_repeat_instance"


@pytest.fixture
def read(tmp_path):
    def read(*lines, **options):
        (tmp_path / "table.csv").write_text("\n".join(lines) + "\n")
        return read_table(tmp_path / "table.csv", **options).frame

    return read


def filled(rows, **settings):
    rows = read_export(rows, CohortSettings(target="y", **settings))[0]
    return rows.select_dtypes("number").fillna(-1)


def histories(rows, **settings):
    settings = CohortSettings(target="y", **settings)
    return Histories.of("table.csv", settings, read_export(rows, settings)[0], [])


@pytest.mark.parametrize(
    ("header", "events"),
    [
        ("rec,redcap_event_name", ("baseline_arm_1", "month_6_arm_1", "month_12_arm_1")),
        ("Record ID,Event Name", ("Enrolment (Arm 2: B)", "2 Week Follow-up", "Year 1 (Arm 2: B)")),
        ("SubjectKey,StudyEventOID", ("SE_VISIT1", "SE_VISIT2", "SE_VISIT10")),
        ("USUBJID,VISIT", ("SCREENING", "WEEK 4", "END OF STUDY")),
        ("patient_id,visit", ("2019-12-30", "2020-02-01", "2020-11-01")),
        ("patient_id,timepoint", ("0", "2", "10")),
    ],
)
def test_fixed_fields_go_forward_and_nothing_goes_back(read, header, events):
    first, second, third = events
    lines = [f"1,{third},,9,", f"2,{second},,5,0", f"1,{second},,,1", f"1,{first},70,3,"]
    rows = filled(read(f"{header},age,sbp,y", *lines))
    expected = [[70, 9, -1], [-1, 5, 0], [70, 3, 1], [70, 3, -1]]
    assert rows[["age", "sbp", "y"]].to_numpy().tolist() == expected


def test_events_whose_names_give_no_time_keep_the_files_order(read):
    lines = ["1,surgery_arm_1,70,,", "1,discharge_arm_1,,,1", "1,autopsy_arm_1,,8,"]
    rows, notes = read_export(
        read("record_id,redcap_event_name,age,late,y", *lines), CohortSettings(target="y")
    )
    assert rows.loc[1, "age"] == 70
    assert np.isnan(rows.loc[1, "late"])
    assert notes[-1].startswith("not known to precede the outcome")
    assert "late" in notes[-1]


@pytest.mark.parametrize(
    ("outcome", "afterwards"),
    [
        ("cycle_6", "follow_up_1"),
        ("visit_3", "followup_visit_1"),
        ("week_12", "30_day_followup"),
        ("end_of_study", "30_day_followup"),
    ],
)
def test_a_name_alone_does_not_put_an_event_before_those_above_it(read, outcome, afterwards):
    lines = ["1,baseline,73,,", f"1,{outcome},,,1", f"1,{afterwards},,600,"]
    rows = filled(
        read("id,redcap_event_name,age,cea,y", *lines, f"2,{outcome},,,0", "2" + lines[2][1:])
    )
    assert rows.loc[rows["y"] >= 0, ["age", "cea"]].to_numpy().tolist() == [[73, -1], [-1, -1]]


@pytest.mark.parametrize(("day", "seen"), [("2020-02-01", 600), ("2020-09-01", -1)])
@pytest.mark.parametrize("step", [1, -1])
def test_dates_settle_the_order_of_two_events(read, day, seen, step):
    lines = ["1,week_12,2020-03-25,,1", f"1,day_30,{day},600,"][::step]
    rows = filled(read("id,redcap_event_name,date,cea,y", "1,baseline,2020-01-01,,", *lines))
    assert rows.loc[rows["y"] == 1, "cea"].item() == seen


@pytest.mark.parametrize(("blank", "last"), [({}, []), ({"y___1": "0"}, ["0"])])
def test_an_outcomes_box_in_an_unused_form_is_no_label(read, blank, last):
    lines = ["1,end,1,0,0", "2,end,0,1,0", "3,end,0,0,2", "4,end,0,0,0"]
    rows = read("record_id,redcap_event_name,y___1,y___2,outcome_complete", *lines)
    cohort = Cohort.of("table.csv", CohortSettings(target="y___1", blank=blank), rows)
    assert cohort.labels.tolist() == ["1", "0", "0", *last]
    assert cohort.unlabelled == 1 - len(last)


def test_a_repeat_sees_earlier_forms_and_instances_and_what_is_dated_before_it(read):
    rows = read(
        f"{REPEATS},age,intake_complete,drawn,crp,lab_complete,seen,bp,y,visit_complete,"
        "fate,end_complete",
        "1,,,70,2,,,,,,,,4,2",
        "1,lab,1,,,2020-01-01,5,2,,,,,,",
        "1,lab,2,,,2020-09-01,50,2,,,,,,",
        "1,lab,3,,,,60,2,,,,,,",
        "1,visit,2,,,,,,2020-06-01,,1,2,,",
        "1,visit,1,,,,,,,120,0,2,,",
    )
    seen = filled(rows).loc[4:, ["age", "crp", "bp", "fate"]]
    assert seen.to_numpy().tolist() == [[70, 5, 120, -1], [70, -1, 120, -1]]


def test_a_log_kept_under_the_first_event_stops_at_the_outcomes_date(read):
    rows = read(
        "record_id,redcap_event_name,redcap_repeat_instrument,redcap_repeat_instance,day,dose,y",
        "1,baseline_arm_1,drugs,1,2020-01-01,5,",
        "1,baseline_arm_1,drugs,2,2022-01-01,80,",
        "1,year_1_arm_1,,,2021-01-01,,1",
    )
    assert filled(rows).loc[2, "dose"] == 5


def test_an_unticked_box_counts_only_in_a_form_that_was_used(read):
    rows = read(
        "Record ID,Event Name,Cough (choice=Dry),Complete?,y",
        "1,Baseline,Checked,Complete,",
        "1,Month 1,Unchecked,Incomplete,0",
        "1,Month 2,Unchecked,Complete,1",
        "2,Baseline,Unchecked,Incomplete,1",
    )
    assert filled(rows)["Cough (choice=Dry)"].tolist() == [1, 1, 0, 0]


def test_two_hospitals_patients_with_one_id_stay_apart(read):
    rows = read("patient_id,visit,site,age,y", "1,bl,A,70,0", "1,m06,B,,1")
    assert filled(rows, site_column="site")["age"].tolist() == [70, -1]


def test_each_patient_is_read_as_if_alone(read):
    rng = np.random.default_rng(0)
    events = ["baseline_arm_1", "month_3_arm_1", "visit_2_arm_1", "surgery_arm_1", "final_arm_1"]
    lines = [
        f"{rng.integers(12)},{rng.choice(events)},{rng.choice(['', 'a', 'b'])},{rng.integers(3)},"
        f"{rng.choice(['', '2020-01-05', '2021-03-01'])},{rng.choice(['', n])},1"
        for n in range(150)
    ]
    header = "record_id,redcap_event_name,redcap_repeat_instrument,redcap_repeat_instance,day,x,y"
    rows, settings = read(header, *lines), CohortSettings(target="y", privacy={"epsilon": 1})
    alone = [read_export(own, settings)[0] for _, own in rows.groupby("record_id")]
    together = read_export(rows, settings)[0]
    assert together["x"].count() > rows["x"].count()
    pd.testing.assert_frame_equal(pd.concat(alone).sort_index(), together)
    assert declared_key(rows[:1], "", settings).name == "record_id"


@pytest.mark.parametrize(
    "header",
    ["age,treatment_complete", "case,visit,age", "id,event,time", "age,status,start,end,key"],
)
def test_an_ordinary_table_is_no_export(header):
    layout = layout_of(header.split(","))
    assert (layout.system, layout.record, layout.bookkeeping) == (None, None, frozenset())


@pytest.mark.parametrize(
    ("system", "own"),
    [
        ("REDCap", "redcap_data_access_group,redcap_survey_identifier,qol_timestamp,qol_complete"),
        ("REDCap", "Data Access Group,Survey Timestamp,Complete?,Complete?.1"),
        ("Qualtrics", "StartDate,Progress,Duration (in seconds),Finished,ResponseId"),
        ("SurveyMonkey", "Respondent ID,Collector ID,IP Address"),
        ("LimeSurvey", "submitdate,lastpage,startlanguage,seed"),
        ("LimeSurvey", "Response ID,Last page,Start language,Date last action"),
        ("ODK", "SubmissionDate,meta-instanceID,KEY,ReviewState"),
        ("KoboToolbox", "start,_id,_uuid,_submission_time,_index"),
    ],
)
def test_a_systems_own_columns_are_told_from_the_answers(system, own):
    layout = layout_of(["age", "Q1", *own.split(",")])
    assert (layout.system, layout.bookkeeping) == (system, set(own.split(",")))


IDS = '"{""ImportId"":""startDate"",""timeZone"":""UTC""}","{""ImportId"":""QID1""}",{}'


@pytest.mark.parametrize(
    ("header", "names"),
    [
        (["StartDate,Q1,Q2", "Anfang,Wie alt?,Wie schwer?", IDS], ["StartDate", "Q1", "Q2"]),
        (["StartDate,Q1,Q2", IDS], ["StartDate", "Q1", "Q2"]),
        (["StartDate,Q1,Q2", "Start Date,Age,Pain"], ["StartDate", "Q1", "Pain"]),
        (["V1,V2,Q1", "ResponseID,ResponseSet,Age"], ["ResponseID", "ResponseSet", "Q1"]),
        (["_uuid,age,pain", ",#age,#x+y"], ["_uuid", "age", "pain"]),
        (
            ["Respondent ID,Start Date,Age,Pain,", ",,Response,Knee,Hip"],
            ["Respondent ID", "Start Date", "Age", "Pain: Knee", "Pain: Hip"],
        ),
    ],
)
def test_a_surveys_header_rows_are_no_patients(read, header, names):
    rows = read(*header, *[",".join(["7"] * len(names))] * 2, expect=["Pain"])
    assert list(rows.columns) == names
    assert rows.to_numpy().tolist() == [[7] * len(names)] * 2


def test_only_a_labelled_export_may_repeat_a_header(read):
    rows = read("Date,Complete?,Date,Complete?", "1,Complete,2,Incomplete")
    assert list(rows.columns) == ["Date", "Complete?", "Date.1", "Complete?.1"]
    with pytest.raises(FlameError, match="both named 'Date'"):
        read("Date,age,Date", "1,5,2")


def test_event_names_as_times():
    years = {"baseline_arm_1": 0, "m06": 0.5, "18_month_followup_arm_2": 1.5, "Year 2 (Arm 1)": 2}
    assert {name: event_years(name) for name in years} == years
    assert event_number("visit_12_arm_3") == 12
    for name in ("day -7", "uns1", "post_baseline_arm_1", "dose_2_arm_1", "week 2 day 3"):
        assert np.isnan([event_years(name), event_number(name)]).all()


def test_event_names_order_visits(read):
    lines = ["1,month_12_arm_1,,130,1", "1,baseline_arm_1,70,100,", "1,month_18_arm_1,,190,"]
    found = histories(
        read("rec,redcap_event_name,age,sbp,y", *lines),
        visits={"time": "redcap_event_name"},
        id="rec",
    )
    assert found.table[["age", "sbp"]].to_numpy().tolist() == [[70, 130]]
    assert found.known.trends(found.known.frame["sbp"].to_numpy())[1] == [30]


def test_numbered_visits_give_an_order_but_no_span(read):
    header, visits = "record_id,redcap_event_name,x,y", {"time": "redcap_event_name"}
    rows = read(header, "1,visit_10_arm_1,5,1", "1,visit_2_arm_1,3,0")
    assert histories(rows, id="record_id", visits=visits).table["x"].tolist() == [5]
    with pytest.raises(FlameError, match="does not say when that visit was"):
        histories(rows, id="record_id", visits=visits, conversion={"years": 1, "to_stage": ["1"]})
    with pytest.raises(FlameError, match="'visit_2_arm_1' in data row 1, which does not say"):
        rows = read(header, "1,visit_2_arm_1,5,1", "1,month_3_arm_1,3,0")
        histories(rows, id="record_id", visits=visits)


def test_an_undated_row_gives_its_fixed_fields_and_its_outcome_to_the_visits(read):
    lines = ["1,,,70,1,,", "1,vitals,1,,,2021-01-01,150", "1,vitals,2,,,2020-01-01,110"]
    rows = read(f"{REPEATS},age,y,day,sbp", *lines, "2,,,50,0,,", "2,vitals,1,,,2020-05-01,90")
    found = histories(rows, id="record_id", visits={"time": "day"})
    assert found.table[["age", "sbp", "y"]].to_numpy().tolist() == [[70, 150, 1], [50, 90, 0]]
    assert found.known.frame["age"].iloc[0] == 70


@pytest.fixture
def dictionary(tmp_path):
    (tmp_path / "table.dictionary.csv").write_text(redcap.DICTIONARY)
    return Dictionary.read(find_dictionary(tmp_path / "table.csv"))


def test_the_dictionary_makes_one_table_of_both_exports(read, dictionary):
    flat = redcap.flattened(30)
    rows = redcap.raw(flat)
    raw, labelled = (
        dictionary.apply(read(t.to_csv(index=False)), missing=["9"], as_text=(), ids=()).frame
        for t in (rows, redcap.labelled(rows))
    )
    assert list(raw.columns) == list(labelled.columns) == list(rows.columns)
    own = list(layout_of(raw.columns).bookkeeping)
    pd.testing.assert_frame_equal(raw.drop(columns=own), labelled.drop(columns=own))
    assert raw["smoking"][::4].fillna("Unknown").tolist() == flat["smoking"].tolist()
    assert "Unknown" not in set(raw["smoking"])
    assert raw["postcode"].isna().all()


def test_a_label_that_could_be_either_of_two_fields_is_refused(read, dictionary):
    rows = read("Study number,Smoking,Date", "1,Never,2020-01-01")
    with pytest.raises(FlameError, match="2 fields labelled 'Date'"):
        dictionary.apply(rows, missing=(), as_text=(), ids=())


def test_redcaps_own_file_names_pair_a_table_with_its_newest_dictionary(tmp_path):
    for name in (
        "A_DataDictionary_2024-01-01",
        "A_DataDictionary_2025-01-01",
        "B_DataDictionary_3",
    ):
        (tmp_path / f"{name}.csv").touch()
    found = find_dictionary(tmp_path / "A_DATA_LABELS_2025-02-01_0900.csv")
    assert found.name == "A_DataDictionary_2025-01-01.csv"
    assert find_dictionary(tmp_path / "other.csv") is None


def test_a_damaged_dictionary_is_read_or_refused_by_name(dictionary):
    rng, refused = np.random.default_rng(0), []
    for _ in range(200):
        dictionary.path.write_bytes(damage_bytes(rng, redcap.DICTIONARY.encode()))
        try:
            assert Dictionary.read(dictionary.path).fields
        except FlameError as error:
            refused.append(str(error))
    assert refused
    assert all(dictionary.path.name in message for message in refused)
