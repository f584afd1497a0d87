"""Patient keys and identifying columns, under headers that say nothing. Tables are synthetic."""

import numpy as np
import pandas as pd
import pytest

from flame_common.data.cohort import Cohort
from flame_common.data.columns import NEVER_FEATURES, Kind, judge_column
from flame_common.data.patient_key import UncertainKeyError
from flame_common.errors import FlameError
from flame_common.study import CohortSettings
from flame_common.study.file import load_study
from flame_common.tables import clean_frame
from flame_server.simulation.staging import stage
from support.sites import deploy, make_sites
from support.tables import patients, save

N = 120
KEYS = {
    "serial": lambda rng: np.arange(N) + 1,
    "long": lambda rng: rng.integers(10**6, 10**8, N),
    "text": lambda rng: np.array([f"K-{n}" for n in rng.permutation(9000)[:N]]),
}


def visits(key="serial", most=6, seed=0):
    """Returns the table, and each row's patient."""
    rng = np.random.default_rng(seed)
    patient = np.repeat(np.arange(N), rng.integers(1, most + 1, N))
    fixed = {
        "Alter": rng.integers(40, 90, N),
        "Kennung": KEYS[key](rng),
        "Geschlecht": rng.choice(["m", "w"], N),
        "Gewicht": rng.normal(3300, 500, N).round(),
        "stage": rng.choice(["a", "b"], N),
    }
    table = pd.DataFrame(fixed).iloc[patient].reset_index(drop=True)
    return table.assign(Puls=rng.integers(50, 110, len(table))), patient


def read(table, **settings):
    return Cohort.of("t.csv", CohortSettings(target="stage", **settings), clean_frame(table).frame)


def merge_cells(table, name):
    return table.assign(**{name: table[name].mask(table[name].duplicated())})


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("most", [2, 8])
@pytest.mark.parametrize("layout", ["together", "shuffled", "merged"])
def test_a_repeated_key_is_found_whatever_its_header(key, most, layout):
    table, patient = visits(key, most)
    if layout == "shuffled":
        table = table.sample(frac=1, random_state=0)
    cohort = read(merge_cells(table, "Kennung") if layout == "merged" else table)
    cohort.check()
    assert np.array_equal(cohort.patients, pd.factorize(patient[table.index])[0])
    assert cohort.kinds["Kennung"] is Kind.IDENTIFIER
    assert cohort.kinds["Gewicht"] is cohort.kinds["Alter"] is Kind.NUMBER
    assert "share a 'Kennung'" in cohort.summary()


@pytest.mark.parametrize("settings", [{}, {"id": "patient_id"}])
def test_a_merged_id_is_filled_before_rows_with_no_label_go(settings):
    table, patient = visits()
    table = merge_cells(table, "Kennung").rename(columns={"Kennung": "patient_id"})
    labelled = table["patient_id"].isna()
    cohort = read(table.assign(stage=table["stage"].where(labelled)), **settings)
    assert np.array_equal(cohort.patients, pd.factorize(patient[labelled])[0])


def test_patients_who_merely_lack_an_id_stand_alone():
    table = patients().astype({"patient_id": float})
    table.loc[1::4, "patient_id"] = np.nan
    assert len(read(table).patient_strata) == len(table)


def test_the_patient_is_preferred_to_their_admissions():
    table, patient = visits()
    twice = np.repeat(table.index, 2)
    table = table.assign(Fall=table.index + 500).loc[twice].assign(Tag=np.arange(len(twice)) % 2)
    assert np.array_equal(read(table).patients, patient[twice])


def doubtful():
    rng = np.random.default_rng(0)
    person, week = np.divmod(np.arange(200), 4)
    stages = rng.choice(["a", "b"], 200)
    return pd.DataFrame({"Tier": person, "Woche": week, "x": rng.random(200), "stage": stages})


def test_an_uncertain_key_stops_the_study_until_the_user_settles_it():
    with pytest.raises(UncertainKeyError, match=r"t\.csv .*'Tier'.* --id none"):
        read(doubtful()).check()
    for id, count in {"Tier": 50, "none": 200, "None": 200}.items():
        cohort = read(doubtful(), id=id)
        cohort.check()
        assert len(cohort.patient_strata) == count


def test_the_admin_is_told_of_an_uncertain_key_and_can_settle_it(tmp_path):
    sites, quick = make_sites(tmp_path, [doubtful()] * 3), {"network__model": "none"}
    with pytest.raises(FlameError, match="--id none") as stopped:
        deploy(tmp_path / "asked", sites, **quick)
    assert "Tier" not in str(stopped.value)
    assert "'none': 'id'" not in str(deploy(tmp_path / "settled", sites, id="none", **quick))


def test_groups_as_large_as_a_hospitals_are_put_to_the_user():
    with pytest.raises(UncertainKeyError, match="'Kennung'"):
        read(visits(most=200)[0]).check()


def test_a_header_and_the_rows_that_disagree_are_put_to_the_user():
    table = visits()[0]
    with pytest.raises(UncertainKeyError, match="'Kennung'"):
        read(table.assign(id=table.index)).check()


