"""Array layouts of bins, features and trees, shared by the kernels and their callers.

The layouts that are needed only during tree growth are in `tree.workspace`.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Array = Any  # of any array library, on any device
type HostArray = NDArray[Any]  # always NumPy's, so that mypy can check its uses
type Record = Any  # one element of an array whose dtype comes from `make_record_dtype`

# Widens an integer. Unlike `int`, this behaves the same in a kernel and in the interpreter.
int64: Any = np.int64

MISSING_BIN = 0  # non-missing values have the bins from 1, in ascending order
MAX_CATEGORY_BINS = 63  # a category bitset uses the bits of an int64 except the sign
CATEGORICAL_HISTOGRAM_SIZE = MAX_CATEGORY_BINS + 1
HISTOGRAM_ALIGNMENT = 8  # a feature's histogram is padded to whole SIMD vectors
EDGE_PADDING = 16  # infinities after the last bin edge, so that a full SIMD load stays in bounds

NEWTON, GINI, ENTROPY, ERROR = range(4)  # split criteria


@cache
def make_record_dtype(**fields: type) -> np.dtype[Any]:
    """Return the aligned record dtype with these fields.

    The result is cached, because Numba's dispatcher is fastest for a dtype object that it has seen.
    """
    return np.dtype((np.record, np.dtype(list(fields.items()), align=True)))


FEATURE = make_record_dtype(
    histogram_offset=np.int64,  # along a histogram's last axis
    n_bins=np.int64,  # including the missing bin
    histogram_size=np.int64,  # `n_bins` plus padding
    model_index=np.int64,  # index among the model's features; the grower may have a subset
    categorical=np.int64,
    column=np.int64,  # its input column, if `max_path_columns` is set
    monotone_type=np.int64,  # its monotone constraint: -1, 0 or 1
)

# The fields of a node that tree traversal needs.
SPLIT = make_record_dtype(
    category_bitset=np.int64,  # a bit for each bin that goes right, if `categorical`
    feature=np.int32,
    left=np.int32,  # relative to the tree's root; the right child is `left + 1`; 0 in a leaf
    bin=np.uint32,  # the last bin that goes left
    gap=np.uint16,  # the number of other values of `bin` with the same training partition
    missing_right=np.bool_,
    categorical=np.bool_,
)

HEAP_ENTRY = make_record_dtype(priority=np.float64, payload=np.int64)


class SparseBins(NamedTuple):
    """The bins of a sparse matrix in CSR format. An absent entry is in its feature's zero bin."""

    starts: Array  # int64[row + 1]
    features: Array  # int32[entry], ascending within a row
    bins: Array  # [entry]
    zero_bins: Array  # [feature]
    by_feature: tuple[Array, ...] = ()  # on the CPU, the transpose: starts, rows and bins


class Trees(NamedTuple):
    """Trees in flat arrays, for prediction from binned features."""

    splits: Array  # SPLIT[node]
    values: Array  # float64[node, width]
    roots: Array  # int64[tree + 1]
    outputs: Array  # int64[tree]: the index of the first of the `width` scores that it adds to
