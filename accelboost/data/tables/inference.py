"""Infers the schema of a training table from the values on all workers."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

from ...backends.communicator import Communicator
from .categories import (
    MIN_CATEGORY_ROWS,
    find_rounded_id,
    infer_text_format,
    merge_counts,
    normalize_order,
    select_frequent_categories,
)
from .columns import ColumnType, find_common_order
from .schema import REVISION, Schema, join_error_messages, normalize_name
from .table import SparseTable, Table
from .text_formats import TextFormat
from .time_zones import NAIVE, ZonePolicy, choose_zone_policy

type ValueCounts = dict[int, Counter[Any]]  # the row count of each value, by categorical column


class _ColumnSpec(NamedTuple):
    """The inferred type of one column, with its text format or its categories."""

    column_type: ColumnType
    text_format: TextFormat | None = None
    counts: Counter[Any] | None = None  # the value counts of a categorical column
    order: list[Any] | None = None  # the categories of an ordered categorical column


def infer_schema(
    table: Table,
    categorical: Any,
    communicator: Communicator,
    min_rows: int = MIN_CATEGORY_ROWS,
    text: Any = None,
) -> tuple[Schema, ValueCounts]:
    """Return a schema with no vocabularies, and the value counts of its categorical columns.

    `categorical` and `text` select, by name, index or mask, columns that are categorical regardless
    of their values. An unordered category with fewer than `min_rows` rows is dropped.
    """
    names = None if table.names is None else list(map(normalize_name, table.names))
    schema = Schema(table.n_columns, names, {}, {}, revision=REVISION)
    declared = schema.resolve_columns(categorical, "categorical_features")
    if declared and isinstance(table, SparseTable):
        raise ValueError("categorical_features requires a dense array or a frame, but X is sparse.")
    specs = _infer_column_specs(
        table, declared | schema.resolve_columns(text, "text_features"), communicator, min_rows
    )
    counts = {index: spec.counts for index, spec in specs.items() if spec.counts is not None}
    schema = replace(
        schema,
        column_types={
            index: spec.column_type
            for index, spec in specs.items()
            if spec.column_type is not ColumnType.NUMBER
        },
        categories={
            index: specs[index].order or select_frequent_categories(counts[index], min_rows)
            for index in counts
        },
        text_formats={index: spec.text_format for index, spec in specs.items() if spec.text_format},
        ordered=frozenset(index for index, spec in specs.items() if spec.order is not None),
    )
    zones = {
        index: _infer_zone_policy(table, index, schema.get_text_format(index), communicator)
        for index in schema.date_columns
    }
    return replace(schema, zones={index: zone for index, zone in zones.items() if zone}), counts


def _infer_column_specs(
    table: Table, declared: Collection[int], communicator: Communicator, min_rows: int
) -> dict[int, _ColumnSpec]:
    """Return the spec of each column that may be non-numeric. One error lists all failures."""
    indices = sorted(declared) if table.is_all_numeric else range(table.n_columns)
    local_types: dict[int, ColumnType | Exception] = {}
    for index in indices:
        try:
            local_types[index] = table.get_column(index).column_type
        except (TypeError, ValueError) as error:
            local_types[index] = error
    worker_types, specs, errors = communicator.allgather(local_types), {}, list[Exception]()
    for index in indices:
        results: list[Any] = [types_by_index[index] for types_by_index in worker_types]
        if failures := [result for result in results if isinstance(result, Exception)]:
            errors.append(failures[0])
        elif (
            index not in declared
            and (column_type := ColumnType.find_common_type(results)) is not ColumnType.CATEGORY
        ):
            specs[index] = _ColumnSpec(column_type, table.get_column(index).text_format)
        else:
            try:
                specs[index] = _infer_column_spec(
                    table, index, index in declared, communicator, min_rows
                )
            except ValueError as error:
                errors.append(error)
    if errors:
        raise type(errors[0])(join_error_messages(list(map(str, errors))))
    return specs


def _infer_column_spec(
    table: Table, index: int, is_declared: bool, communicator: Communicator, min_rows: int
) -> _ColumnSpec:
    """Return the spec of a column that is declared categorical, or holds categories or text."""
    column = table.get_column(index)
    worker_results = communicator.allgather(
        (column.factorize().count_categories(), column.is_text, column.get_category_order())
    )
    counts = merge_counts(worker_counts for worker_counts, _, _ in worker_results)
    orders = [order for worker_counts, _, order in worker_results if worker_counts]
    if (order := find_common_order(orders)) is not None:
        return _ColumnSpec(ColumnType.CATEGORY, None, counts, normalize_order(order))
    if not is_declared and any(is_text for _, is_text, _ in worker_results):
        if text_format := infer_text_format(counts, table.describe_column(index), min_rows):
            return _ColumnSpec(text_format.column_type, text_format)
    elif rounded_id := find_rounded_id(counts):
        raise ValueError(
            f"{table.describe_column(index)} holds categories that were rounded to floats, such as "
            f"{rounded_id!r}. Read the ids as text, or as nullable integers such as pandas' Int64."
        )
    return _ColumnSpec(ColumnType.CATEGORY, None, counts)


def _infer_zone_policy(
    table: Table, index: int, text_format: TextFormat | None, communicator: Communicator
) -> ZonePolicy:
    """Return the time zone policy of a date column, from the zones and offsets on all workers."""
    column = table.get_column(index)
    zone, offsets = column.get_time_zone(), set[float]()
    if (
        zone is None and column.column_type is not ColumnType.NUMBER and table.n_rows
    ):  # NUMBER if all missing
        is_naive = column.parse_utc_offsets() is None and column.column_type is ColumnType.DATE
        offsets = {NAIVE} if is_naive else table.find_utc_offsets(index, text_format)
    zones, worker_offsets = zip(*communicator.allgather((zone, offsets)), strict=True)
    return choose_zone_policy(set(zones) - {None}, set().union(*worker_offsets))
