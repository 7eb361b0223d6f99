"""The `Table` interface, and its implementations for dense arrays and sparse matrices."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from array_api_compat import is_cupy_array
from scipy.sparse import csr_array

from ...kernels.layout import Array
from .columns import Column, ColumnType, as_floats, make_array_column
from .text_formats import ParseResult, TextFormat
from .time_zones import NAIVE
from .vocabulary import Vocabulary

_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


class Block(NamedTuple):
    """A range of rows of some of the requested columns, as floats.

    `values[:, source_indices[i]]` holds the requested column `output_indices[i]`, starting at row
    `first_row`.
    """

    values: Array
    source_indices: Array
    output_indices: Array
    first_row: int = 0


def make_column_block(values: Array, output_index: int) -> Block:
    """Return a block of the 1-D `values`, as the requested column `output_index`."""
    return Block(values[:, None], np.zeros(1, np.int64), np.array([output_index]))


class Table(ABC):
    """A read-only view of the user's data, which yields NumPy or CuPy arrays."""

    gpu: int | None = None  # the CUDA device that holds the data; None for the host
    is_all_numeric = False  # whether all columns are known to be numeric without reading them
    has_column_order = True  # whether its columns may be matched by position

    def __init__(self, n_rows: int, n_columns: int, names: list[Any] | None = None):
        self.n_rows, self.n_columns, self.names = n_rows, n_columns, names
        self.selected: Array | None = None  # row indices into the source; None for all rows
        self.edges: dict[int, Array] = {}  # the bin edges of each pre-binned column
        self._columns: dict[int, Column] = {}
        self._parsed: dict[tuple[int, TextFormat], ParseResult] = {}
        self._bags: dict[tuple[int, Vocabulary], csr_array] = {}

    @property
    def n_elements(self) -> int:
        """The number of elements, as an estimate of the work to process the table."""
        return self.n_rows * self.n_columns

    @property
    def is_exact(self) -> bool:
        """Whether its columns are dense and not binned, so that formulas can use their values."""
        return not (isinstance(self, SparseTable) or self.edges)

    def take(self, rows: Array) -> Self:
        """Return a view of `rows`, a host array of indices. No data is copied."""
        table = copy.copy(self)
        table.n_rows = len(rows)
        table.selected = rows if self.selected is None else self.selected[rows]
        return table

    def describe_column(self, index: int) -> str:
        """Return a description of column `index`, for error messages."""
        return f"column {index if self.names is None else self.names[index]!r} of X"

    def get_column(self, index: int) -> Column:
        """Return column `index`, restricted to the selected rows."""
        if index not in self._columns:
            self._columns[index] = self._read_column(index)
        full_column, rows = self._columns[index], self.selected
        if rows is None:
            return full_column
        return replace(
            full_column,
            read_numbers=lambda: full_column.read_numbers()[rows],
            factorize=lambda: replace(
                factorization := full_column.factorize(), codes=factorization.codes[rows]
            ),
            parse_utc_offsets=lambda: (
                None if (offsets := full_column.parse_utc_offsets()) is None else offsets[rows]
            ),
        )

    def read_numbers(self, index: int, text_format: TextFormat | None = None) -> Array:
        """Return, as floats, a column that a schema has matched to numbers, dates or durations.

        Text is parsed with `text_format`.
        """
        column = self.get_column(index)
        if column.column_type is not ColumnType.CATEGORY:
            return column.read_numbers()
        factorization = column.factorize()
        if text_format is None:  # a schema accepts this only if no selected row has text
            numbers = [
                None if isinstance(category, str) else category
                for category in factorization.categories
            ]
            return factorization.look_up(np.array([*numbers, None], float))
        return factorization.look_up(self._parse_categories(index, text_format).values)

    def find_utc_offsets(self, index: int, text_format: TextFormat | None) -> set[float]:
        """Return the distinct UTC offsets, possibly with `NAIVE`, of a date column with no zone."""
        is_present = ~np.isnan(self.read_numbers(index, text_format))
        if (offsets := self.get_column(index).parse_utc_offsets()) is None:
            return {NAIVE} if is_present.any() else set()
        return set(np.unique(offsets[is_present]).tolist())

    def find_parse_failure(self, index: int, text_format: TextFormat) -> Any:
        """Return the first value of column `index` that `text_format` cannot parse, or None."""
        is_parse_failure = self._parse_categories(index, text_format).is_parse_failure
        if not is_parse_failure.any():
            return None
        factorization = self.get_column(index).factorize()
        codes = factorization.codes[factorization.look_up(is_parse_failure)]
        return factorization.categories[int(codes[0])] if len(codes) else None

    def _parse_categories(self, index: int, text_format: TextFormat) -> ParseResult:
        """Parse the distinct values of column `index` with `text_format`. The result is cached."""
        if (index, text_format) not in self._parsed:
            categories = self.get_column(index).factorize().categories
            self._parsed[index, text_format] = text_format.parse_categories(categories)
        return self._parsed[index, text_format]

    def get_bags(self, index: int, vocabulary: Vocabulary) -> csr_array:
        """Return the bag of terms of each distinct text of column `index`. The result is cached."""
        if (index, vocabulary) not in self._bags:
            self._bags[index, vocabulary] = vocabulary.make_term_matrix(
                self.get_column(index).factorize().categories
            )
        return self._bags[index, vocabulary]

    @abstractmethod
    def _read_column(self, index: int) -> Column:
        """Return column `index` with all rows of the source, ignoring `selected`."""

    def read_bins(self, index: int) -> Array:
        """Return each row's bin in a pre-binned column, which is one that has `edges`."""
        raise KeyError(index)

    def read_blocks(self, columns: Array, block_bytes: int) -> Iterator[Block]:
        """Yield float blocks that cover `columns`, copying up to about `block_bytes` at a time."""
        for output_index, index in enumerate(columns.tolist()):
            yield make_column_block(self.read_numbers(index), output_index)


