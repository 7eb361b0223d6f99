"""Records the operations of features in a program, instead of computing them."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partialmethod

from .operations import Operations


class Tracer(Operations):
    """Operations whose values are `Symbol`s."""

    @abstractmethod
    def combine(self, operator: str, left: "Symbol | float", right: "Symbol | float") -> "Symbol":
        """Record `left operator right`, for `+`, `-`, `*` or `/`."""


@dataclass(frozen=True)
class Symbol:
    """A named value in a traced program."""

    tracer: Tracer
    name: str

    def _combine(self, operator: str, other: "Symbol | float") -> "Symbol":
        return self.tracer.combine(operator, self, other)

    def _combine_reflected(self, operator: str, other: float) -> "Symbol":
        return self.tracer.combine(operator, other, self)

    __add__, __radd__ = partialmethod(_combine, "+"), partialmethod(_combine_reflected, "+")
    __sub__, __rsub__ = partialmethod(_combine, "-"), partialmethod(_combine_reflected, "-")
    __mul__, __rmul__ = partialmethod(_combine, "*"), partialmethod(_combine_reflected, "*")
    __truediv__ = partialmethod(_combine, "/")
