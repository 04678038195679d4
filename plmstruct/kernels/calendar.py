"""The place of a date in each cycle of the calendar. Dates are days since 1970."""

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.kernels.jit import inner_kernel, kernel

HOUR_OF_DAY, DAY_OF_WEEK, HOUR_OF_WEEK, DAY_OF_MONTH, MONTH, DAY_OF_YEAR = range(6)
LENGTHS = (24, 7, 168, 31, 12, 366)  # of each cycle, in levels
_FARTHEST = 1e9  # days
_MOMENT = 1e-7  # of a day, so that rounding leaves a full hour in the hour that it begins


@inner_kernel
def _month_and_day(days: int) -> tuple[int, int, int]:
    """The month, the day of the month and the day of a leap year, each from 0.

    Years are counted from March, so that a leap day comes last. 400 years have 146,097 days, and five months 153.
    """
    of_era = (days + 719_468) % 146_097
    year = (of_era - of_era // 1_460 + of_era // 36_524 - of_era // 146_096) // 365
    from_march = of_era - (365 * year + year // 4 - year // 100)
    month = (5 * from_march + 2) // 153
    return (month + 2) % 12, from_march - (153 * month + 2) // 5, (from_march + 60) % 366


@kernel
def fill_levels(x: Floats, cycle: int, levels: Ints) -> None:
    """Each date's level in the cycle, from 0. A week begins on Monday."""
    for i in range(len(x)):
        hours = int(np.floor((x[i] + _MOMENT) * 24)) if abs(x[i]) < _FARTHEST else 0
        of_week = (hours + 3 * 24) % 168
        if cycle <= HOUR_OF_WEEK:
            levels[i] = (of_week % 24, of_week // 24, of_week)[cycle]
        else:
            month, day, of_year = _month_and_day(hours // 24)
            levels[i] = (day, month, of_year)[cycle - DAY_OF_MONTH]


def levels_in(x: Floats, cycle: int) -> Ints:
    levels = np.empty(len(x), dtype=np.int64)
    fill_levels(np.ascontiguousarray(x), cycle, levels)
    return levels
