"""Scalar implementations of the array API's element-wise functions.

A function written against `xp` is compiled with this module as `xp`, which fuses its operations
into one pass over the rows.
"""

import math
from typing import Any

import numpy as np

from .primitives import multiply, multiply_add

__all__ = [
    "abs",
    "astype",
    "exp",
    "float64",
    "log",
    "log1p",
    "maximum",
    "minimum",
    "multiply",
    "sign",
    "where",
]

MAX_EXPONENT = 700.0  # exp(±MAX_EXPONENT) is well within the range of float64
_LOG2_E = 1.4426950408889634
_LN2_HIGH = 0.6931471803691238  # has few enough bits that its integer multiples are exact
_LN2_LOW = 1.9082149292705877e-10
ROUNDING_MAGIC = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_TAYLOR_COEFFICIENTS = tuple(1 / math.factorial(power) for power in range(14))


def exp(x: float) -> float:
    """Return e**x, with `x` clipped to ±MAX_EXPONENT.

    Unlike libm's `exp`, this vectorizes and is bit-identical on every device.
    """
    x = minimum(maximum(x, -MAX_EXPONENT), MAX_EXPONENT)
    shifted = multiply_add(x, _LOG2_E, ROUNDING_MAGIC)
    power_of_two = shifted - ROUNDING_MAGIC
    r = multiply_add(power_of_two, -_LN2_LOW, multiply_add(power_of_two, -_LN2_HIGH, x))
    r2 = multiply(r, r)
    r4 = multiply(r2, r2)
    # Estrin's scheme: short dependency chains that execute in parallel.
    low = multiply_add(_sum_four_terms(4, r, r2), r4, _sum_four_terms(0, r, r2))
    high = multiply_add(_sum_two_terms(12, r), r4, _sum_four_terms(8, r, r2))
    series = multiply_add(high, multiply(r4, r4), low)
    exponent = (np.float64(shifted).view(np.int64) + 1023) & 0x7FF
    return multiply(series, np.int64(exponent << 52).view(np.float64))


def _sum_four_terms(degree: int, x: float, square: float) -> float:
    """Sum four Taylor terms from `degree` on, divided by `x**degree`. `square` is `x * x`."""
    return multiply_add(_sum_two_terms(degree + 2, x), square, _sum_two_terms(degree, x))


def _sum_two_terms(degree: int, x: float) -> float:
    """Sum two Taylor terms from `degree` on, divided by `x**degree`."""
    return multiply_add(_TAYLOR_COEFFICIENTS[degree + 1], x, _TAYLOR_COEFFICIENTS[degree])


float64 = np.float64


def astype(x: float, dtype: Any) -> float:
    return dtype(x)


def log(x: float) -> float:
    return math.log(x)


def log1p(x: float) -> float:
    return math.log1p(x)


def abs(x: float) -> float:
    return math.fabs(x)


def sign(x: float) -> float:
    return (1.0 if x > 0 else 0.0) - (1.0 if x < 0 else 0.0)


def maximum(a: float, b: float) -> float:
    return b if b > a else a


def minimum(a: float, b: float) -> float:
    return b if b < a else a


def where(condition: bool, a: float, b: float) -> float:
    return a if condition else b
