"""Drops the columns of a sparse table that no split could use, such as most of hashed text."""

import numpy as np

from ..data.dataset import Dataset
from ..data.tables.column_reader import ColumnReader
from ..data.tables.schema import Schema
from ..data.tables.table import SparseTable
from ..features.encoding import Encoding, Features
from ..kernels.layout import HostArray


def select_splittable_features(
    rows: Dataset, features: Features, min_samples_leaf: int
) -> tuple[HostArray, Features]:
    """Return the indices of the features that can be split, and a table of only those.

    A split puts all of a column's zeros in one child, so the other child needs `min_samples_leaf`
    stored entries. At least one feature is retained.
    """
    indices = np.arange(features.encoding.n_features)
    if not features.is_sparse:
        return indices, features
    matrix = features.compute_matrix()
    n_entries = rows.communicator.allreduce_sum(np.bincount(matrix.indices, minlength=len(indices)))
    indices = (
        np.flatnonzero(n_entries >= min_samples_leaf)
        if n_entries.max() >= min_samples_leaf
        else indices[:1]
    )
    if len(indices) == len(n_entries):
        return indices, features
    schema = Schema(len(indices), None, {}, {})
    return indices, Features(
        Encoding(schema), ColumnReader(schema, SparseTable(matrix[:, indices]))
    )
