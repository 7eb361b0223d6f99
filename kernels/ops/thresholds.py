"""Chooses thresholds that route a row identically when its values are cast to float32.

That holds for every value if the threshold is the greatest float64 that rounds to some float32.
Where float32 cannot distinguish two values, such as epoch seconds, the input's precision is used.
"""

import math

import numpy as np

from ..layout import Array

FLOAT32_SPACING = 2.0**-23  # upper bound, relative to the value
_FLOAT32_ULP = 2**29  # the spacing of float32 values, in float64 ULPs
_MAX_TOLERANCE = 0.25  # keeps distinct integers distinct


def _round_to_float32(value: float) -> float:
    return np.float64(np.float32(value))


def get_rounding_limit(value: float) -> float:
    """Return the greatest float64 that rounds to a float32 of at most `value`."""
    bits = np.float64(value).view(np.int64)
    sign = -1 if bits < 0 else 1
    floor = (bits + (_FLOAT32_ULP - 1) * (bits < 0)) & -_FLOAT32_ULP
    is_odd = (floor & _FLOAT32_ULP) != 0  # ties round to even
    return np.int64(floor + sign * (_FLOAT32_ULP // 2 - is_odd)).view(np.float64) if value else 0.0


def get_rounding_tolerance(value: float, extent: float) -> float:
    """Return the tolerance for equality with `value`, in a column whose range is `extent`."""
    noise = min(abs(value) * (FLOAT32_SPACING / 4), _MAX_TOLERANCE)
    return extent * 2.0**-30 if extent * 2.0**-30 < noise else noise


def get_float32_upper_bound(value: float) -> float:
    """Return the greatest float64 that equals `value` in float32.

    Return `value` itself if that is over _MAX_TOLERANCE away, which could merge distinct integers.
    """
    limit = get_rounding_limit(_round_to_float32(value))
    return limit if value <= limit <= value + _MAX_TOLERANCE else value


def get_threshold_above(value: float) -> float:
    """Return a tight threshold that `value` does not exceed."""
    return value if _round_to_float32(value) == value else get_float32_upper_bound(value)


def get_threshold_below(value: float) -> float:
    """Return a tight threshold that `value` exceeds."""
    limit = get_rounding_limit(_step_down(_round_to_float32(value)))
    if _round_to_float32(value) != value and value - _MAX_TOLERANCE <= limit < value:
        return limit
    return _step_down(value)


def _step_down(value: float) -> float:
    """Return `value` minus about one float64 ULP, or minus 1e-300 near zero."""
    return value - max(abs(value) * 2.0**-52, 1e-300)


def choose_threshold(low: float, high: float) -> float:
    """Return a threshold near the midpoint, with `low <= threshold < high`."""
    if math.isinf(low) or math.isinf(high):
        return low if math.isinf(low) else get_threshold_above(low)
    middle = low / 2 + high / 2
    if not (
        _is_integer_or_float32(low)
        and _is_integer_or_float32(high)
        and _round_to_float32(low) <= middle < _round_to_float32(high)
    ):
        limit = get_rounding_limit(_round_to_float32(low) / 2 + _round_to_float32(high) / 2)
        if low <= limit < high:
            return limit
    return middle if low <= middle < high else low


def _is_integer_or_float32(value: float) -> bool:
    """Return whether `value` is an integer or a float32. These keep exact, readable midpoints."""
    return _round_to_float32(value) == value or (
        abs(value) < 2.0**62 and np.float64(np.int64(value)) == value
    )


def choose_thresholds(lows: Array, highs: Array, thresholds: Array) -> None:
    """Apply `choose_threshold` element-wise to `lows` and `highs`, writing to `thresholds`."""
    for index in range(len(thresholds)):
        thresholds[index] = choose_threshold(lows[index], highs[index])
