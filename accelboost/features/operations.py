"""The operations in which a feature is written, and their implementation on arrays.

A feature combines the results with `+`, `-`, `*` and `/`. Numbers are float64, and operations are
applied one at a time, so NumPy, CuPy, plain Python and an ONNX graph round them alike.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from array_api_compat import array_namespace
from scipy.sparse import csr_array

from ..data.tables.column_reader import ColumnReader
from ..data.tables.schema import Schema
from ..kernels.layout import Array, HostArray

type Value = Any  # one number for each row: an array, or a symbol in a traced program

PAIR_BASE = 2**32  # a pair's key is the first category code times this, plus the second


class UnsupportedOperationError(Exception):
    """These operations cannot compute the feature."""


class Operations(ABC):
    """Computes values from the columns of a schema. A missing number is NaN, and stays NaN."""

    def __init__(self, schema: Schema):
        self.schema = schema
        self._clipped: dict[tuple[int, float, float, float], Value] = {}

    @abstractmethod
    def read_numbers(self, column: int) -> Value:
        """Return a column that is not categorical. A date is microseconds since 1970."""

    @abstractmethod
    def read_local_times(self, column: int) -> Value:
        """Return a date column as microseconds since 1970 in its own time zone."""

    @abstractmethod
    def read_codes(self, column: int) -> Value:
        """Return the category codes of a column: from 1, and 0 for missing or unknown."""

    @abstractmethod
    def find_pairs(self, keys: HostArray, first: Value, second: Value) -> Value:
        """Return 1 plus the index of each pair of codes in the ascending `keys`, or else 0."""

    @abstractmethod
    def find_values(self, known: HostArray, values: Value) -> Value:
        """Return 1 plus the index of each number in the ascending `known`, or else 0."""

    @abstractmethod
    def look_up(self, table: HostArray, codes: Value) -> Value:
        """Return `table[codes]`."""

    @abstractmethod
    def floor(self, values: Value) -> Value:
        """Round down to an integer."""

    @abstractmethod
    def divide(self, dividends: Value, divisors: Value) -> Value:
        """Return the quotient, or NaN where the divisor is zero. `/` takes only a constant."""

    @abstractmethod
    def clip(self, values: Value, low: float, high: float) -> Value:
        """Limit the values to a range."""

    @abstractmethod
    def fill_missing(self, values: Value, fill: float) -> Value:
        """Replace NaN by `fill`."""

    def map_categories(self, column: int, table: HostArray) -> Value:
        """Return the entry of `table` for each row's category code."""
        return self.look_up(table, self.read_codes(column))

    def map_texts(self, column: int, function: Callable[[csr_array], HostArray]) -> Value:
        """Return `function` of each row's bag of terms. Only a table has those."""
        raise UnsupportedOperationError

    def read_clipped(self, column: int, low: float, high: float, fill: float) -> Value:
        """Return a column within a range, with `fill` for missing. Many features share this."""
        if (key := (column, low, high, fill)) not in self._clipped:
            values = self.read_numbers(column)
            values = self.clip(values, low, high) if math.isfinite(low) else values
            self._clipped[key] = values if math.isnan(fill) else self.fill_missing(values, fill)
        return self._clipped[key]


class ArrayOperations(Operations):
    """Operates on NumPy or CuPy arrays. `read_operand` gives a column's numbers or codes."""

    def __init__(self, schema: Schema, read_operand: Callable[[int], Array]):
        super().__init__(schema)
        self._read_operand = read_operand

    def read_numbers(self, column: int) -> Array:
        return self._read_operand(column).astype(np.float64, copy=False)

    def read_local_times(self, column: int) -> Array:
        return self.schema.localize(column, self.read_numbers(column))

    def read_codes(self, column: int) -> Array:
        codes = self._read_operand(column)
        return codes.astype(np.int64) if codes.dtype.kind == "f" else codes

    def find_pairs(self, keys: HostArray, first: Array, second: Array) -> Array:
        return find_keys(keys, make_pair_keys(first, second))

    def find_values(self, known: HostArray, values: Array) -> Array:
        return find_keys(known, values)

    def look_up(self, table: HostArray, codes: Array) -> Array:
        return array_namespace(codes).asarray(table).take(codes)

    def floor(self, values: Array) -> Array:
        return np.floor(values)

    def divide(self, dividends: Array, divisors: Array) -> Array:
        return dividends / array_namespace(divisors).where(divisors == 0, np.nan, divisors)

    def clip(self, values: Array, low: float, high: float) -> Array:
        return values.clip(low, high)

    def fill_missing(self, values: Array, fill: float) -> Array:
        xp = array_namespace(values)
        return xp.where(xp.isnan(values), fill, values)


class TableOperations(ArrayOperations):
    """Operates on the whole columns of a table, once for each distinct category where it can."""

    def __init__(self, reader: ColumnReader):
        super().__init__(reader.schema, reader.read_operand)
        self._reader = reader

    def map_categories(self, column: int, table: HostArray) -> Array:
        return self._reader.read_codes(column, table)

    def map_texts(self, column: int, function: Callable[[csr_array], HostArray]) -> Array:
        texts, bags = self._reader.read_bags(column)
        return texts.look_up(function(bags))


def make_pair_keys(first: Array, second: Array) -> Array:
    return first.astype(np.int64) * PAIR_BASE + second


def find_keys(known: HostArray, keys: Array) -> Array:
    """Return 1 plus the index of each key in the ascending `known`, or 0 if it is absent."""
    xp = array_namespace(keys)
    padded = xp.asarray(np.append(known, np.nan if known.dtype.kind == "f" else -1))
    indices = xp.searchsorted(padded[:-1], keys)
    return ((indices + 1) * (padded[indices] == keys)).astype(np.int32)
