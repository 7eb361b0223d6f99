"""The features of a model, as functions of its columns."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from array_api_compat import array_namespace

from ..backends.cpu.backend import to_numpy
from ..data.tables.column_reader import ColumnReader, reindex_blocks
from ..data.tables.schema import Schema
from ..data.tables.table import ArrayTable, Block, SparseTable, Table, make_column_block
from ..kernels.layout import Array, HostArray
from .formulas import Formula
from .operations import ArrayOperations, Operations, TableOperations, Value
from .overrides import Override
from .transform import Consumer, FeatureTransform, Tabulation

CHUNK_ROWS = 2**14  # for which the CPU evaluates formulas at once, within its cache


@dataclass(frozen=True)
class Encoding:
    """Feature `j` is column `j`, or a transform of it. Further features follow the columns."""

    schema: Schema
    transforms: dict[int, FeatureTransform] = field(default_factory=dict)  # by feature
    # By column of a decomposition: synthetic rows, which stand for unknown values in SHAP.
    backgrounds: dict[int, HostArray] = field(default_factory=dict)

    @cached_property
    def n_features(self) -> int:
        n_columns = self.schema.n_columns
        return n_columns + sum(feature >= n_columns for feature in self.transforms)

    @cached_property
    def columns(self) -> HostArray:
        """The input column of each feature, or the first of several."""
        appended = range(self.schema.n_columns, self.n_features)
        firsts = np.array([self.transforms[feature].columns[0] for feature in appended], np.int64)
        return np.concatenate([np.arange(self.schema.n_columns), firsts])

    @cached_property
    def subset_sizes(self) -> dict[int, int]:
        """The number of categories of each feature that is split into subsets."""
        return {
            feature: count
            for feature, transform in self.transforms.items()
            if (count := transform.count_subset_categories()) is not None
        }

    @cached_property
    def decompositions(self) -> dict[int, Formula]:
        """The formula of each feature that has one. Those are the last features."""
        return {
            feature: formula
            for feature, transform in self.transforms.items()
            if (formula := transform.decomposition) is not None
        }

    @cached_property
    def rotation_sets(self) -> dict[int, int]:
        """The set of each feature that only some rounds use. Those are the last features."""
        return {
            feature: transform.rotation_set
            for feature, transform in self.transforms.items()
            if transform.rotation_set is not None
        }

    @property
    def is_identity(self) -> bool:
        """Whether the features are the values of a numeric table, unchanged."""
        return not (self.transforms or self.schema.converted_columns or self.schema.column_types)

    def with_rotated(self, transforms: Iterable[FeatureTransform]) -> Self:
        """Return the encoding with `transforms` in place of the features of its rotation sets."""
        kept = {x: self.transforms[x] for x in self.transforms if x not in self.rotation_sets}
        first = self.n_features - len(self.rotation_sets)
        return replace(self, transforms=kept | dict(enumerate(transforms, first)))

    def get_name(self, feature: int) -> str:
        transform = self.transforms.get(feature)
        return (
            self.schema.get_column_name(feature)
            if transform is None
            else transform.get_name(self.schema)
        )

    def get_input_columns(self, feature: int) -> tuple[int, ...]:
        return self.transforms[feature].columns if feature in self.transforms else (feature,)

    def get_component(self, feature: int) -> str | None:
        return self.transforms[feature].component if feature in self.transforms else None

    def tabulate(self, feature: int) -> Tabulation | None:
        return self.transforms[feature].tabulate() if feature in self.transforms else None

    def evaluate(self, feature: int, operations: Operations) -> Value:
        transform = self.transforms.get(feature)
        return (
            operations.read_numbers(feature)
            if transform is None
            else transform.evaluate(operations)
        )

    def evaluate_column(self, feature: int, operand: HostArray) -> HostArray:
        """Compute a feature of one column from that column's numbers or category codes."""
        return self.evaluate(feature, ArrayOperations(self.schema, lambda _: operand))

    def check_support(self, consumer: Consumer, name: str, used: Collection[int] = ()) -> None:
        """Raise `ValueError` if the consumer called `name` cannot express some feature.

        `used` has the features that trees split on. An obstacle that holds regardless comes first,
        and then those of the last kinds, which are the easiest to leave out.
        """
        types = list(map(type, self.transforms.values()))
        used_transforms = [self.transforms[x] for x in self.transforms if x in used]
        used_transforms.sort(key=lambda transform: -types.index(type(transform)))
        for transforms, is_used in ((self.transforms.values(), False), (used_transforms, True)):
            for transform in transforms:
                if obstacle := transform.find_obstacle(consumer, self.schema, is_used):
                    raise ValueError(f"{name} cannot express {obstacle}.")

    def read(self, table: Table, argument: str = "X", owner: str = "the model") -> "Features":
        """Check that `table` matches the schema, and return its features."""
        positions = self.schema.match_columns(table, argument, owner)
        return Features(self, ColumnReader(self.schema, table, positions))


