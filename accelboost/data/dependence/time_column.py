"""Finds the column that orders the rows in time, whatever the order in which they are stored.

No test on the training rows can tell the time of an observation from an attribute such as the year
of building. A number therefore needs a name or values that suggest time, and further evidence.
"""

import math
import re
from typing import NamedTuple

import numpy as np

from ...kernels.layout import Array, HostArray
from ...parameters import is_auto
from ..dataset import Dataset
from ..tables.column_reader import ColumnReader
from ..tables.columns import ColumnType
from ..tables.schema import MISSING_CATEGORY, Schema
from ..tables.table import SparseTable
from .sampling import Sample
from .serial_correlation import is_sorted
from .series import SeriesKey, find_series_key

MIN_TIMES = 3  # except in a panel
MAX_MISSING_FRACTION, MAX_CANDIDATES = 0.1, 3
YEARS, UNIX_SECONDS = (1800, 2100), (3e8, 4e9)
MAX_TAIL_LENGTH = 0.25  # the fraction of the range that the earliest tenth of the rows may span
FENCE_MULTIPLIER = 5  # in interdecile ranges of the distinct times
MAX_TIME = 1e300  # so that no range overflows
MISSING_TIME = -1.0  # before all others, so that such a row is never a validation row

TIME_WORDS = {"year", "yr", "date", "datetime", "timestamp", "ts", "time", "t", "period", "wave"}
TIME_WORDS |= {"quarter", "month", "week", "day", "step"}
EVENT_WORDS = {"sale", "sold", "order", "transaction", "event", "survey", "report", "observation"}
EVENT_WORDS |= {"fiscal", "calendar", "unix", "epoch", "index", "id", "number", "num", "of"}
ATTRIBUTE_WORDS = {"birth", "birthday", "birthdate", "born", "dob", "built", "build", "building"}
ATTRIBUTE_WORDS |= {"construction", "constructed", "renovated", "founded", "manufactured"}
ATTRIBUTE_WORDS |= {"expiry", "expiration", "first", "last", "since"}


class Timeline(NamedTuple):
    """The time column of a table, and the series that are observed at each time."""

    column: int
    bounds: tuple[float, float]  # a time outside them is a placeholder, such as the year 9999
    series: SeriesKey = SeriesKey()


class TimeRequest(NamedTuple):
    """What a fit asks of the time column."""

    column: str | int | None  # the `time_column` parameter
    is_needed: bool = False  # even if the fit splits off no validation rows
    may_be_constant: bool = False  # as in a warm start on the rows of one day


def find_timeline(
    rows: Dataset, sample: Sample, request: TimeRequest
) -> tuple[Timeline | None, Array | None]:
    """Return any timeline, and its normalized times if they vary. Groups turn "auto" off."""
    if request.column is None or (is_auto(request.column) and rows.groups is not None):
        return None, None
    if is_auto(request.column):
        return _detect_timeline(rows, sample)
    return _read_timeline(rows, sample, request)


def _read_timeline(
    rows: Dataset, sample: Sample, request: TimeRequest
) -> tuple[Timeline, Array | None]:
    schema, name = sample.schema, request.column
    column = schema.resolve_column(name, "time_column")
    if column == schema.offset_column:
        raise ValueError(f"time_column {name!r} cannot also be the offset_column.")
    if column in schema.categories and column not in schema.ordered:
        raise ValueError(
            f"time_column {name!r} holds categories that have no order. Convert it to dates, "
            "to numbers or to an ordered categorical."
        )
    timeline, times = _describe_timeline(rows, sample, column)
    if times is None and not request.may_be_constant:
        raise ValueError(f"time_column {name!r} is constant or missing, so it orders no rows.")
    return timeline, times


def _detect_timeline(rows: Dataset, sample: Sample) -> tuple[Timeline | None, Array | None]:
    if isinstance(rows.table, SparseTable):
        return None, None
    candidates = filter(None, (_describe_candidate(sample, column) for column in sample.columns))
    for *_, is_conclusive, column in sorted(candidates, reverse=True)[:MAX_CANDIDATES]:
        timeline, times = _describe_timeline(rows, sample, column)
        if times is not None and (is_conclusive or timeline.series.is_panel):
            return timeline, times
    return None, None


