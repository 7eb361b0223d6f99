"""Translates monotonic and interaction constraints from columns to features."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..data.tables.schema import Schema
from ..features.encoding import Encoding
from ..kernels.layout import Array
from ..learners.parameters import InteractionConstraints

MAX_PATH_COLUMNS = {"no_interactions": 1, "pairwise": 2}


def mark_monotone_columns(schema: Schema, monotonic_cst: Any) -> Schema:
    """Return `schema` with the columns that `monotonic_cst` constrains marked as monotone.

    A constrained date or ordered categorical column must be encoded as a single feature.
    """
    return replace(schema, monotone=frozenset(parse_monotonic_cst(monotonic_cst, schema)))


def make_monotone_constraints(monotonic_cst: Any, encoding: Encoding) -> Array | None:
    """Return `monotonic_cst` as -1, 0 or 1 for each feature, or None if all are 0."""
    schema, directions = encoding.schema, np.zeros(encoding.n_features, np.int64)
    for index, direction in parse_monotonic_cst(monotonic_cst, schema).items():
        if index in encoding.columns[schema.n_columns :]:
            raise ValueError(
                f"warm_start cannot add monotonic_cst for {schema.get_column_name(index)!r}, "
                "which the model encodes as several features. Fit with warm_start=False."
            )
        directions[index] = direction
    return directions if directions.any() else None


def find_unconstrained_columns(
    schema: Schema, monotonic_cst: Any, interaction_cst: Any
) -> set[int]:
    """Return the columns in no constraint, which a derived feature can safely combine."""
    if isinstance(interaction_cst, str):
        return set()
    constrained = [
        schema.resolve_columns(columns, "interaction_cst")
        for columns in _replace_none_with_empty(interaction_cst)
    ]
    return set(range(schema.n_columns)).difference(
        parse_monotonic_cst(monotonic_cst, schema), *constrained
    )


def _replace_none_with_empty(values: Any) -> Any:
    return [] if values is None else values


def parse_monotonic_cst(monotonic_cst: Any, schema: Schema) -> dict[int, int]:
    """Validate `monotonic_cst` and return its non-zero directions by column index."""
    if monotonic_cst is None:
        return {}
    if not isinstance(monotonic_cst, Mapping):
        if len(monotonic_cst) != schema.n_columns:
            raise ValueError(
                f"monotonic_cst has {len(monotonic_cst)} items, "
                f"but X has {schema.n_columns} columns."
            )
        monotonic_cst = dict(enumerate(monotonic_cst))
    directions = {
        schema.resolve_column(column, "monotonic_cst"): direction
        for column, direction in monotonic_cst.items()
    }
    for index, direction in directions.items():
        if direction not in (-1, 0, 1):
            raise ValueError(
                f"monotonic_cst must be -1, 0 or 1, "
                f"but is {direction!r} for {schema.get_column_name(index)!r}."
            )
        if direction and index in schema.categories and index not in schema.ordered:
            raise ValueError(
                f"monotonic_cst constrains {schema.get_column_name(index)!r}, whose categories "
                "have no order. Make it an ordered categorical."
            )
    return {index: direction for index, direction in directions.items() if direction}


def make_interaction_constraints(
    interaction_cst: Any, encoding: Encoding
) -> InteractionConstraints:
    """Return `interaction_cst` for the grower. Columns in no set form an additional set."""
    if interaction_cst is None:
        return InteractionConstraints()
    if isinstance(interaction_cst, str):
        return InteractionConstraints(
            max_path_columns=MAX_PATH_COLUMNS[interaction_cst], columns=encoding.columns
        )
    n_columns = encoding.schema.n_columns
    sets = [
        encoding.schema.resolve_columns(columns, "interaction_cst") for columns in interaction_cst
    ]
    sets.append(set(range(n_columns)).difference(*sets))
    membership = np.zeros((len(sets), n_columns), bool)
    for set_mask, columns in zip(membership, sets, strict=True):
        set_mask[list(columns)] = True
    return InteractionConstraints(sets=membership[:, encoding.columns])
