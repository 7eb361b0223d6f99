"""A linear model of the input columns, as a sum of terms. Unlike trees, it extrapolates."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

from ...kernels.layout import HostArray
from ..calendar.components import CalendarComponent
from ..operations import Operations, Value


class KeyColumn(NamedTuple):
    """One of the columns that select a term's coefficient."""

    column: int
    values: HostArray | None = None  # ascending, with codes from 1; None for a categorical column
    component: CalendarComponent | None = None  # which is read in place of a date
    pairs: HostArray | None = None  # the keys of its codes' pairs with those of the columns before

    def read_values(self, operations: Operations) -> Value:
        """Return the numbers that `values` lists."""
        if self.component is None:
            return operations.read_numbers(self.column)
        local_times = operations.read_local_times(self.column)
        return operations.floor(self.component.extract_from(local_times, operations.floor))

    def read_codes(self, operations: Operations) -> Value:
        if self.values is None:
            return operations.read_codes(self.column)
        return operations.find_values(self.values, self.read_values(operations))


def read_key_codes(key: Sequence[KeyColumn], operations: Operations) -> Value:
    """Return the code of each row's combination of values, or 0 if it is unknown."""
    codes = key[0].read_codes(operations)
    for part in key[1:]:
        assert part.pairs is not None
        codes = operations.find_pairs(part.pairs, codes, part.read_codes(operations))
    return codes


class Regressor(NamedTuple):
    """A numeric column minus its center, clipped to a radius."""

    column: int
    center: float
    radius: float

    def evaluate(self, operations: Operations) -> Value:
        low, high = self.center - self.radius, self.center + self.radius
        return operations.clip(operations.read_numbers(self.column), low, high) - self.center


@dataclass(frozen=True)
class LinearTerm:
    """A coefficient, which a key may select, times a regressor if there is one."""

    key: tuple[KeyColumn, ...]
    regressor: Regressor | None
    coefficients: HostArray  # [output, code]; without a key there is one code
    missing: HostArray  # [output]: the term's value where the regressor is missing
    means: HostArray  # [output]: on the training rows
    gain: float  # its part of the reduction of the loss, in the unit of a split's gain

    @property
    def columns(self) -> list[int]:
        columns = [part.column for part in self.key]
        return columns if self.regressor is None else [*columns, self.regressor.column]

    def evaluate(self, operations: Operations) -> Iterator[Value]:
        """Yield the term's value for each output."""
        codes = read_key_codes(self.key, operations) if self.key else None
        numbers = self.regressor.evaluate(operations) if self.regressor else None
        for table, missing in zip(self.coefficients, self.missing.tolist(), strict=True):
            factor = table.item() if codes is None else operations.look_up(table, codes)
            yield factor if numbers is None else operations.fill_missing(numbers * factor, missing)


@dataclass(frozen=True)
class LinearModel:
    """A sum of at least one term. The model's base scores are its intercept."""

    terms: tuple[LinearTerm, ...]

    @cached_property
    def columns(self) -> list[int]:
        return sorted({column for term in self.terms for column in term.columns})

    def evaluate(self, operations: Operations) -> list[Value]:
        """Return the score of each output."""
        values = (list(term.evaluate(operations)) for term in self.terms)
        return reduce(lambda totals, addends: list(map(operator.add, totals, addends)), values)
