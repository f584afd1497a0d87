"""Telling record numbers and dates from measurements, by the numbers alone.

Each function takes whole numbers in ascending order.
"""

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]

# Below this many values, that they all differ says little about a column.
ENOUGH_VALUES = 30
_FEWEST_DATES = 10
_DATE_LAYOUTS = (
    *("YYYYMMDD", "DDMMYYYY", "MMDDYYYY", "YYYYMMDDhhmm", "YYYYMMDDhhmmss"),
    *("yyMMDD", "DDMMyy", "MMDDyy", "YYYYMM"),
)
_DATE_FIELDS = {"YYYY": (1900, 2100), "MM": (1, 12), "DD": (1, 31)}


def are_identifiers(numbers: Numbers) -> bool:
    if len(numbers) < ENOUGH_VALUES:
        return False
    return _avoid_each_other(numbers) or _are_long_codes(numbers)


def _avoid_each_other(numbers: Numbers) -> bool:
    """Measurements that lie close together also collide. Numbers that were issued do not."""
    differences = np.diff(numbers)
    ties, neighbours = np.count_nonzero(differences == 0), np.count_nonzero(differences == 1)
    # Measurements tie at least half as often as they differ by one, whatever their distribution.
    if neighbours >= 40 and ties <= neighbours / 20:
        return True
    # The birthday problem: n whole numbers drawn from a range R all differ with a chance of at
    # most exp(-n²/2R), which is under 1 in 20,000 here.
    return bool(not ties and len(numbers) ** 2 / (2 * (numbers[-1] - numbers[0])) > 10)


def _are_long_codes(numbers: Numbers) -> bool:
    """Insurance, telephone and record numbers: long, seldom shared, and with every digit in use."""
    low, high = _bulk(numbers)
    if low < 1e5 or np.mean(np.diff(numbers) == 0) > 0.2 or np.mean(numbers % 10 == 0) > 0.5:
        return False
    # Nothing is measured to nine digits, except amounts that range over orders of magnitude.
    if low >= 1e8 and high < 10 * low:
        return True
    has_prefix = high - low < 0.05 * low
    fills_its_digits = numbers[0] >= 1e5 and high < 1e6 and high - low > 7e5
    return has_prefix or ((low >= 1e6 or fills_its_digits) and _are_flat(numbers))


def _are_flat(numbers: Numbers) -> bool:
    """Whether a uniform distribution is far likelier than a normal one, or a log-normal one."""
    logs = np.log(np.maximum(numbers, 1))
    spread = min(numbers.std(), logs.std() * np.exp(logs.mean())) * np.sqrt(2 * np.pi * np.e)
    return bool(len(numbers) * np.log(spread / (numbers[-1] - numbers[0])) > 8)


def are_dates(numbers: Numbers) -> bool:
    if _bulk(numbers)[0] < 10_000:
        return False
    distinct = numbers[np.diff(numbers, prepend=-np.inf) > 0]
    if len(distinct) < _FEWEST_DATES:
        return False
    sample = distinct[:: len(distinct) // 500 + 1]
    digits = len(f"{sample[len(sample) // 2]:.0f}")  # a leading zero is lost
    layouts = (layout for layout in _DATE_LAYOUTS if len(layout) - digits in (0, 1))
    return any(_spell_dates(sample, layout) for layout in layouts) or _count_working_days(distinct)


def _spell_dates(distinct: Numbers, layout: str) -> bool:
    """As 20200131 does. A few values may be codes for an unknown date."""
    fits, variety = distinct < 10 ** len(layout), []
    for field, (least, greatest) in _DATE_FIELDS.items():
        if field in layout:
            _, _, after = layout.partition(field)
            values = distinct // 10 ** len(after) % 10 ** len(field)
            fits &= (least <= values) & (values <= greatest)
            if np.count_nonzero(fits) < 0.9 * len(fits):
                return False
            variety.append(np.ptp(values[fits]))
    # Without a century, any narrow range would fit, and so would codes such as 10101 and 10102.
    return bool("YYYY" in layout or min(variety) > 5)


def _count_working_days(distinct: Numbers) -> bool:
    """Days since 1900, 1960 or 1970 look like any measurement, unless they skip the weekends."""
    if len(distinct) < 2 * ENOUGH_VALUES or _bulk(distinct)[1] > 60_000:
        return False
    by_weekday = np.bincount((distinct % 7).astype(np.intp), minlength=7) / len(distinct)
    weekend = (by_weekday + np.roll(by_weekday, 1)).min()
    # Chance would put 2/7 there, give or take 0.45/√n.
    return bool(weekend < min(0.15, 2 / 7 - 2.2 / np.sqrt(len(distinct))))


def _bulk(numbers: Numbers) -> tuple[float, float]:
    """The range without the outer twentieths, where slips and missing-value codes lie."""
    outer = len(numbers) // 20
    return float(numbers[outer]), float(numbers[-1 - outer])
