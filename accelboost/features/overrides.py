"""Values that the training rows have in place of a feature's usual ones."""

from dataclasses import dataclass, replace
from typing import ClassVar, Protocol, Self

from ..kernels.layout import Array
from .operations import Operations


class Override(Protocol):
    """Computes one feature of the training rows, mostly to keep their own targets out of it."""

    is_out_of_fold: ClassVar[bool]  # the feature's usual values depend on the training targets

    def compute(self, operations: Operations, folds: Array | None) -> Array:
        """Return the values. `folds` has each row's fold, if any override `is_out_of_fold`."""

    def take(self, rows: Array) -> Self:
        """Return the override of the rows at these indices."""


@dataclass(frozen=True)
class RowValues:
    """Values that were computed in advance, one for each row."""

    is_out_of_fold: ClassVar[bool] = True
    values: Array

    def compute(self, operations: Operations, folds: Array | None) -> Array:
        return self.values

    def take(self, rows: Array) -> Self:
        return replace(self, values=self.values[rows])