@dataclass(frozen=True)
class Features:
    """The features of a table. They are computed on request, and not kept."""

    encoding: Encoding
    reader: ColumnReader
    overrides: Mapping[int, Override] = field(default_factory=dict)  # by feature, in training
    folds: Array | None = None  # of each row, if any feature is computed out of fold

    @property
    def table(self) -> Table:
        return self.reader.table

    @property
    def n_rows(self) -> int:
        return self.table.n_rows

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.table, SparseTable) and not self.encoding.transforms

    @property
    def encodes_targets(self) -> bool:
        """Whether some feature was fitted to these rows' targets."""
        return any(override.is_out_of_fold for override in self.overrides.values())

    def take(self, rows: Array) -> Self:
        """Return the features of the rows at these indices."""
        return replace(
            self,
            reader=self.reader.take(rows),
            overrides={feature: x.take(rows) for feature, x in self.overrides.items()},
            folds=None if self.folds is None else self.folds[rows],
        )

    def get_edges(self, feature: int) -> Array | None:
        """Return the bin edges of a feature that the table holds already binned."""
        if not self.table.edges or feature in self.encoding.transforms:
            return None
        return self.table.edges.get(self.reader.get_position(feature))

    def compute_blocks(self, features: HostArray, block_bytes: int) -> Iterator[Block]:
        """Yield floats that cover `features`. A block's indices refer to that array."""
        if not (self.encoding.transforms or self.overrides):
            yield from self.reader.read_blocks(features, block_bytes)
            return
        is_computed = np.isin(features, [*self.encoding.transforms, *self.overrides])
        raw = np.flatnonzero(~is_computed)
        yield from reindex_blocks(self.reader.read_blocks(features[raw], block_bytes), raw)
        formulas = [x for x in self.encoding.decompositions if x not in self.overrides]
        is_formula = np.isin(features, formulas)
        for index in np.flatnonzero(is_computed & ~is_formula).tolist():
            yield make_column_block(self._compute(int(features[index])), index)
        if len(indices := np.flatnonzero(is_formula)):
            yield from reindex_blocks(self._compute_chunks(features[indices], block_bytes), indices)

    def compute_matrix(self) -> Any:
        """Return all features in one host matrix, for the learners and plots that need that."""
        table = self.table
        if isinstance(table, SparseTable) and self.is_sparse:
            return table.matrix if table.gpu is None else table.matrix.get()
        if isinstance(table, ArrayTable) and table.is_all_numeric and not self.encoding.transforms:
            return to_numpy(table.array if table.selected is None else table.array[table.selected])
        matrix = np.empty((self.n_rows, self.encoding.n_features))
        for block in self.compute_blocks(np.arange(matrix.shape[1]), matrix.nbytes):
            rows = slice(block.first_row, block.first_row + len(block.values))
            matrix[rows, block.output_indices] = to_numpy(block.values[:, block.source_indices])
        return matrix

    def iterate_chunks(
        self, columns: Iterable[int], array_bytes: int
    ) -> Iterator[tuple[int, ArrayOperations]]:
        """Yield the first row of each chunk of rows, and operations on its `columns`."""
        operands = {column: self.reader.read_operand(column) for column in columns}
        size = max(0 if self.table.gpu is None else array_bytes // 16, CHUNK_ROWS)
        for first in range(0, self.n_rows, size):
            chunk = {column: values[first : first + size] for column, values in operands.items()}
            yield first, ArrayOperations(self.encoding.schema, chunk.__getitem__)

    def _compute(self, feature: int) -> Array:
        operations = TableOperations(self.reader)
        if feature in self.overrides:
            return self.overrides[feature].compute(operations, self.folds)
        return self.encoding.evaluate(feature, operations)

    def _compute_chunks(self, features: HostArray, block_bytes: int) -> Iterator[Block]:
        """Yield features that share many operands together, a chunk of rows at a time."""
        transforms = [self.encoding.transforms[feature] for feature in features.tolist()]
        columns = {column for transform in transforms for column in transform.columns}
        indices = np.arange(len(features))
        for first, operations in self.iterate_chunks(columns, block_bytes // len(features)):
            with np.errstate(all="ignore"):
                results = [transform.evaluate(operations) for transform in transforms]
            yield Block(array_namespace(results[0]).stack(results).T, indices, indices, first)
