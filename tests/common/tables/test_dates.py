import pandas as pd
import pytest

from flame_common.data.histories.times import read_times, with_date_order
from flame_common.study.histories import VisitSettings
from flame_common.tables.dates import respell


def years(text):
    column = pd.Series([text], dtype="str")
    return read_times(column, with_date_order(VisitSettings(), [column])).years[0]


@pytest.mark.parametrize(
    ("iso", "spellings"),
    [
        ("2020-01-31", ["31/01/2020", "1/31/20", "31.01.2020", "31JAN2020", "2020-Jan-31"]),
        ("2020-01-31", ["Fri, 31 Jan 2020", "Friday, January 31st, 2020", "31st of January 2020"]),
        ("2020-01-31", ["2020年1月31日", "2020년 1월 31일", "31. 1. 2020", "2020. 1. 31."]),
        ("2020-01-31 10:30", ["31JAN2020:10:30:00", "31/01/2020, 10:30", "1/31/2020 10:30 AM"]),
        ("2020-03-01", ["2020-03", "03/2020", "March 2020", "MAR2020"]),
    ],
)
def test_a_visits_date_in_any_usual_spelling(iso, spellings):
    assert [years(text) for text in spellings] == [years(iso)] * len(spellings)


@pytest.mark.parametrize("text", ["250.83", "1234-05", "120/80", "m06", "Sunday", "V57"])
def test_codes_are_not_made_into_dates(text):
    assert respell(text) == text