def _describe_timeline(rows: Dataset, sample: Sample, column: int) -> tuple[Timeline, Array | None]:
    values = sample.get_column(column) if column in sample.columns and rows.table.is_exact else []
    distinct, bounds = np.unique(np.extract(np.isfinite(values), values)), (-MAX_TIME, MAX_TIME)
    if len(distinct) > 10:
        low, high = np.quantile(distinct, [0.1, 0.9], method="nearest").tolist()
        margin = FENCE_MULTIPLIER * (high - low)
        bounds = max(low - margin, -MAX_TIME), min(high + margin, MAX_TIME)
    timeline = Timeline(column, bounds)
    if (times := _normalize_times(rows, sample.schema, timeline)) is None:
        return timeline, None
    return timeline._replace(series=find_series_key(rows, sample, column, times)), times


class _Candidate(NamedTuple):
    """A possible time column. Candidates compare by the strength of their evidence."""

    is_date: bool
    is_absolute: bool  # its values are dates, years or Unix times, and so not cyclical
    is_sorted: bool
    precedence: float  # a date's median, or a number's count of distinct values
    is_conclusive: bool  # if not, it is accepted only as the time of a panel
    column: int


def _describe_candidate(sample: Sample, column: int) -> _Candidate | None:
    schema, values = sample.schema, sample.get_column(column)
    column_type = schema.column_types.get(column, ColumnType.NUMBER)
    words = set(
        re.findall(
            r"[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", schema.get_column_name(column)).lower()
        )
    )
    if column_type not in (ColumnType.DATE, ColumnType.NUMBER) or words & ATTRIBUTE_WORDS:
        return None
    present = values[np.isfinite(values)]
    if len(present) <= (1 - MAX_MISSING_FRACTION) * len(values):
        return None
    low, high = present.min(), present.max()
    is_date, is_year = column_type is ColumnType.DATE, YEARS[0] <= low and high <= YEARS[1]
    if not (is_date or is_year or words & TIME_WORDS):
        return None
    distinct = np.unique(present)
    has_enough_times = len(distinct) >= MIN_TIMES
    if is_date:
        return _Candidate(
            True, True, is_sorted(present), np.median(present), has_enough_times, column
        )
    is_absolute = is_year or (UNIX_SECONDS[0] <= low and high <= 1000 * UNIX_SECONDS[1])
    is_named = bool(words & TIME_WORDS) and words <= TIME_WORDS | EVENT_WORDS
    is_conclusive = (
        has_enough_times
        and is_named
        and (is_sorted(present) or (is_absolute and not _has_long_tail(present, distinct)))
    )
    return _Candidate(False, is_absolute, is_sorted(present), len(distinct), is_conclusive, column)


def _has_long_tail(values: HostArray, distinct: HostArray) -> bool:
    """Return whether the early values are sparse, as the model years of used cars are."""
    first_decile = np.quantile(values, 0.1, method="lower")
    return bool(first_decile - distinct[0] > MAX_TAIL_LENGTH * (distinct[-1] - distinct[0]))


def read_times(rows: Dataset, schema: Schema, timeline: Timeline) -> Array:
    """Return the column on the rows' device as float64, with -inf where it is out of bounds."""
    column, (low, high) = timeline.column, timeline.bounds
    reader = ColumnReader(schema, rows.table, schema.locate_columns(rows.table))
    if column in schema.categories:
        codes = np.arange(len(schema.categories[column]) + 1.0)
        values = reader.read_codes(column, np.where(codes == MISSING_CATEGORY, np.nan, codes))
    else:
        values = reader.read_numbers(column).astype(np.float64, copy=False)
    xp, values = rows.backend.xp, rows.backend.asarray(values)
    return xp.where((values >= low) & (values <= high), values, -math.inf)


def _normalize_times(rows: Dataset, schema: Schema, timeline: Timeline) -> Array | None:
    """Return the times as float32 in [0, 1] or `MISSING_TIME`, or None if they are all equal."""
    xp, times = rows.backend.xp, read_times(rows, schema, timeline)
    last = rows.max(times)
    first = rows.min(xp.where(times == -math.inf, last, times))
    if first == last:
        return None
    return xp.astype(xp.maximum((times - first) / (last - first), MISSING_TIME), xp.float32)
