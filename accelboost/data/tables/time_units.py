"""Time units in microseconds, the unit of dates and durations."""

MINUTE, DAY = 60e6, 86_400e6
DAYS_PER_YEAR = 365.2425
