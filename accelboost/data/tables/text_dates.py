"""Infers and parses the formats of dates and times of day in text columns, with `datetime`."""

import datetime
import re
from dataclasses import dataclass
from functools import lru_cache

from .columns import ColumnType, get_time_since_midnight
from .text_formats import TextColumnSummary, TextFormat, has_digit, is_supermajority, sample_evenly
from .time_units import DAY

ISO_DATE_PATTERN = "%Y-%m-%d"
DATE_PATTERNS = (
    *(
        separator.join(f"%{field}" for field in order)
        for order in ("Ymd", "dmY", "mdY", "dmy", "mdy", "ymd")
        for separator in "-/."
    ),
    *(
        separator.join(("%d", "%b", year))
        for year in ("%Y", "%y")
        for separator in (" ", "-", "/", "")
    ),
    *("%b %d, %Y", "%b %d %Y", "%b-%d-%Y", "%d %b, %Y", "%Y-%b-%d", "%Y %b %d", "%d. %m. %Y"),
    *("%Y%m%d", "%Y年%m月%d日", "%Y-%m", "%Y/%m", "%m/%Y", "%b %Y", "%b-%Y", "%Y %b"),
)

_EPOCH, _MICROSECOND = datetime.datetime(1970, 1, 1), datetime.timedelta.resolution
_TIMESTAMP = re.compile(
    r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?(?P<date>.{1,40}?)"
    r"(?:(?:[T:_]|,?\s+(?:at )?)(?P<time>\d\d?:\d\d.*))?"
)
_TIME_OF_DAY = re.compile(
    r"(?P<time>\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?)\s?(?P<meridiem>[AaPp][Mm])?"
    r"\s?(?:UTC|GMT|Z)?(?P<offset>[+-]\d\d(?::?\d\d)?)?(?: UTC)?"
)
_DURATION = re.compile(r"-?(\d+ days?,? \+?)?\d+:\d\d:\d\d(\.\d+)?")
_YEAR, _DAY_OR_MONTH, _WORD = r"(1[5-9]|2[01])\d\d", r"[0-3]?\d", r"[^\W\d_]{3,10}\.?"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
# Text that matches is a date, whether or not a supported pattern parses it.
_DEFINITE_DATE = re.compile(
    rf"{_YEAR}[-/.年 ] ?({_DAY_OR_MONTH}|{_MONTH})[-/.月 ] ?{_DAY_OR_MONTH}日?"
    rf"|{_DAY_OR_MONTH}[-/. ] ?{_DAY_OR_MONTH}[-/. ] ?{_YEAR}"
    rf"|{_DAY_OR_MONTH}(st|nd|rd|th|\.)?[-/ ]?({_MONTH},?[-/ ]?({_YEAR}|\d\d)|{_WORD} {_YEAR})"
    rf"|{_MONTH}[-/ ]+{_DAY_OR_MONTH}(st|nd|rd|th)?,?[-/ ]{_YEAR}",
    re.IGNORECASE,
)
# Text that matches may be a date or an identifier.
_POSSIBLE_DATE = re.compile(
    rf"\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d|{_YEAR}([-/]\d\d|\d{{4}})"
    rf"|(\d\d?/|{_MONTH}[- ]){_YEAR}|{_YEAR} {_MONTH}",
    re.IGNORECASE,
)
# Dates that no pattern parses: ctime output, quarters, weeks, and a month with one short number.
_UNSUPPORTED_DATE = re.compile(
    rf"(\w{{3}} )?{_MONTH} +\d\d? \d\d:\d\d:\d\d( \S+)? {_YEAR}|{_YEAR}[- ]?(Q[1-4]|W\d\d)"
    rf"|Q[1-4][- ]{_YEAR}|{_MONTH}[- ]\d\d?|\d\d?[- ]{_MONTH}",
    re.IGNORECASE,
)
_MAX_TWO_DIGIT_YEAR_SPAN = 80 * 365 * DAY  # a longer span has wrapped around from 2068 to 1969


@dataclass(frozen=True)
class DateFormat(TextFormat):
    """A date in `pattern` or ISO format, followed by an optional time and UTC offset."""

    column_type = ColumnType.DATE

    pattern: str

    def parse(self, text: str) -> float:
        """Return the microseconds since the epoch, minus the UTC offset if `text` has one."""
        date, time_text = _split_timestamp(text)
        midnight = _parse_date(date, self.pattern)
        if midnight is None and (midnight := _parse_date(date, ISO_DATE_PATTERN)) is None:
            raise ValueError(text)
        return float(midnight + (_parse_time_of_day(time_text) if time_text else 0))

    def __str__(self) -> str:
        return f"dates in the format {self.pattern!r}"


@dataclass(frozen=True)
class TimeOfDayFormat(TextFormat):
    """A time of day, parsed as the microseconds since midnight."""

    column_type = ColumnType.DURATION

    def parse(self, text: str) -> float:
        return float(_parse_time_of_day(text))

    def __str__(self) -> str:
        return "times of day"


