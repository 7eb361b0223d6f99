"""Draws a sample of bounded size to the host, for dependence detection."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...backends.cpu.backend import to_numpy
from ...kernels.layout import Array
from ..dataset import Dataset
from ..gathering import allgather_matrix
from ..tables.schema import Schema
from ..tables.table import SparseTable, Table
from .hashing import SPARSE_COLUMNS, read_columns, read_raw_column

MAX_ELEMENTS, MIN_ROWS, MAX_ROWS, MAX_COLUMNS = 2**21, 2**12, 2**14, 512
N_BLOCKS = 16  # of consecutive rows, so that the sample preserves adjacency


@dataclass(frozen=True)
class Sample:
    """Sampled rows in the order of the table. Every worker has the same sample."""

    schema: Schema
    columns: list[int]
    values: Array  # float64[column, row]; a categorical value is its category code
    targets: Array  # [row]: the class index, or the first output after normalization
    is_classification: bool
    fraction: float  # of the table's rows that are sampled
    raw_values: dict[int, Array]  # codes, for the columns with values that the schema lacks

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def numeric_columns(self) -> list[int]:
        return [column for column in self.columns if column not in self.schema.categories]

    def take(self, indices: Array) -> Self:
        raw_values = {column: values[indices] for column, values in self.raw_values.items()}
        return replace(
            self,
            values=self.values[:, indices],
            targets=self.targets[indices],
            raw_values=raw_values,
        )

    def get_column(self, index: int) -> Array:
        """Return the values of the column at `index` in the schema."""
        return self.values[self.columns.index(index)]


def take_sample(rows: Dataset, schema: Schema, is_classification: bool) -> Sample:
    """Sample blocks of consecutive rows, and gather them from all workers."""
    columns = choose_columns(rows.table, schema)
    global_indices = _choose_row_indices(rows.n_total, len(columns))
    local_indices = (
        global_indices
        if rows.communicator.is_single_worker
        else np.flatnonzero(np.isin(rows.ids, global_indices))
    )
    sampled = rows.take(local_indices)
    categorical = [column for column in columns if column in schema.categories]
    is_cluster = not rows.communicator.is_single_worker
    values = np.empty((len(columns) + len(categorical), len(local_indices)))
    for index, column in enumerate(categorical, len(columns)):
        values[index] = to_numpy(read_raw_column(sampled.table, schema, column, is_cluster))
    for column_index, row_slice, column_values in read_columns(sampled.table, schema, columns):
        values[column_index, row_slice] = to_numpy(column_values)
    targets = rows.backend.to_host(sampled.targets)[0]
    if is_cluster:
        matrix = allgather_matrix(sampled, [*values, targets])
        values, targets = matrix[:-1], matrix[-1].astype(targets.dtype)
    if not is_classification:
        targets = _normalize_targets(targets)
    raw_values = {
        column: checksums
        for column, checksums in zip(categorical, values[len(columns) :], strict=True)
        if column in schema.vocabularies
        or np.isnan(values[columns.index(column)][~np.isnan(checksums)]).any()
    }
    fraction = len(global_indices) / rows.n_total
    return Sample(
        schema, columns, values[: len(columns)], targets, is_classification, fraction, raw_values
    )


def _normalize_targets(values: Array) -> Array:
    """Center `values` and scale them to [-1, 1].

    They are first winsorized, to limit the influence of outliers, unless only the outliers vary.
    """
    low, high = np.quantile(values, [0.01, 0.99])
    values = np.clip(values, low, high) if low < high else values
    values = values - values.mean()
    return values / (np.abs(values).max() or 1.0)


def choose_columns(table: Table, schema: Schema) -> list[int]:
    """Return the columns by which rows are compared: all, unless the table is very wide."""
    if isinstance(table, SparseTable):
        return list(range(min(table.n_columns, SPARSE_COLUMNS)))
    evenly_spaced = np.linspace(0, schema.n_columns - 1, min(schema.n_columns, MAX_COLUMNS))
    selected = evenly_spaced.round().astype(int).tolist()
    return sorted({*selected, *schema.high_cardinality_columns, *schema.vocabularies})


def _choose_row_indices(n_rows: int, n_columns: int) -> Array:
    """Return the ascending global indices of the rows to sample."""
    sample_size = int(np.clip(MAX_ELEMENTS // n_columns, MIN_ROWS, MAX_ROWS))
    if n_rows <= sample_size:
        return np.arange(n_rows)
    # Evenly spaced blocks could miss all the duplicates in a table concatenated with itself.
    block_length = sample_size // N_BLOCKS
    gaps = np.sort(np.random.default_rng(0).integers(n_rows - sample_size + 1, size=N_BLOCKS))
    return (np.arange(N_BLOCKS * block_length).reshape(-1, block_length) + gaps[:, None]).ravel()
