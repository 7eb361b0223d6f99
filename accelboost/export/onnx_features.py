"""The ONNX subgraph that computes a model's features from its input columns."""

import math
import sys
from typing import Any

import numpy as np

from ..data.tables.schema import Schema
from ..data.tables.time_zones import TimeZone
from ..features.encoding import Encoding
from ..features.linear.terms import LinearModel
from ..features.operations import PAIR_BASE
from ..features.tracing import Symbol, Tracer
from ..kernels.layout import Array, HostArray
from .onnx_graph import Graph

_OPERATORS = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div"}


def add_features(
    graph: Graph, encoding: Encoding, linear: LinearModel | None, dtype: np.dtype[Any]
) -> tuple[str, str | None]:
    """Declare the inputs. Return `float64[row, feature]` and any linear scores `[row, output]`."""
    schema = encoding.schema
    if not schema.column_types:
        matrix = graph.cast(graph.add_input("X", dtype, schema.n_columns), np.float64)
        if not encoding.transforms and linear is None:
            return matrix, None
        columns = [
            graph.apply("Gather", matrix, index, axis=1) for index in range(schema.n_columns)
        ]
    else:
        columns = [_add_column(graph, schema, index, dtype) for index in range(schema.n_columns)]
    tracer = OnnxTracer(schema, graph, columns)
    features = [encoding.evaluate(feature, tracer) for feature in range(encoding.n_features)]
    return _stack(graph, features), None if linear is None else _stack(
        graph, linear.evaluate(tracer)
    )


def _stack(graph: Graph, columns: list[Symbol]) -> str:
    return graph.apply("Concat", *(graph.apply("Unsqueeze", x.name, [1]) for x in columns), axis=1)


class OnnxTracer(Tracer):
    """A tracer that records feature operations as nodes of an ONNX graph.

    `columns` holds the graph name of each column's numeric values or category codes.
    """

    def __init__(self, schema: Schema, graph: Graph, columns: list[str]):
        super().__init__(schema)
        self._graph, self._columns = graph, columns

    def combine(self, operator: str, left: Symbol | float, right: Symbol | float) -> Symbol:
        operands = (
            operand if isinstance(operand, Symbol) else float(operand) for operand in (left, right)
        )
        return self._apply(_OPERATORS[operator], *operands)

    def read_numbers(self, column: int) -> Symbol:
        return Symbol(self, self._columns[column])

    read_codes = read_numbers

    def read_local_times(self, column: int) -> Symbol:
        """Add each timestamp's UTC offset, from an unrolled binary search of the transitions."""
        timestamps, zone = self.read_numbers(column), self.schema.zones.get(column)
        if not isinstance(zone, TimeZone) or zone.is_utc:
            return timestamps
        step_count = len(zone.transitions).bit_length()
        starts = np.full(2**step_count, math.nan)  # per offset; comparisons with NaN are false
        starts[1 : len(zone.offsets)] = zone.transitions
        index: Any = 0
        for step in reversed(range(step_count)):
            candidate = self._apply("Add", index, 2**step)
            is_reached = self._apply("GreaterOrEqual", timestamps, self.look_up(starts, candidate))
            index = self._apply("Where", is_reached, candidate, index)
        return self._apply("Add", timestamps, self.look_up(np.array(zone.offsets), index))

    def find_pairs(self, keys: HostArray, first: Symbol, second: Symbol) -> Symbol:
        key = self._apply("Add", self._apply("Mul", first, PAIR_BASE), second)
        return Symbol(self, self._graph.encode_labels(key.name, keys))

    def find_values(self, known: HostArray, values: Symbol) -> Symbol:
        return Symbol(self, self._graph.encode_labels(values.name, known))

    def look_up(self, table: HostArray, codes: Symbol) -> Symbol:
        values = self._apply("Gather", table, codes)
        if table.dtype == np.float64:
            return values
        return Symbol(self, self._graph.cast(values.name, np.float64))

    def floor(self, values: Symbol) -> Symbol:
        return self._apply("Floor", values)

    def divide(self, dividends: Symbol, divisors: Symbol) -> Symbol:
        quotients = self._apply("Div", dividends, divisors)
        return self._apply("Where", self._apply("Equal", divisors, 0.0), math.nan, quotients)

    def clip(self, values: Symbol, low: float, high: float) -> Symbol:
        # The Clip operator does not define its result for NaN.
        for comparison, bound in (("Less", float(low)), ("Greater", float(high))):
            values = self._apply("Where", self._apply(comparison, values, bound), bound, values)
        return values

    def fill_missing(self, values: Symbol, fill: float) -> Symbol:
        return self._apply("Where", self._apply("IsNaN", values), float(fill), values)

    def _apply(self, operator: str, *operands: Any) -> Symbol:
        names = (operand.name if isinstance(operand, Symbol) else operand for operand in operands)
        return Symbol(self, self._graph.apply(operator, *names))


def _add_column(graph: Graph, schema: Schema, index: int, dtype: np.dtype[Any]) -> str:
    """Declare the input for column `index`. Return the name of its category codes or values."""
    name = schema.get_column_name(index)
    if index in schema.categories:
        keys = _make_category_keys(name, schema.categories[index])
        return graph.encode_labels(graph.add_input(name, keys.dtype), keys)
    return graph.cast(
        graph.add_input(name, np.float64 if index in schema.column_types else dtype), np.float64
    )


def _make_category_keys(name: str, categories: list[Any]) -> Array:
    """Return `categories` in an ONNX type that represents all exactly. `name` is their column."""
    if all(isinstance(category, str) for category in categories):
        return np.array(categories, object)
    if all(map(_is_exact_float, categories)):
        return np.array(categories, np.float64)
    if all(isinstance(category, int) and -(2**63) <= category < 2**63 for category in categories):
        return np.array(categories, np.int64)
    raise ValueError(
        f"ONNX cannot express column {name!r}: no single type represents its categories, from "
        f"{categories[0]!r} to {categories[-1]!r}. Convert them all to strings before fit."
    )


def _is_exact_float(category: Any) -> bool:
    """Return whether `category` is a number that float64 represents exactly."""
    if isinstance(category, str | float):
        return isinstance(category, float)
    return bool(abs(category) <= sys.float_info.max and float(category) == category)
