"""Under ε one more patient, however awkward, changes nobody else's row and no release by more than
its sensitivity. The tables go through the real readers, and the requests are a real study's.
"""

import math

import numpy as np
import pandas as pd
import pytest

from flame_client.answers import private
from flame_client.site.secret_random import SecretRandom
from flame_client.site.session import Session, Site
from flame_common.data.cohort import Cohort
from flame_common.data.mapping import SiteMapping
from flame_common.study import CohortSettings
from flame_common.tables import to_numbers, value_key
from support import awkward
from support.awkward import WRITERS, as_csv, awkward_tables, cohort_table, with_patient
from support.local import study_on
from support.tables import STAGES
from support.transcript import record

TABLE = cohort_table(40)
PRIVATE = {"target": "stage", "classes": STAGES, "privacy": {"epsilon": 8}}
STUDY = CohortSettings(**PRIVATE)


@pytest.fixture(autouse=True)
def no_second_process(monkeypatch):
    """These files are sound, and trying each first takes half a second."""
    monkeypatch.setattr("flame_common.tables.statistical._crashes_the_library", lambda *_: False)


@pytest.fixture
def read(tmp_path):
    def read(table, form="commas", settings=STUDY, mapping=None):
        path = tmp_path / "table"
        path.write_bytes(table) if isinstance(table, bytes) else WRITERS[form](table, path)
        cohort = Cohort.read(path, settings, mapping)
        cohort.check(stray_text=False)
        return cohort

    return read


def as_seen(cohort):
    """All that an answer can learn of each row: every cell as a level and as a number."""
    seen = {"label": cohort.labels.map(value_key), "part": cohort.parts}
    for name, column in cohort.table.items():
        seen[name] = [None if pd.isna(cell) else value_key(cell) for cell in column]
        seen[f"{name} as a number"] = [repr(float(number)) for number in to_numbers(column)]
    return pd.DataFrame(seen).astype("str").fillna("").assign(patient=cohort.patients)


def assert_others_unchanged(before, after, case):
    assert (after.key.name, after.kinds) == (before.key.name, before.kinds), case
    usual, seen = as_seen(before), as_seen(after)
    is_other = seen["patient_id"].isin(usual["patient_id"])
    assert seen["patient"][~is_other].nunique() <= 1, case
    usual, seen = (
        rows.assign(patient=pd.factorize(rows["patient"])[0]).to_dict("list")
        for rows in (usual, seen[is_other])
    )
    assert seen == usual, case


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    """The first and the last request of each kind that a study makes."""
    settings = {"privacy__epsilon": 30, "classes": STAGES, "sites": 1, "categorical": ["band"]}
    settings |= {"additive__enabled": True, "trees__mode": "federated"}
    folder = tmp_path_factory.mktemp("isolation")
    seen = record(lambda: study_on(folder, cohort_table(500), trees__rounds=2, **settings))[1]
    first = {type(each.request): each for each in reversed(seen)}
    last = {type(each.request): each for each in seen}
    return list(dict.fromkeys([*first.values(), *last.values()]))


class EvenLuck(SecretRandom):
    """Every patient is sampled. Which of their rows is does not matter, as the others have one."""

    def uniform(self, purpose, count):
        return np.zeros(count)


def answers_of(cohort, releases, folder):
    sessions = {}
    for seen in releases:
        session = Session(Site(folder, folder), seen.setup, cohort)
        session = sessions.setdefault(seen.setup.text, session)
        yield private.summands(session, seen.request, EvenLuck(bytes(32)))


def check_releases(releases, before, cohort, folder, case):
    """Return the kinds of request that moved at all."""
    moved = set()
    for seen, usual, found in zip(
        releases, before, answers_of(cohort, releases, folder), strict=True
    ):
        changes = (np.subtract(found[name], usual[name], dtype=float).ravel() for name in usual)
        distance, kind = math.hypot(*map(np.linalg.norm, changes)), type(seen.request)
        assert distance <= seen.request.sensitivity(seen.setup.inputs) * 1.0001, (kind, case)
        moved |= {kind} if distance else set()
    return moved


@pytest.mark.parametrize("form", WRITERS)
def test_one_awkward_patient_changes_nobody_else(read, form):
    before, seed = read(TABLE, form), list(WRITERS).index(form)
    count = 40 if form == "commas" else 10
    for case, table in awkward_tables(TABLE, seed, count, codes=form in ("SPSS", "Stata")):
        assert_others_unchanged(before, read(table, form), case)