def infer_date_format(summary: TextColumnSummary) -> DateFormat | None:
    """Return the date format of a text column, or None if it does not hold dates.

    Raise `ValueError` if it holds dates, unless exactly one pattern parses them all.
    """
    if summary.is_high_cardinality and is_supermajority(
        [*map(_UNSUPPORTED_DATE.fullmatch, summary.sample)]
    ):
        if _is_status_column(summary):
            return None
        raise summary.make_error(
            f"dates as text in an unknown format, {summary.values[0]!r}", "dates"
        )
    sampled_dates = [_split_timestamp(text)[0] for text in summary.sample]
    is_definite = is_supermajority([*map(_DEFINITE_DATE.fullmatch, sampled_dates)])
    if not (is_definite or is_supermajority([*map(_POSSIBLE_DATE.fullmatch, sampled_dates)])):
        return None
    if not (is_definite and summary.is_high_cardinality) and _is_status_column(summary):
        return None
    dates = sorted({_split_timestamp(text)[0] for text in summary.values})
    patterns = [
        pattern
        for pattern in DATE_PATTERNS
        if all(_matches_pattern(date, pattern) for date in dates)
    ]
    if len(patterns) > 1:
        raise _make_ambiguity_error(summary, dates, *patterns[:2])
    if patterns:
        _check_century(summary, dates, best_pattern := patterns[0])
        if (invalid_text := DateFormat(best_pattern).find_parse_failure(summary.values)) is None:
            return DateFormat(best_pattern)
    else:
        sample = sample_evenly(dates)
        best_pattern = max(
            DATE_PATTERNS,
            key=lambda pattern: sum(_matches_pattern(date, pattern) for date in sample),
        )
        is_probable = summary.is_high_cardinality and is_supermajority(
            [_matches_pattern(date, best_pattern) for date in sample]
        )
        if not (is_definite or is_probable):
            return None
        invalid_text = next(
            text
            for text in summary.values
            if not _matches_pattern(_split_timestamp(text)[0], best_pattern)
        )
    raise summary.make_error(
        f"dates as text, but no supported format parses them all: {invalid_text!r} does not match "
        f"{best_pattern!r} with an optional time and UTC offset",
        "dates",
    )


def _is_status_column(summary: TextColumnSummary) -> bool:
    """Return whether most rows have no digit, so that the date-like values are categories."""
    return summary.count_rows(lambda text: not has_digit(text)) > summary.count_rows(has_digit)


def infer_time_of_day_format(summary: TextColumnSummary) -> TimeOfDayFormat | None:
    """Return the format of a text column that holds times of day, or else None.

    Raise `ValueError` if a high-cardinality column of times has a value that fails to parse.
    """
    if not is_supermajority(
        [_TIME_OF_DAY.fullmatch(text) or _DURATION.fullmatch(text) for text in summary.sample]
    ):
        return None
    if (invalid_text := TimeOfDayFormat().find_parse_failure(summary.values)) is None:
        return TimeOfDayFormat()
    if summary.is_high_cardinality:
        raise summary.make_error(
            f"times as text, but {invalid_text!r} is no time of day", "times or durations"
        )
    return None


def _make_ambiguity_error(
    summary: TextColumnSummary, dates: list[str], first_pattern: str, second_pattern: str
) -> ValueError:
    """Return the error for `dates` that all match both patterns."""
    differing_dates = (
        date
        for date in dates
        if _parse_date(date, first_pattern) != _parse_date(date, second_pattern)
    )
    components = "day and month" if first_pattern[-1] == second_pattern[-1] else "day and year"
    return summary.make_error(
        f"dates whose {components} are ambiguous: {next(differing_dates, dates[0])!r} and all the "
        f"other values match both {first_pattern!r} and {second_pattern!r}",
        "dates with an explicit format",
    )


def _check_century(summary: TextColumnSummary, dates: list[str], pattern: str) -> None:
    """Raise `ValueError` if two-digit years span more than `_MAX_TWO_DIGIT_YEAR_SPAN`."""
    timestamps = [_parse_date(date, pattern) or 0 for date in dates]
    if "%y" in pattern and max(timestamps) - min(timestamps) > _MAX_TWO_DIGIT_YEAR_SPAN:
        latest = dates[timestamps.index(max(timestamps))]
        raise summary.make_error(f"dates whose century is ambiguous, such as {latest!r}", "dates")


def _split_timestamp(text: str) -> tuple[str, str | None]:
    """Split `text` into its date, without any weekday, and its time of day or None."""
    match = _TIMESTAMP.fullmatch(text)
    return (match["date"], match["time"]) if match else ("", None)


def _matches_pattern(date: str, pattern: str) -> bool:
    return _parse_date(date, pattern) is not None


@lru_cache(2**16)  # many timestamps share a date
def _parse_date(date: str, pattern: str) -> int | None:
    """Return the microseconds since the epoch, or None. `%b` also accepts a full month name."""
    if pattern == "%Y%m%d" and len(date) != 8:
        return None
    try:
        return (datetime.datetime.strptime(date, pattern) - _EPOCH) // _MICROSECOND
    except ValueError:
        return _parse_date(date, pattern.replace("%b", "%B")) if "%b" in pattern else None


@lru_cache(2**17)
def _parse_time_of_day(time_text: str) -> int:
    """Return the microseconds since midnight, minus any UTC offset, or raise `ValueError`."""
    if not (match := _TIME_OF_DAY.fullmatch(time_text)):
        raise ValueError(time_text)
    hour, after_hour = match["time"].split(":", 1)
    if match["meridiem"]:
        hour = datetime.datetime.strptime(hour + match["meridiem"], "%I%p").strftime("%H")
    is_end_of_day = hour == "24" and not after_hour.strip("0:.,")
    hour = "00" if is_end_of_day else hour
    time = datetime.time.fromisoformat(f"{hour:0>2}:{after_hour}{match['offset'] or ''}")
    return get_time_since_midnight(time) // _MICROSECOND + int(DAY) * is_end_of_day