class ArrayTable(Table):
    """A table backed by a 2-D NumPy or CuPy array."""

    def __init__(self, array: Array):
        super().__init__(*array.shape)
        self.array = array
        self.is_all_numeric = array.dtype.kind in "biuf"
        self.gpu = array.device.id if is_cupy_array(array) else None

    def _read_column(self, index: int) -> Column:
        return make_array_column(self.array[:, index], self.describe_column(index))

    def read_blocks(self, columns: Array, block_bytes: int) -> Iterator[Block]:
        # A large host array is split even if it needs no conversion: it may be copied to a GPU.
        is_single_block = self.gpu is not None or self.array.nbytes <= block_bytes
        if not self.is_all_numeric:
            yield from super().read_blocks(columns, block_bytes)
        elif self.selected is None and is_single_block and self.array.dtype in _FLOATS:
            yield Block(self.array, columns, np.arange(len(columns)))
        elif len(columns):
            first_column, stop_column = int(columns.min()), int(columns.max()) + 1
            array = self.array[:, first_column:stop_column]
            output_indices = np.arange(len(columns))
            block_rows = max(block_bytes // (8 * (stop_column - first_column)), 1024)
            for start in range(0, self.n_rows, block_rows):
                rows = slice(start, start + block_rows)
                chunk = array[rows if self.selected is None else self.selected[rows]]
                yield Block(as_floats(chunk), columns - first_column, output_indices, start)


class SparseTable(Table):
    """A table backed by a SciPy or CuPy sparse matrix. An absent entry is zero, not missing."""

    is_all_numeric = True

    def __init__(self, matrix: Any):
        super().__init__(*matrix.shape)
        if matrix.dtype.kind == "c":
            raise ValueError("Complex data not supported, and X is complex.")
        self.matrix = matrix.tocsr()
        self.gpu = self.matrix.data.device.id if is_cupy_array(self.matrix.data) else None
        if self.gpu is None:
            # Kernels do not check these indices. `check_format` may rebind attributes, so it gets
            # a shallow copy.
            copy.copy(self.matrix).check_format()
        if not self.matrix.has_canonical_format:
            self.matrix = self.matrix.copy()
            self.matrix.sum_duplicates()

    @property
    def n_elements(self) -> int:
        """The number of stored elements, plus one per row."""
        return int(self.matrix.nnz) + self.n_rows

    def take(self, rows: Array) -> Self:
        """Return a copy of `rows`, a host array of indices."""
        return type(self)(self.matrix[rows])

    def _read_column(self, index: int) -> Column:
        return make_array_column(
            self.matrix[:, [index]].toarray()[:, 0], self.describe_column(index)
        )
