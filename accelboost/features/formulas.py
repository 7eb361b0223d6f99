"""Formulas: the sum, product or ratio of terms that each depend on one column."""

import math
import operator
from collections.abc import Iterable
from enum import StrEnum
from functools import reduce
from typing import NamedTuple

import numpy as np

from ..data.tables.schema import Schema
from .operations import Operations, Value

MAX_NAME_LENGTH, MAX_COLUMN_NAME_LENGTH = 72, 24


class Operator(StrEnum):
    SUM = "+"
    PRODUCT = "*"
    RATIO = "/"  # missing where the divisor is zero


class Term(NamedTuple):
    """A clipped numeric column times a weight, or a number for each category of a column."""

    column: int
    weight: float = 1.0
    fill: float = math.nan  # replaces a missing number
    effects: tuple[float, ...] = ()  # by category code
    low: float = -math.inf
    high: float = math.inf

    def evaluate(self, operations: Operations) -> Value:
        if self.effects:
            return operations.map_categories(self.column, np.array(self.effects))
        values = operations.read_clipped(self.column, self.low, self.high, self.fill)
        return values if self.weight == 1 else values * float(self.weight)

    def get_name(self, schema: Schema) -> str:
        """Return the term as text, without its sign."""
        name = schema.get_column_name(self.column)
        if len(name) > MAX_COLUMN_NAME_LENGTH:
            half = MAX_COLUMN_NAME_LENGTH // 2
            name = f"{name[:half]}…{name[1 - half :]}"
        if self.effects:
            return f"effect({name})"
        return name if abs(self.weight) == 1 else f"{abs(self.weight):g} * {name}"


class Formula(NamedTuple):
    """Terms of distinct columns, combined from left to right. Only a sum has more than two."""

    operator: Operator
    terms: tuple[Term, ...]

    @property
    def columns(self) -> list[int]:
        return [term.column for term in self.terms]

    def evaluate(self, operations: Operations) -> Value:
        return self.combine(operations, (term.evaluate(operations) for term in self.terms))

    def combine(self, operations: Operations, values: Iterable[Value]) -> Value:
        """Apply the operator to the values of the terms."""
        if self.operator is Operator.RATIO:
            return operations.divide(*values)
        return reduce(operator.add if self.operator is Operator.SUM else operator.mul, values)

    def get_name(self, schema: Schema) -> str:
        """Return the expression, or its largest terms and a count of the rest if it is long."""
        signs = ["-" if term.weight < 0 else self.operator.value for term in self.terms]
        terms = [f"{sign} {x.get_name(schema)}" for sign, x in zip(signs, self.terms, strict=True)]
        for shown_count in range(len(terms), 0, -1):
            rest = [f"+ {len(terms) - shown_count} more"] * (shown_count < len(terms))
            name = signs[0].strip("+*/") + " ".join([*terms[:shown_count], *rest])[2:]
            if len(name) <= MAX_NAME_LENGTH:
                break
        return name
