"""Replaces a table's values by bin indices on a device."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..backends.base import Backend, BinnedMatrix, Edges
from ..data.dataset import Dataset
from ..data.tables.table import SparseTable
from ..features.encoding import Features
from ..kernels.layout import FEATURE, HISTOGRAM_ALIGNMENT, Array, SparseBins
from ..kernels.ops.binning import bin_entries
from .edges import choose_edges, join_edges


@dataclass(frozen=True)
class Bins:
    """The binned training rows and the histogram layout, for the tree learner."""

    matrix: BinnedMatrix
    edges: Edges  # on the host
    features: Array  # FEATURE[feature], on the host


def bin_for_training(rows: Dataset, features: Features, max_bins: int) -> Bins:
    """Choose the bin edges of every feature, bin the rows, and lay out the histogram."""
    backend, n_features = rows.backend, features.encoding.n_features
    edges = join_edges(choose_edges(rows, features, np.arange(n_features), max_bins))
    binned = Binner(backend, np.arange(n_features), edges).bin_features(backend, features)
    feature_info = np.zeros(n_features, FEATURE)
    feature_info["n_bins"] = np.diff(edges.starts) + 2
    feature_info["categorical"][list(features.encoding.subset_sizes)] = 1
    # A categorical feature needs an extra element, as the missing bin is sorted with the others.
    feature_info["histogram_size"] = _round_up(
        feature_info["n_bins"] + feature_info["categorical"], HISTOGRAM_ALIGNMENT
    )
    feature_info["histogram_offset"] = (
        np.cumsum(feature_info["histogram_size"]) - feature_info["histogram_size"]
    )
    return Bins(binned, edges, feature_info)


def _round_up(value: Any, multiple: int) -> Any:
    return -(-value // multiple) * multiple


def choose_bin_dtype(edges: Edges) -> str:
    """Return the smallest unsigned dtype that holds every bin index."""
    max_bin = int(np.diff(edges.starts).max(initial=0)) + 1
    return "uint8" if max_bin < 2**8 else "uint16" if max_bin < 2**16 else "uint32"


def round_down_to_float32(edges: Array) -> Array:
    """Round `edges` down to float32, so that they partition float32 values identically."""
    with np.errstate(over="ignore", under="ignore"):
        nearest = edges.astype(np.float32)
        return np.where(nearest > edges, np.nextafter(nearest, np.float32(-np.inf)), nearest)


class Binner:
    """Bins the features at `feature_indices` by `edges`, which it keeps on one device."""

    def __init__(self, backend: Backend, feature_indices: Array, edges: Edges):
        self._feature_indices, self._dtype = feature_indices, choose_bin_dtype(edges)
        self._host_edges = edges
        self._edges = Edges(*map(backend.asarray, edges))
        self._float32_edges = self._edges._replace(
            values=backend.asarray(round_down_to_float32(edges.values))
        )

    def bin_features(self, backend: Backend, features: Features) -> BinnedMatrix:
        """Return the bin of each row and feature, in sparse format if `features` is sparse."""
        table = features.table
        if isinstance(table, SparseTable) and features.is_sparse:
            sparse = self._bin_sparse(backend, table)
            return BinnedMatrix(backend.empty((0, 0), self._dtype), sparse)
        columns = backend.empty_columns(len(self._feature_indices), features.n_rows, self._dtype)
        unbinned = self._copy_prebinned_columns(backend, features, columns) if table.edges else None
        feature_indices = (
            self._feature_indices if unbinned is None else self._feature_indices[unbinned]
        )
        for values, sources, output_indices, first_row in features.compute_blocks(
            feature_indices, backend.block_bytes
        ):
            output_indices = output_indices if unbinned is None else unbinned[output_indices]
            edges = self._float32_edges if values.dtype == np.float32 else self._edges
            values, sources, output_indices = map(
                backend.asarray, (values, sources, output_indices)
            )
            backend.bin_values(values, sources, output_indices, edges, columns, first_row)
        return BinnedMatrix(columns, None)

    def _copy_prebinned_columns(
        self, backend: Backend, features: Features, columns: Array
    ) -> Array:
        """Copy the columns that already have these bins, and return the indices of the others.

        Raise `ValueError` if a binned column's edges do not include all the required ones.
        """
        remaining, (values, starts) = [], self._host_edges
        for index, feature in enumerate(self._feature_indices.tolist()):
            table_edges = features.get_edges(feature)
            expected_edges = values[starts[index] : starts[index + 1]]
            if table_edges is not None and np.array_equal(table_edges, expected_edges):
                columns[index, ...] = backend.asarray(
                    features.table.read_bins(features.reader.get_position(feature))
                )
            elif table_edges is None or np.isin(expected_edges, table_edges).all():
                remaining.append(index)
            else:
                raise ValueError(
                    f"This BinnedTable's bins cut across the model's thresholds for "
                    f"{features.encoding.get_name(feature)!r}. Pass the original values, or rows "
                    "of the BinnedTable that the model was fitted on."
                )
        return np.array(remaining, np.int64)

    def _bin_sparse(self, backend: Backend, table: SparseTable) -> SparseBins:
        """Bin the stored entries of `table`, and find the bin of zero for each feature."""
        matrix, n_features = table.matrix, len(self._feature_indices)
        if n_features < table.n_columns:
            matrix = matrix[:, self._feature_indices]
            matrix.sort_indices()
        starts = backend.asarray(matrix.indptr.astype(np.int64))
        features = backend.asarray(matrix.indices.astype(np.int32))
        bins = self._bin_entries(backend, backend.asarray(matrix.data.astype(np.float64)), features)
        all_features = backend.asarray(np.arange(n_features, dtype=np.int32))
        zero_bins = self._bin_entries(backend, backend.zeros(n_features, "float64"), all_features)
        return backend.index_sparse(SparseBins(starts, features, bins, zero_bins))

    def _bin_entries(self, backend: Backend, values: Array, features: Array) -> Array:
        bins = backend.empty(values.shape[0], self._dtype)
        backend.run(bin_entries, values.shape[0], values, features, *self._edges, bins, cost=10)
        return bins
