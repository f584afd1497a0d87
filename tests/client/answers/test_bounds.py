"""One more patient, however odd, moves no answer by more than its request declares."""

import numpy as np
import pandas as pd
import pytest

from flame_client import answers
from flame_client.site.session import Session, Site
from flame_common.computations import closed_list
from flame_common.data.cohort import PART_COLUMN, Cohort
from flame_common.data.splits import Part
from flame_common.protocol.requests import FeatureSum, PlainRequest, SumRequest
from flame_common.protocol.sums import Measured, cells
from support.local import study_on
from support.tables import patients
from support.transcript import record

# test_isolation.py checks these against their sensitivity.
UNDER_EPSILON = {"CountClasses", "Survey", "Histograms", "Gradient", "PrivateScore"}
UNDER_EPSILON |= {"TermGradient", "TermProducts", "CalibrationGradient"}
# Counts of one digit, and capped counts, may well miss every odd patient.
# So may a count of sites.
NARROW = {
    "CountDigits",
    "CountDifferences",
    "CountLabels",
    "CountRanges",
    "CountTargets",
    "HospitalTerms",
}
# Rules exclude most odd patients, who then move only these.
OF_RULES = {"ScreenRules", "CountExcluded"}
REGRESSIONS = {"linear__enabled": True, "additive__enabled": True}
EVERYTHING = {**REGRESSIONS, "importance_rows": 60, "trees__rounds": 4}


def with_flags(rows):
    rng = np.random.default_rng(1)
    return patients(rows).assign(a=rng.integers(0, 2, rows), b=rng.integers(0, 2, rows))


def with_repeats(rows):
    table = with_flags(rows)
    return pd.concat([table, table.assign(score=table["score"] - 1)], ignore_index=True)


def with_uneven_repeats(rows):
    table = with_flags(rows)
    return pd.concat([table, table[::2], table[::4], table[::4]], ignore_index=True)


def with_visits(rows):
    rng, table = np.random.default_rng(2), with_flags(rows).assign(stage="MCI")
    later = table.assign(year=3, stage=rng.choice(["MCI", "AD"], rows))
    return pd.concat([table.assign(year=0), table.assign(year=1), later], ignore_index=True)


OUT_OF_FOLD = {**REGRESSIONS, "split__test": None, "network__model": "none", "trees__rounds": 2}
STUDIES = {
    "one row": (with_flags, {**EVERYTHING, "network__model": "kelm-lstm-transformer"}),
    "two rows": (with_repeats, EVERYTHING),
    "uneven rows": (
        with_uneven_repeats,
        {"network__model": "none", "trees__mode": "none", **REGRESSIONS},
    ),
    "two classes": (
        lambda rows: with_repeats(rows).replace({"stage": {"AD": "MCI"}}),
        {**REGRESSIONS, "network__model": "none", "trees__mode": "none"},
    ),
    "folds": (with_flags, OUT_OF_FOLD),
    "hospitals": (with_flags, {"site_column": "b", "network__model": "none"}),
    "survival": (
        lambda rows: with_repeats(rows).assign(months=lambda table: table["patient_id"] % 37),
        {
            **EVERYTHING,
            "outcome": {"time": "months", "event": ["AD"], "competing": ["MCI"]},
            "split__test": 0.4,  # enough events to be scored at a horizon
            "network__model": "kelm-lstm",
        },
    ),
    "continuous": (with_flags, {**EVERYTHING, "target": "score", "network__model": "kelm-lstm"}),
    "survival in folds": (
        lambda rows: with_flags(rows).assign(months=lambda table: table["patient_id"] % 37),
        {**OUT_OF_FOLD, "outcome": {"time": "months", "event": ["AD", "MCI"]}},
    ),
    "continuous in folds": (with_flags, {**OUT_OF_FOLD, "target": "score"}),
    "rules": (with_repeats, {"include": ["age >= 60", "a in (0, 1)"], "trees__mode": "none"}),
    "visits": (
        with_visits,
        {
            "id": "patient_id",
            "visits": {"time": "year", "unit": "years"},
            "conversion": {"years": 2, "landmark": 1, "to_stage": ["AD"]},
            "network__model": "lstm",
            "trees__mode": "none",
        },
    ),
}


