"""Compiles the features of a model into a Python function of one row.

A model may sum thousands of terms, and a method call for each would be most of a prediction's time.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from ..data.tables.schema import MISSING_CATEGORY, Schema
from ..kernels.layout import HostArray
from .encoding import Encoding
from .linear.terms import LinearModel
from .operations import PAIR_BASE
from .tracing import Symbol, Tracer

type RowEncoder = Callable[..., list[float]]


def compile_row_encoder(
    encoding: Encoding, features: list[int], linear: LinearModel | None
) -> RowEncoder:
    """Return a function from a row's numbers and codes to `features`, then any linear scores.

    Raises `UnsupportedOperationError` if a feature needs a table.
    """
    tracer = ScalarTracer(encoding.schema)
    results = [encoding.evaluate(feature, tracer) for feature in features]
    return tracer.compile(results if linear is None else results + linear.evaluate(tracer))


class ScalarTracer(Tracer):
    """Records Python statements on floats.

    The source holds only generated names. Every constant is passed by reference, so nothing that a
    model file or a table holds is ever parsed as code.
    """

    def __init__(self, schema: Schema):
        super().__init__(schema)
        self._statements: dict[str, str] = {}  # the name of each expression
        self._constants: dict[str, Any] = {}
        self._constant_names: dict[int, str] = {}  # by id

    def compile(self, results: list[Symbol]) -> RowEncoder:
        """Return a function that takes one argument for each column, and returns `results`."""
        parameters = ", ".join(f"x{column}" for column in range(self.schema.n_columns))
        body = [f"{name} = {expression}" for expression, name in self._statements.items()]
        body.append(f"return [{', '.join(result.name for result in results)}]")
        namespace = dict(self._constants)
        exec("\n    ".join([f"def encode_row({parameters}):", *body]), namespace)
        encoder: RowEncoder = namespace["encode_row"]
        return encoder

    def combine(self, operator: str, left: Symbol | float, right: Symbol | float) -> Symbol:
        return self._record(f"{{0}} {operator} {{1}}", left, right)

    def read_numbers(self, column: int) -> Symbol:
        return Symbol(self, f"x{int(column)}")

    read_codes = read_numbers

    def read_local_times(self, column: int) -> Symbol:
        localize = partial(self.schema.localize, column)
        return self._record("{0}({1})", localize, self.read_numbers(column))

    def find_pairs(self, keys: HostArray, first: Symbol, second: Symbol) -> Symbol:
        return self._record("{0}({1}, {2}, {3})", _find_pair, keys, first, second)

    def find_values(self, known: HostArray, values: Symbol) -> Symbol:
        return self._record("{0}({1}, {2})", _find_key, known, values)

    def look_up(self, table: HostArray, codes: Symbol) -> Symbol:
        return self._record("{0}({1})", table.item, codes)

    def floor(self, values: Symbol) -> Symbol:
        return self._record("{0} if {0} - {0} else {0} // 1.0", values)  # NaN and infinity stay

    def divide(self, dividends: Symbol, divisors: Symbol) -> Symbol:
        return self._record("{0} / {1} if {1} else {2}", dividends, divisors, math.nan)

    def clip(self, values: Symbol, low: float, high: float) -> Symbol:
        bounds = float(low), float(high)
        return self._record("{1} if {0} < {1} else {2} if {0} > {2} else {0}", values, *bounds)

    def fill_missing(self, values: Symbol, fill: float) -> Symbol:
        return self._record("{0} if {0} == {0} else {1}", values, float(fill))

    def _record(self, template: str, *operands: Any) -> Symbol:
        """Add a statement, unless the same expression has been recorded before."""
        expression = template.format(*map(self._get_name, operands))
        return Symbol(self, self._statements.setdefault(expression, f"v{len(self._statements)}"))

    def _get_name(self, operand: Any) -> str:
        if isinstance(operand, Symbol):
            return operand.name
        name = self._constant_names.setdefault(id(operand), f"c{len(self._constants)}")
        self._constants[name] = operand
        return name


def _find_pair(keys: HostArray, first: int, second: int) -> int:
    return _find_key(keys, first * PAIR_BASE + second)


def _find_key(keys: HostArray, key: float) -> int:
    index = int(keys.searchsorted(key))
    return index + 1 if index < len(keys) and keys.item(index) == key else MISSING_CATEGORY
