"""Computes bin edges from sorted samples, and maps values to bins.

The bin of a value is 1 plus the number of edges below it.
"""

import math

import numpy as np

from ..jit.primitives import WorkRange, get_thread_range, multiply
from ..layout import MISSING_BIN, Array, int64
from .thresholds import (
    FLOAT32_SPACING,
    choose_threshold,
    get_float32_upper_bound,
    get_rounding_tolerance,
    get_threshold_above,
    get_threshold_below,
)

# In a large table, a column that is nearly all zeros gets coarser bins, of up to _RARE_BIN_ROWS
# sampled values. Searching finer bins would cost far more than summing its few entries.
_RARE_FRACTION, _RARE_BIN_ROWS = 0.02, 8
# In a heavy tail, a bin spans at most _TAIL_WIDTH of the range between the two outermost bins, or
# of its distance from that range. The tails get about 1 / _TAIL_BUDGET_DIVISOR of the bins at most.
_TAIL_WIDTH, _MAX_TAIL_WIDTH, _TAIL_BUDGET_DIVISOR = 1 / 3, 1e6, 8


def find_edges(
    work_range: WorkRange,
    values: Array,
    starts: Array,
    n_sampled: int,
    is_subsample: bool,
    edges: Array,
    n_edges: Array,
) -> None:
    """Compute the bin edges of each feature from its sorted sample.

    Bins are as small as the width of `edges` allows, and a value frequent enough to fill a bin gets
    its own. An outermost bin that spans a heavy tail is subdivided by width.

    Args:
        values: The features' samples, concatenated. Each is ascending, with NaN last.
        starts: [feature + 1], the offset of each feature's sample in `values`.
        n_sampled: The number of sampled rows.
        is_subsample: Whether the sample omits rows. If so, unused bins are allocated to values
            outside the sample's range.
        edges: Output, [feature, edge].
        n_edges: Output, [feature], the number of edges written.
    """
    for feature in get_thread_range(work_range, len(edges)):
        column, cuts = values[starts[feature] : starts[feature + 1]], edges[feature]
        column = column[: _count_up_to(column, 0, math.inf)]
        bin_size = _find_bin_size(column, cuts, len(cuts))
        n_cuts = _cut_by_count(column, bin_size, cuts, len(cuts))
        if bin_size > 1 and n_cuts >= _TAIL_BUDGET_DIVISOR:
            first, stop = int64(cuts[0]), int64(cuts[n_cuts - 1])
            low, high = np.float64(column[first]), np.float64(column[stop - 1])
            max_tail_width = max(
                np.float64(column[first - 1]) - column[0],
                np.float64(column[len(column) - 1]) - column[stop],
            )
            if max_tail_width > (high - low) * _TAIL_WIDTH:
                n_cuts = _cut_with_tails(column, cuts, first, stop)
        n_zeros = _count_up_to(column, 0, 0.0) - _count_up_to(column, 0, -5e-324)
        n_nonzero = starts[feature + 1] - starts[feature] - n_zeros
        if is_subsample and n_nonzero < _RARE_FRACTION * n_sampled:
            n_cuts = _cut_by_count(
                column, max(bin_size, min(n_cuts // 8 + 1, _RARE_BIN_ROWS)), cuts, len(cuts)
            )
        for index in range(n_cuts):
            stop = int64(cuts[index])
            cuts[index] = choose_threshold(np.float64(column[stop - 1]), np.float64(column[stop]))
        if is_subsample and len(column) and n_cuts + 2 <= len(cuts):
            n_cuts = _add_outer_edges(column, cuts, n_cuts)
        n_edges[feature] = n_cuts


def _count_up_to(column: Array, start: int, value: float) -> int:
    """Count the values `<= value` by exponential search, given that the first `start` are."""
    stride = 1
    while start + stride <= len(column) and np.float64(column[start + stride - 1]) <= value:
        start += stride
        stride *= 2
    while stride > 1:
        stride //= 2
        if start + stride <= len(column) and np.float64(column[start + stride - 1]) <= value:
            start += stride
    return start


def _find_bin_size(column: Array, edges: Array, capacity: int) -> int:
    """Return the smallest bin size that needs at most `capacity` edges. Overwrites `edges`."""
    too_small, bin_size = 0, 1
    while _cut_by_count(column, bin_size, edges, capacity) > capacity:
        too_small, bin_size = bin_size, 2 * bin_size
    while bin_size - too_small > 1:
        middle = (bin_size + too_small) // 2
        if _cut_by_count(column, middle, edges, capacity) > capacity:
            too_small = middle
        else:
            bin_size = middle
    return bin_size


def _cut_with_tails(column: Array, edges: Array, first: int, stop: int) -> int:
    """Write the bins' stop indices to `edges`, and return their count.

    `column[first:stop]` is cut by count, and the two tails by width. The width doubles until the
    tails fit their budget of edges.
    """
    low, high = np.float64(column[first]), np.float64(column[stop - 1])
    fraction, budget = _TAIL_WIDTH / 2, len(edges) // _TAIL_BUDGET_DIVISOR + 2
    n_tail_edges = budget + 1
    while n_tail_edges > budget:
        fraction *= 2
        n_tail_edges = _cut_tail(column[:first], edges[:budget], low, high, fraction)
        n_tail_edges += _cut_tail(column[stop:], edges[:budget], low, high, fraction)
    capacity, middle = len(edges) - n_tail_edges, column[first:stop]
    bin_size = _find_bin_size(middle, edges, capacity)
    n_low = _cut_tail(column[:first], edges, low, high, fraction)
    n_edges = n_low + _cut_by_count(middle, bin_size, edges[n_low:], capacity)
    for index in range(n_low, n_edges):
        edges[index] += first
    edges[n_edges] = 0  # the upper tail's start; the stop of its last bin is not an edge
    n_high = _cut_tail(column[stop:], edges[n_edges + 1 :], low, high, fraction)
    for index in range(n_edges, n_edges + n_high):
        edges[index] += stop
    return n_edges + n_high


def _cut_tail(tail: Array, edges: Array, low: float, high: float, fraction: float) -> int:
    """Write the stop indices of one tail's bins, up to `len(edges)`, and return the bin count.

    A bin spans `fraction` of the range from `low` to `high`, and widens with its distance from that
    range.
    """
    start = n_bins = 0
    while start < len(tail):
        value = np.float64(tail[start])
        width = multiply(max(high - low, value - low, (high - value) / (1 + fraction)), fraction)
        stop = _count_up_to(tail, start, value + width if math.isfinite(value) else value)
        start = (
            _find_bin_stop(tail, start, stop - start) if fraction < _MAX_TAIL_WIDTH else len(tail)
        )
        if n_bins < len(edges):
            edges[n_bins] = start
        n_bins += 1
    return n_bins


def _cut_by_count(column: Array, bin_size: int, edges: Array, capacity: int) -> int:
    """Write the stop indices of bins of about `bin_size` values to `edges`.

    Return their count, or `capacity + 1` as soon as it exceeds `capacity`.
    """
    start = n_edges = 0
    while start < len(column):
        start = _find_bin_stop(column, start, bin_size)
        if start < len(column):
            if n_edges == capacity:
                return n_edges + 1
            edges[n_edges] = start
            n_edges += 1
    return n_edges


def _find_bin_stop(column: Array, start: int, bin_size: int) -> int:
    """Return the stop index of the bin of about `bin_size` values that begins at `start`.

    Values that differ only by rounding error are treated as equal.
    """
    last = min(start + bin_size, len(column)) - 1
    value = np.float64(column[last])
    if last + 1 < len(column) and column[last + 1] - value > abs(value) * FLOAT32_SPACING:
        return last + 1
    noise = get_rounding_tolerance(value, np.float64(column[len(column) - 1]) - column[0])
    stop, lower_bound = _count_up_to(column, last + 1, value + noise), value - noise
    if column[start] < lower_bound and stop >= bin_size and column[stop - bin_size] >= lower_bound:
        while column[last - 1] >= lower_bound:
            last -= 1
        return last
    if stop < len(column) and np.float32(column[stop]) == np.float32(value):
        float32_stop = _count_up_to(column, stop, get_float32_upper_bound(value))
        return float32_stop if 4 * (float32_stop - stop) <= bin_size else stop
    return stop


def _add_outer_edges(column: Array, edges: Array, n_edges: int) -> int:
    """Add an edge just outside each finite extreme of `column`, and return the new edge count."""
    lowest, highest = np.float64(column[0]), np.float64(column[len(column) - 1])
    if math.isfinite(lowest):
        for index in range(n_edges, 0, -1):
            edges[index] = edges[index - 1]
        edges[0] = get_threshold_below(lowest)
        n_edges += 1
    if math.isfinite(highest):
        edges[n_edges] = get_threshold_above(highest)
        n_edges += 1
    return n_edges


def find_bin(edges: Array, starts: Array, feature: int, value: float) -> int:
    """Return the bin of `value`, by branchless binary search in the edges of `feature`."""
    if math.isnan(value):
        return MISSING_BIN
    first = starts[feature]
    n_below, n_edges = np.uint32(0), np.uint32(starts[feature + 1] - first)
    feature_edges = edges[first:]
    while n_edges:
        half = np.uint32(n_edges >> 1)
        is_greater = np.uint32(feature_edges[np.uint32(n_below + half)] < value)
        n_below = np.uint32(n_below + (n_edges - half) * is_greater)
        n_edges = half
    return int64(n_below) + 1


def bin_entries(
    work_range: WorkRange, values: Array, features: Array, edges: Array, starts: Array, bins: Array
) -> None:
    """Bin the stored entries of a sparse table.

    `values`, `features` and the output `bins` have one element per entry. The edges of a feature
    are `edges[starts[feature]:starts[feature + 1]]`.
    """
    for entry in get_thread_range(work_range, len(values)):
        bins[entry] = find_bin(edges, starts, features[entry], np.float64(values[entry]))
