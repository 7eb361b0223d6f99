"""Reads the columns of a table according to a schema."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from ...kernels.layout import Array, HostArray
from .columns import Factorization
from .opening import to_device
from .schema import Schema
from .table import Block, SparseTable, Table, make_column_block


@dataclass(frozen=True)
class ColumnReader:
    """Reads each column of a table as floats, category codes or bags of terms."""

    schema: Schema
    table: Table
    positions: Array | None = None  # each column's index in `table`; None if the order matches
    masks: Mapping[int, Array] = field(default_factory=dict)  # per column, rows read as missing
    # Per column, the schema's category code for each of the table's codes.
    _code_maps: dict[int, Array] = field(default_factory=dict)

    def take(self, rows: Array) -> Self:
        """Return a reader of the rows at these indices."""
        masks = {column: mask[rows] for column, mask in self.masks.items()}
        return replace(self, table=self.table.take(rows), masks=masks)

    def get_position(self, column: int) -> int:
        """Return the index in `table` of the schema's column `column`."""
        return column if self.positions is None else int(self.positions[column])

    def read_numbers(self, column: int) -> Array:
        """Return a non-categorical column as floats."""
        return self.schema.read_numbers(self.table, self.positions, column)

    def read_codes(self, column: int, values: HostArray | None = None) -> Array:
        """Return each row's category code or, if `values` is given, `values[code]`."""
        factorization = self.table.get_column(self.get_position(column)).factorize()
        if column not in self._code_maps or isinstance(self.table, SparseTable):
            self._code_maps[column] = self.schema.encode_categories(
                column, factorization.categories
            )
        codes = self._code_maps[column]
        entries = codes if values is None else values[codes]
        result = factorization.look_up(entries)
        if column in self.masks:
            result[self.masks[column]] = entries[-1]
        return result

    def read_operand(self, column: int) -> Array:
        """Return a column's category codes or unbinned values, as input to a derived feature."""
        if column in self.schema.categories:
            return self.read_codes(column)
        if self.get_position(column) in self.table.edges:
            raise ValueError(
                f"This model computes with {self.schema.get_column_name(column)!r}, and a "
                "BinnedTable stores only its bins. Pass the original table, or fit with "
                "derived_features=False and linear_base=False."
            )
        return self.read_numbers(column)

    def read_bags(self, column: int) -> tuple[Factorization, csr_array]:
        """Return the factorization of a free-text column, and the terms of each distinct text."""
        position, vocabulary = self.get_position(column), self.schema.vocabularies[column]
        factorization = self.table.get_column(position).factorize()
        return factorization, self.table.get_bags(position, vocabulary)

    def read_blocks(self, columns: HostArray, block_bytes: int) -> Iterator[Block]:
        """Yield float blocks that cover the non-categorical `columns`.

        The offset column is read as zeros.
        """
        schema = self.schema
        if not schema.converted_columns:
            positions = columns if self.positions is None else self.positions[columns]
            yield from self.table.read_blocks(positions, block_bytes)
            return
        is_converted = np.isin(columns, schema.converted_columns)
        unconverted = np.flatnonzero(~is_converted)
        positions = (
            columns[unconverted] if self.positions is None else self.positions[columns[unconverted]]
        )
        yield from reindex_blocks(self.table.read_blocks(positions, block_bytes), unconverted)
        for index in np.flatnonzero(is_converted).tolist():
            if (column := int(columns[index])) == schema.offset_column:
                values = to_device(np.zeros(self.table.n_rows, np.float32), self.table.gpu)
            else:
                values = self.read_numbers(column)
            yield make_column_block(values, index)


def reindex_blocks(blocks: Iterator[Block], indices: HostArray) -> Iterator[Block]:
    """Map the output indices of `blocks` through `indices`.

    `blocks` cover a subset of the requested columns, which is at `indices` among them.
    """
    return (block._replace(output_indices=indices[block.output_indices]) for block in blocks)
