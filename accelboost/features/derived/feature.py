"""A feature that is a formula of several columns."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from ...data.tables.schema import Schema
from ...file_fields import get_choice, get_field, get_integer, require
from ...kernels.layout import HostArray
from ...limits import MAX_FEATURE_SETS
from ..formulas import Formula, Operator, Term
from ..operations import Operations, Value
from ..transform import FeatureTransform, FitContext, FittedFeature, Record

_NONE = type(None)


@dataclass(frozen=True)
class DerivedFeature(FeatureTransform):
    """A sum, product or ratio, which the rounds of one rotation set may split on."""

    section = "derived"
    formula: Formula
    set_index: int = 0

    @property
    def columns(self) -> tuple[int, ...]:
        return tuple(self.formula.columns)

    @property
    def decomposition(self) -> Formula:
        return self.formula

    @property
    def rotation_set(self) -> int:
        return self.set_index

    @property
    def variable(self) -> Hashable:
        """That of its first column, since an additive model never splits on it."""
        return self.columns[:1]

    def get_name(self, schema: Schema) -> str:
        return self.formula.get_name(schema)

    def describe_kind(self) -> tuple[str, str]:
        return "a derived feature", "fit with derived_features=False"

    def evaluate(self, operations: Operations) -> Value:
        return self.formula.evaluate(operations)

    @classmethod
    def fit(cls, context: FitContext) -> Iterator[FittedFeature]:
        """Yield nothing: trial fits select these among the `proposals`, and add them afterwards."""
        yield from ()

    def write(self, feature: int, arrays: dict[str, HostArray]) -> Record:
        return {
            "operator": self.formula.operator.value,
            "terms": list(map(_write_term, self.formula.terms)),
            "set": int(self.set_index),
        }

    @classmethod
    def read(cls, record: Record, schema: Schema, arrays: Mapping[str, HostArray]) -> Self:
        operator = get_choice(record, "operator", {member.value: member for member in Operator})
        terms = tuple(_read_term(term, schema) for term in get_field(record, "terms", list))
        require(
            len({term.column for term in terms}) == len(terms) >= 2
            and (operator is Operator.SUM or len(terms) == 2),
            "a derived feature has the wrong number of columns",
        )
        return cls(Formula(operator, terms), get_integer(record, "set", 0, MAX_FEATURE_SETS - 1))


def _write_term(term: Term) -> dict[str, Any]:
    if term.effects:
        return {"column": int(term.column), "effects": list(map(float, term.effects))}
    fill = None if math.isnan(term.fill) else float(term.fill)
    bounds = [float(term.low), float(term.high)] if math.isfinite(term.low) else None
    return {"column": int(term.column), "weight": float(term.weight), "fill": fill, "clip": bounds}


def _read_term(record: Any, schema: Schema) -> Term:
    column = get_integer(record, "column", 0, schema.n_columns - 1)
    require(column != schema.offset_column, "a derived feature refers to the offset column")
    if column in schema.categories:
        effects = get_field(record, "effects", list)
        require(
            len(effects) == len(schema.categories[column]) + 1 and all(map(_is_finite, effects)),
            "a derived feature lacks a number for some category",
        )
        return Term(column, effects=tuple(effects))
    weight, fill = get_field(record, "weight", float), get_field(record, "fill", float, _NONE)
    require(
        column not in schema.column_types and _is_finite(weight) and _is_finite(fill or 0.0),
        "a derived feature has a column or a constant that is not a number",
    )
    term = Term(column, weight, math.nan if fill is None else fill)
    if (bounds := get_field(record, "clip", list, _NONE)) is None:
        return term
    require(
        len(bounds) == 2 and all(map(_is_finite, bounds)) and bounds[0] <= bounds[1],
        "a derived feature's 'clip' is not two ascending numbers",
    )
    return term._replace(low=bounds[0], high=bounds[1])


def _is_finite(value: Any) -> bool:
    return type(value) is float and math.isfinite(value)