@pytest.fixture(scope="module")
def transcripts(tmp_path_factory):
    def run(name):
        make, settings = STUDIES[name]
        settings = {**settings, "network__rounds": 1, "network__kelm_features": 32}
        settings |= {} if "site_column" in settings else {"sites": 2}
        return study_on(tmp_path_factory.mktemp("bounds"), make(200), **settings)

    return {name: record(lambda name=name: run(name))[1] for name in STUDIES}


def odd_patient(table, rng, part, repeats):
    """Another's rows under a new id, with huge, missing or unheard-of values and any label."""
    rows = table[table["patient_id"] == rng.choice(table["patient_id"])].assign(patient_id=-1)
    if "year" not in rows:
        rows = pd.concat([rows] * repeats).assign(stage=rng.choice(table["stage"]))
    for name in ("age", "score", "volume", "a"):
        rows[name] = rng.choice([1e12, -1e12, 1e12, -1e12, np.nan, 0])
    return rows.assign(smoker=rng.choice(["pipe", "never"]), **{PART_COLUMN: int(part)})


def answer(seen, table, folder):
    cohort = Cohort.of("table", seen.setup.cohort, table.reset_index(drop=True))
    return answers.summands(seen.request, Session(Site(folder, folder), seen.setup, cohort))


def test_every_sum_on_the_closed_list_is_tried(transcripts):
    tried = {type(each.request).__name__ for seen in transcripts.values() for each in seen}
    sums = {name for name, kind in closed_list().items() if issubclass(kind, SumRequest)}
    assert tried | UNDER_EPSILON | {"Together"} == sums  # which declares what its parts do


@pytest.mark.parametrize("study", STUDIES)
def test_one_more_patient_stays_within_every_bound(transcripts, study, tmp_path, monkeypatch):
    monkeypatch.setattr("flame_client.answers.labels.open_key", lambda *_: (bytes(32), "site-1"))
    rng, table = np.random.default_rng(0), STUDIES[study][0](60)
    table = table.astype(dict.fromkeys(table.select_dtypes("number"), float))
    # With folds that column holds places, a hundred to a fold.
    step = 100 if transcripts[study][-1].setup.cohort.is_folded else 1
    table[PART_COLUMN] = table["patient_id"].astype(int) % 3 * step
    first = {type(each.request): each for each in reversed(transcripts[study])}
    last = {type(each.request): each for each in transcripts[study]}
    curved = [each for each in transcripts[study] if getattr(each.request, "hessian", None)]
    for seen in {id(each): each for each in [*first.values(), *last.values(), *curved]}.values():
        before, moved = answer(seen, table, tmp_path), False
        for part, repeats in zip([*Part, *Part], [1, 1, 1, 7, 7, 7], strict=True):
            added = odd_patient(table, rng, part * step, repeats)
            after = answer(seen, pd.concat([table, added]), tmp_path)
            for name, summand in seen.request.summands(seen.setup.inputs).items():
                if summand.bound is None:
                    assert isinstance(after[name], Measured)
                    continue
                rows = seen.setup.scope.rows_a_patient if summand.noise else len(added)
                bound = summand.bound * (1 if summand.by_patient else rows)
                change = np.abs(np.subtract(after[name], before[name], dtype=float))
                moved |= change.any()
                is_within = change.reshape(summand.shape) <= bound * 1.001
                assert is_within.all(), (type(seen.request).__name__, name, part)
        is_excluded = study == "rules" and type(seen.request).__name__ not in OF_RULES
        assert moved or is_excluded or type(seen.request).__name__ in NARROW


def test_a_request_that_does_not_describe_itself_cannot_be_made():
    class Unchecked(FeatureSum):
        discloses = "a count"

        def summands(self, schema):
            return {"count": cells()}

    class Unbounded(PlainRequest, SumRequest):
        discloses = "a count"

    class Unworded(PlainRequest):
        pass

    class Unsourced(SumRequest):
        discloses, check, summands = "a count", PlainRequest.check, Unchecked.summands

    lacks = {Unchecked: "check", Unbounded: "summands", Unworded: "discloses", Unsourced: "columns"}
    for kind, lacking in lacks.items():
        with pytest.raises(TypeError, match=lacking):
            kind()