@pytest.mark.parametrize("form", WRITERS)
def test_every_release_of_a_study_stays_within_its_sensitivity(read, releases, form, tmp_path):
    settings, moved = releases[0].setup.cohort, set()
    usual = read(TABLE, form, settings)
    before = list(answers_of(usual, releases, tmp_path))
    # A decimal comma, and codes that have no label, in a patient of each part.
    known = {"density": "987,5", "sex": 7.0, "smoker": 7.0, "pain": 7.0, "band": "30"}
    cases = list(awkward_tables(TABLE, 9, 2, codes=form in ("SPSS", "Stata")))
    for part in np.unique(usual.parts):
        at = int(np.flatnonzero(usual.parts == part)[0])
        twin = {"patient_id": id_in(part, usual)}
        cases.append((part, with_patient(TABLE, known | twin, at, repeats=3)))
    for case, table in cases:
        moved |= check_releases(releases, before, read(table, form, settings), tmp_path, case)
    assert moved == {type(seen.request) for seen in releases}


def id_in(part, cohort):
    """An unused id whose patient falls in that part."""
    ids = pd.DataFrame({"patient_id": np.arange(100.0, 200), "stage": "CN"})
    return ids["patient_id"][Cohort.of("ids", cohort.settings, ids).parts == part].iloc[0]


@pytest.mark.parametrize("headless", [False, True])
def test_one_broken_line_changes_nobody_else(read, headless):
    header, *lines = as_csv(TABLE).splitlines()
    settings = CohortSettings(**PRIVATE, columns=list(TABLE)) if headless else STUDY
    top = [] if headless else [header]
    before = read(b"\n".join([*top, *lines]), settings=settings)
    assert as_seen(before).equals(as_seen(read(TABLE)))
    for number, line in enumerate(awkward.LINES):
        for at in (0, (20, 40)[number % 2]):
            data = b"\n".join([*top, *lines[:at], line, *lines[at:]])
            assert_others_unchanged(before, read(data, settings=settings), (line[:40], at))


def test_the_last_patient_is_no_footer_whatever_stands_above(read):
    table = TABLE.astype(object)
    table.loc[39, ["patient_id", "sex", "smoker", "band", "town", "stage"]] = [
        "Total",
        *[None] * 4,
        1,
    ]
    settings = CohortSettings(target="stage", privacy={"epsilon": 1})
    assert_others_unchanged(
        *(read(t, settings=settings) for t in (table, with_patient(table, {}, 40))), ""
    )


def test_no_patient_changes_which_column_is_the_key(read):
    table = TABLE.assign(mrn=np.arange(40) + 500, case=[0, 1] * 20)
    added = with_patient(table, {"mrn": np.nan, "case": 7}, 0)
    assert_others_unchanged(read(table), read(added), "one id fewer")
    assert_others_unchanged(read(table), read(with_patient(table, {"patient_id": 0.5}, 0)), 0.5)


def test_a_rule_a_mapping_and_a_given_split_read_each_patient_alone(read, tmp_path):
    (tmp_path / "mapping.yaml").write_text(
        "decimal: comma\nmissing: [-999]\ncolumns:\n  density: {factor: 2, values: {low: '1.250'}}"
        "\n  band: {values: {'<30': '<20'}}"
    )
    table = TABLE.assign(part=["train", "test"] * 20, density=["low", *TABLE["density"][1:]])
    settings = CohortSettings(**PRIVATE, include=["density > 2"], split={"column": "part"})
    given = {"settings": settings, "mapping": SiteMapping.read(tmp_path)}
    before = read(table, **given)
    assert list(before.table["density"][:2]) == [2.5, 2000 * float(TABLE["density"][1])]
    for case, added in [
        *awkward_tables(table, 1, 6),
        ("%", with_patient(table, {"density": "987,5%"}, 0)),
    ]:
        assert_others_unchanged(before, read(added, **given), case)


@pytest.mark.parametrize("visits", [{}, {"time": "year"}], ids=["carried forward", "histories"])
def test_a_long_export_reads_each_patient_alone(read, visits):
    events = {"baseline_arm_1": "2020-03-01", "month_6_arm_1": "2020-09-01", "exit": "9999-12-31"}
    table = pd.concat(
        [TABLE[:12].assign(redcap_event_name=event, year=day) for event, day in events.items()],
        ignore_index=True,
    ).assign(drug___1=["Checked", "Unchecked", "<1"] * 12, part="train")
    table.loc[12:, ["age", "sex"]] = None
    settings = CohortSettings(**PRIVATE, visits=visits, split={"column": "part"})
    before = read(table, settings=settings)
    odd = [
        {"year": ["2020-01-01 10:00:00.123456789", "2020-01-01 10:00+05:00", "31/01/2020"]},
        {"drug___1": ["1,5", "1.5", "1"], "part": ["test", "train", "?"]},
    ]
    cases = [(changes, with_patient(table, changes, 0)) for changes in odd]
    for case, added in [*cases, *awkward_tables(table, 2, 3)]:
        assert_others_unchanged(before, read(added, settings=settings), case)
