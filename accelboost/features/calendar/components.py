"""Computes the calendar components of timestamps, in microseconds since 1970 in local time.

The formulas use only arithmetic and `floor`, so that NumPy, CuPy and an ONNX graph give identical
results, and NaN propagates.
"""

from collections.abc import Callable
from enum import StrEnum
from typing import Any

import numpy as np

from ...data.tables.time_units import DAY, MINUTE
from ...kernels.layout import HostArray


class CalendarComponent(StrEnum):
    """A calendar component. Model files store these values."""

    HOUR = "hour"  # 13.5 is 13:30
    WEEKDAY = "weekday"  # Monday is 0
    DAY_OF_MONTH = "day of month"
    MONTH = "month"
    DAY_OF_YEAR = "day of year"  # as in a leap year, so that a date has the same value every year

    def extract_from(self, timestamps: Any, floor: Callable[[Any], Any] = np.floor) -> Any:
        """Return this component of each timestamp. `floor` must accept the type of `timestamps`."""
        days = floor(timestamps / DAY)
        if self is CalendarComponent.HOUR:
            return floor((timestamps - days * DAY) / MINUTE) / 60
        if self is CalendarComponent.WEEKDAY:
            return days + 3 - floor((days + 3) / 7) * 7
        since_march = _count_days_since_march(days, floor)
        if self is CalendarComponent.DAY_OF_YEAR:
            return since_march + 61 - floor(since_march / 306) * 366
        months = floor((since_march * 5 + 2) / 153)
        if self is CalendarComponent.MONTH:
            return months + 3 - floor(months / 10) * 12
        return since_march + 1 - floor((months * 153 + 2) / 5)


# The span that training rows need, so that they cover the component's values in future rows.
MIN_SPAN_DAYS = {
    CalendarComponent.HOUR: 1,
    CalendarComponent.WEEKDAY: 13,
    CalendarComponent.DAY_OF_MONTH: 85,
    CalendarComponent.MONTH: 350,
    CalendarComponent.DAY_OF_YEAR: 700,
}


def list_covered_components(timestamps: HostArray) -> list[CalendarComponent]:
    """Return the components that vary among the finite `timestamps`, which span their cycle."""
    first, last = np.quantile(timestamps, [0.002, 0.998], method="nearest")
    return [
        component
        for component, min_span in MIN_SPAN_DAYS.items()
        if last - first >= min_span * DAY and np.ptp(component.extract_from(timestamps)) > 0
    ]


def _count_days_since_march(days: Any, floor: Callable[[Any], Any]) -> Any:
    """Convert days since 1970 to days since the latest 1 March.

    This follows Howard Hinnant's `civil_from_days`, in which a leap day is the last of its year.
    """
    days = days + 719_468
    day_of_era = days - floor(days / 146_097) * 146_097
    leap_days = floor(day_of_era / 1460) - floor(day_of_era / 36_524) + floor(day_of_era / 146_096)
    years = floor((day_of_era - leap_days) / 365)
    return day_of_era - (years * 365 + floor(years / 4) - floor(years / 100))
