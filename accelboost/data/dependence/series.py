"""Finds the columns that identify the series of a panel, such as a shop and a product."""

from typing import NamedTuple

import numpy as np

from ...kernels.layout import Array, HostArray
from ..dataset import Dataset
from ..gathering import allgather_matrix
from ..tables.table import SparseTable
from .hashing import hash_values, read_columns
from .pairs import count_repeats, find_changes
from .sampling import Sample

WINDOW_ROWS, MAX_WINDOW_ROWS = 2**13, 2**19  # the latest rows, on which the columns are tested
MAX_CANDIDATES, MAX_KEY_COLUMNS = 24, 4
MIN_PERSISTENCE = 0.7  # the fraction of the series at one time that also have the previous time
MIN_UNIQUENESS = 0.75  # distinct pairs of a series and a time, as a fraction of the rows
MIN_PANEL_WIDTH = 1.8  # the mean number of series at a time
MIN_GROWTH = 1.1  # of the uniqueness, for each additional column


class SeriesKey(NamedTuple):
    """The columns whose values identify a series that continues. There may be none."""

    columns: tuple[int, ...] = ()
    is_panel: bool = False  # there are several, and each has about one row at a time
    n_series: int = 1  # among the latest rows


class _Trial(NamedTuple):
    """The statistics of one possible key. The greater of two is the better."""

    uniqueness: float
    is_categorical: bool
    persistence: float
    columns: tuple[int, ...]


def find_series_key(rows: Dataset, sample: Sample, time_column: int, times: Array) -> SeriesKey:
    """Add columns to the key greedily, while its series persist from one time to the next.

    If no key is unique, return the best single categorical column, such as a region.
    """
    columns = _list_candidates(sample, time_column)
    if not columns or isinstance(rows.table, SparseTable):
        return SeriesKey()
    indices = rows.find_indices(times >= _find_window_start(rows, times))
    if (window := rows.take(indices)).n_total > MAX_WINDOW_ROWS:
        return SeriesKey()
    values = [rows.backend.empty(len(window), "float64") for _ in columns]
    for index, row_slice, block in read_columns(window.table, sample.schema, columns):
        values[index][row_slice] = rows.backend.asarray(block)
    window_times, *values = allgather_matrix(
        window, [times[rows.backend.asarray(indices)], *values]
    )
    steps = np.unique(window_times, return_inverse=True)[1]
    hashes = {x: hash_values(y, x) for x, y in zip(columns, values, strict=True)}

    def try_key(key: tuple[int, ...]) -> _Trial:
        uniqueness, persistence = _measure_key(sum(map(hashes.__getitem__, key)), steps)
        return _Trial(uniqueness, key[-1] in sample.schema.categories, persistence, key)

    best, fallback = _Trial((steps.max() + 1) / len(steps), False, 1.0, ()), None
    min_uniqueness = max(MIN_UNIQUENESS, MIN_PANEL_WIDTH * best.uniqueness)
    while len(best.columns) < MAX_KEY_COLUMNS and MIN_GROWTH * best.uniqueness <= 1:
        trials = [
            trial
            for trial in (try_key((*best.columns, column)) for column in columns)
            if trial.persistence >= MIN_PERSISTENCE
            and trial.uniqueness >= MIN_GROWTH * best.uniqueness
        ]
        if not best.columns:
            fallback = max((trial for trial in trials if trial.is_categorical), default=None)
        if not trials:
            break
        best, columns = max(trials), [trial.columns[-1] for trial in trials]
    is_panel = best.uniqueness >= min_uniqueness
    if not (key := best.columns if is_panel else fallback.columns if fallback else ()):
        return SeriesKey()
    return SeriesKey(key, is_panel, len(steps) - count_repeats(sum(hashes[x] for x in key)))


def _list_candidates(sample: Sample, time_column: int) -> list[int]:
    """Return the categorical columns, and then the columns of integers."""
    schema = sample.schema
    categorical = [x for x in sample.columns if schema.categories.get(x)]
    integers = [
        column
        for column, values in zip(sample.columns, sample.values, strict=True)
        if column not in schema.column_types and np.array_equal(values, np.floor(values))
    ]
    return [x for x in categorical + integers if x != time_column][:MAX_CANDIDATES]


def _find_window_start(rows: Dataset, times: Array) -> float:
    """Return the first time of the latest `WINDOW_ROWS` rows, or of the last two times."""
    if rows.n_total <= WINDOW_ROWS:
        return 0.0
    level, xp = 1 - WINDOW_ROWS / rows.n_total, rows.backend.xp
    start = float(rows.with_weights(None).compute_quantiles(times, level, None, 1)[0])
    return max(min(start, rows.max(xp.where(times < 1, times, 0.0))), 0.0)


def _measure_key(keys: HostArray, steps: HostArray) -> tuple[float, float]:
    """Return the uniqueness and the persistence of the hashes `keys`, at consecutive `steps`."""
    pairs = np.sort(keys >> 32 << 32 | steps)
    pairs = pairs[np.append(True, find_changes(pairs)[1:])]
    n_later = int(np.count_nonzero(pairs & (2**32 - 1)))
    return len(pairs) / len(steps), int(np.sum(np.diff(pairs) == 1)) / max(n_later, 1)