def test_no_study_can_undo_a_named_id_under_differential_privacy():
    table = patients(100).assign(patient_id=np.arange(100) // 2)
    assert len(read(table, id="none").patient_strata) == 100
    assert len(read(table, id="none", privacy={"epsilon": 1}).patient_strata) == 50
    with pytest.raises(ValueError, match="needs the column of the patient's id"):
        CohortSettings(id="none", visits={"time": "age"})


def test_under_differential_privacy_no_row_decides_whose_another_is(tmp_path):
    table = visits()[0]
    assert len(read(table, privacy={"epsilon": 1}).patient_strata) == len(table)
    for given, message in ((table, "--id none"), (merge_cells(table, "Kennung"), "Fill it down")):
        settings = {"data": save(tmp_path, given), "target": "stage", "privacy.epsilon": 1}
        with pytest.raises(FlameError, match=message):
            stage(load_study(None, settings), tmp_path)


@pytest.mark.parametrize("rows", [60, 400, 3000])
@pytest.mark.parametrize("order", ["volume", "age", "stage", "ward"])
def test_what_follows_from_a_measurement_makes_no_key_of_it(rows, order):
    rng = np.random.default_rng(rows)
    table = patients(rows).drop(columns="patient_id")
    age, ward = table["age"], rng.integers(0, 40, rows)
    table = table.assign(
        band=(age // 10).map("{}0s".format),
        born=2020 - age,
        log_age=np.log(age),
        ward=ward,
        doctor=[f"Dr {n}" for n in rng.integers(0, 30, rows)],
        assay=np.where(np.arange(rows) % 3, np.nan, rng.integers(0, 9000, rows)),
    )
    cohort = read(table.sort_values(order))
    cohort.check()
    assert len(cohort.patient_strata) == rows


def test_each_patients_text_and_numbers_are_judged_once():
    table, patient = visits()
    rng = np.random.default_rng(1)
    planted = {
        "Angehörige": np.array([f"Person {chr(0x100 + 2 * n)}x" for n in range(N)])[patient],
        "Poczta": np.array([f"p{n}@example.org" for n in range(N)])[patient],
        "Handy": rng.integers(7_700_000_000, 7_999_999_999, N)[patient],
        "Akte": (rng.permutation(N) + 4000)[patient],
    }
    histories = {"visits": {"time": "Jahr", "unit": "years"}}
    for settings in ({}, histories):
        kinds = read(table.assign(Jahr=table.index, **planted), id="Kennung", **settings).kinds
        assert all(kinds[name] in NEVER_FEATURES for name in planted)
        assert (kinds["Geschlecht"], kinds["Gewicht"]) == (Kind.TEXT, Kind.NUMBER)


def days(rng, n):
    return pd.Timestamp("1940-01-01") + pd.to_timedelta(rng.integers(0, 25_000, n), "D")


def working_days(rng, n):
    return (pd.bdate_range("2015-01-01", "2022-12-31") - pd.Timestamp("1899-12-30")).days.values[
        rng.integers(0, 2000, n)
    ]


def written(layout):
    return lambda rng, n: days(rng, n).strftime(layout).astype(int)


NUMBERS = {
    Kind.IDENTIFIER: {
        "ten digits": lambda rng, n: rng.integers(4 * 10**9, 7 * 10**9, n),
        "telephone": lambda rng, n: 447_700_000_000 + rng.integers(0, 10**8, n),
        "eight digits": lambda rng, n: rng.integers(10**7, 10**8, n),
        "six digits": lambda rng, n: rng.integers(10**5, 10**6, n),
        "prefixed": lambda rng, n: 4_100_000 + rng.integers(0, 90_000, n),
        "serial by centre": lambda rng, n: np.arange(n) // 3 + 20_000 * (np.arange(n) % 3),
    },
    Kind.DATE: {
        **{f: written(f) for f in ("%Y%m%d", "%d%m%Y", "%m%d%Y", "%y%m%d", "%Y%m", "%Y%m%d%H%M")},
        "working days": working_days,
    },
    Kind.NUMBER: {
        "brain volume": lambda rng, n: rng.normal(1.5e6, 1.6e5, n),
        "temporal lobe": lambda rng, n: rng.normal(20_000, 3000, n),
        "platelets": lambda rng, n: rng.normal(260_000, 70_000, n),
        "platelets a litre": lambda rng, n: rng.normal(260, 40, n).round() * 1e9,
        "cost": lambda rng, n: rng.lognormal(10, 1, n),
        "cost in rupiah": lambda rng, n: rng.lognormal(19, 1, n),
        "reads": lambda rng, n: rng.lognormal(17.5, 0.3, n),
        "follow-up days": lambda rng, n: rng.integers(1, 4000, n),
        "age in days": lambda rng, n: rng.integers(14_000, 24_000, n),
        "birth weight": lambda rng, n: rng.normal(3300, 500, n),
        "year": lambda rng, n: rng.integers(1930, 2020, n),
    },
}


@pytest.mark.parametrize(("kind", "what"), [(k, what) for k in NUMBERS for what in NUMBERS[k]])
def test_numbers_are_judged_by_what_they_are(kind, what):
    for n in (150, 400, 5000):
        values = np.round(NUMBERS[kind][what](np.random.default_rng(n), n))
        assert judge_column("x", pd.Series(values, dtype=float)) is kind


def test_what_the_whole_table_shows_reaches_the_simulated_sites(tmp_path):
    table, patient = visits()
    table = merge_cells(table, "Kennung").assign(Akte=(np.arange(N) * 7 % N)[patient])
    settings = {"data": save(tmp_path, table), "target": "stage", "sites": 12, "id": "Kennung"}
    staged = stage(load_study(None, settings), tmp_path)
    sites = [Cohort.read(path, staged.study.cohort) for path in staged.tables.values()]
    assert sum(len(site.patient_strata) for site in sites) == N
    assert not any("Akte" in site.kinds for site in sites)
    assert staged.split().groupby(patient)[["site", "part"]].nunique().eq(1).all(axis=None)

    settings |= {"data": save(tmp_path, table.drop(columns="Akte")), "id": None}
    assert stage(load_study(None, settings), tmp_path).study.id == "Kennung"
