"""Computes an upper bound on each feature's best proxy gain, in single precision.

The bound is much cheaper than the exact search, and excludes most features from it. The selected
split is unchanged.

With weights `W_l + W_r = S`, the proxy is `S² d² / (W_l W_r)`, where `d = G_l - W_l G / S`. Each
sum is read through a 32-bit window. The weights are then rounded down, and `d` up, by more than the
truncation and rounding errors.
"""

from typing import Any, NamedTuple

import numpy as np

from ..layout import HISTOGRAM_ALIGNMENT, Array, Record
from ..tree.gain import uses_contrast
from ..tree.workspace import COUNT, FIRST_GRADIENT, HESSIAN, NO_SPLIT
from .jit.intrinsics import bit_length
from .jit.simd import broadcast, load_windows, reduce_max, to_float32, where
from .packed_histogram import read_element

f32: Any = np.float32

_MAX_ROWS, _MAX_WEIGHT = 2**31, 2.0**40
_RELATIVE_ERROR = 2.0**-20  # relative to a total: bounds the error of a few float32 operations
_MIN_WEIGHT_PRODUCT = 2.0**-60  # of the two weights; avoids 0 / 0 if a side is empty


class Window(NamedTuple):
    """The location of a field's high-order bits. The field is about `unit` times their value."""

    histogram_offset: int  # the flat index at which the field's plane starts
    byte: int
    mask: int
    unit: float


class ScreeningContext(NamedTuple):
    """The values shared by all features of a node. Sums are in the units of their windows."""

    counts: Window
    hessians: Window
    gradients: Window
    n_rows: int
    weight: float
    l2: float
    mean: float
    weight_error: float
    margin: float


def make_screening_context(
    state: Record, histogram: Array, fields: Array, last_element: int
) -> ScreeningContext:
    """Compute a node's windows, totals and error margins.

    `last_element` is the last histogram index of any feature, which holds the node's totals.
    """
    n_rows = read_element(histogram, fields[COUNT], last_element)
    hessian = read_element(histogram, fields[HESSIAN], last_element)
    gradient_bits = bit_length(n_rows) + state.gradient_bits
    hessians = _make_window(histogram, fields[HESSIAN], bit_length(hessian))
    gradients = _make_window(histogram, fields[FIRST_GRADIENT], gradient_bits)
    l2 = state.scaled_l2 / hessians.unit
    weight = hessian / hessians.unit + 2 * l2
    gradient = read_element(histogram, fields[FIRST_GRADIENT], last_element) / gradients.unit
    mean, weight_error = gradient / weight, (hessians.unit > 1) + weight * _RELATIVE_ERROR
    margin = (gradients.unit > 1) + 2 * weight_error * abs(mean) + abs(gradient) * _RELATIVE_ERROR
    counts = _make_window(histogram, fields[COUNT], 0)
    return ScreeningContext(
        counts, hessians, gradients, n_rows, weight, l2, mean, weight_error, margin
    )


def can_screen(state: Record, screen: ScreeningContext) -> bool:
    """Return whether the bound is valid and useful. It saves nothing with few thresholds."""
    is_supported = state.use_screening and uses_contrast(state)
    is_in_range = screen.n_rows < _MAX_ROWS and 4 < screen.weight < _MAX_WEIGHT
    return is_supported and is_in_range and not 0 < state.n_thresholds < 128


def _make_window(histogram: Array, field: Record, n_bits: int) -> Window:
    """Return the byte-aligned window onto the leading bits of a `field` of `n_bits` bits."""
    byte = min(max(field.shift + n_bits - 24, 0) >> 3, 4)
    mask = (field.mask << field.shift) >> 8 * byte
    return Window(
        field.plane * histogram.shape[1], byte, mask, (1 << 8 * byte) / (1 << field.shift)
    )


def tighten_bounds(
    state: Record,
    screen: ScreeningContext,
    histogram: Array,
    fields: Array,
    features: Array,
    bounds: Array,
) -> None:
    """Lower each entry of `bounds` to just above the feature's best unconstrained proxy gain.

    Categorical features, and those whose bound is NO_SPLIT, are skipped.
    """
    weight, mean = f32(screen.weight - 2 * screen.weight_error), f32(screen.mean)
    factor = (screen.weight * screen.gradients.unit) ** 2 * (1 + 2.0**-12)
    min_leaf_rows, n_rows = state.min_samples_leaf, screen.n_rows
    for index in range(len(features)):
        feature_info, max_proxy = features[index], broadcast(f32(0), HISTOGRAM_ALIGNMENT)
        if bounds[index] == NO_SPLIT or feature_info.categorical:
            continue
        histogram_offset = feature_info.histogram_offset
        for missing_right in range(
            2 if read_element(histogram, fields[COUNT], histogram_offset) else 1
        ):
            moved_rows, moved_hessian, moved_gradient = 0, 0.0, 0.0
            if missing_right:
                moved_rows = read_element(histogram, fields[COUNT], histogram_offset)
                moved_hessian = (
                    read_element(histogram, fields[HESSIAN], histogram_offset)
                    / screen.hessians.unit
                )
                moved_gradient = (
                    read_element(histogram, fields[FIRST_GRADIENT], histogram_offset)
                    / screen.gradients.unit
                )
            min_count = min(moved_rows + min_leaf_rows, n_rows)
            max_count = min(max(moved_rows + n_rows - min_leaf_rows, -1), n_rows)
            left_offset = f32(screen.l2 - moved_hessian - screen.weight_error)
            margin = f32(screen.margin + abs(moved_gradient) * _RELATIVE_ERROR)
            for element in range(
                histogram_offset,
                histogram_offset + feature_info.histogram_size,
                HISTOGRAM_ALIGNMENT,
            ):
                left_weight = (
                    to_float32(_read_window(histogram, screen.hessians, element)) + left_offset
                )
                deviation = (
                    to_float32(_read_window(histogram, screen.gradients, element))
                    - f32(moved_gradient)
                    - left_weight * mean
                )
                deviation = max(deviation, f32(0) - deviation) + margin
                proxy = (
                    deviation
                    * deviation
                    / max(left_weight * (weight - left_weight), f32(_MIN_WEIGHT_PRODUCT))
                )
                counts = _read_window(histogram, screen.counts, element)
                max_proxy = max(
                    max_proxy, where((counts - min_count) | (max_count - counts) < 0, f32(0), proxy)
                )
        bounds[index] = reduce_max(max_proxy) * factor


def _read_window(histogram: Array, window: Window, element: int) -> Any:
    """Return an int32 vector of `window` for the eight histogram entries from `element`."""
    return load_windows(histogram, window.histogram_offset + element, window.byte) & window.mask
