"""Loads one feature's bins for many rows as a SIMD vector, and evaluates splits on them.

Loads are always a full vector, even at the end of the table, so `columns` needs VECTOR_ROWS
elements of padding.
"""

from typing import Any

from ..layout import Array, Record, SparseBins, int64
from ..ops.routing import find_lower_bound, has_bit, is_above
from .jit.intrinsics import CACHE_LINE, allocate_stack_array, prefetch
from .jit.simd import as_signed, broadcast, get_sign_bit, load, load_padded, store, where

VECTOR_ROWS = 512  # rows per vector: one byte for each fits in the SIMD registers


def read_bins(
    columns: Array, sparse: SparseBins | None, feature: int, start: int, should_prefetch: bool
) -> Any:
    """Return a vector of the bins of `feature` for VECTOR_ROWS rows from row `start`.

    Reads `sparse` if it is not None, and `columns[feature, row]` otherwise.
    """
    if sparse is not None:
        return _read_sparse_bins(sparse, feature, start)
    offset = feature * columns.shape[1] + start
    if should_prefetch:  # a tree reads too many columns for the hardware prefetcher
        for prefetch_offset in range(
            offset + 2 * VECTOR_ROWS, offset + 3 * VECTOR_ROWS, CACHE_LINE
        ):
            prefetch(columns, prefetch_offset)
    return load_padded(columns, offset, VECTOR_ROWS)


def _read_sparse_bins(sparse: SparseBins, feature: int, start: int) -> Any:
    """Scatter the stored entries of VECTOR_ROWS rows into a vector filled with the zero bin."""
    bins = allocate_stack_array(VECTOR_ROWS, sparse.bins.dtype.type)
    (starts, rows, stored_bins) = sparse.by_feature
    store(bins, 0, broadcast(sparse.zero_bins[feature], VECTOR_ROWS))
    entry = find_lower_bound(rows, starts[feature], starts[feature + 1], start)
    stop = starts[feature + 1]
    while entry < stop and rows[entry] < start + VECTOR_ROWS:
        bins[rows[entry] - start] = stored_bins[entry]
        entry += 1
    return load(bins, 0, VECTOR_ROWS)


def compute_threshold_mask(bins: Any, split: Record) -> Any:
    """Return the mask of the lanes that the numeric `split` sends right.

    AVX2 compares only signed lanes. Subtracting the sign bit from both operands preserves their
    unsigned order.
    """
    shift = int64(split.missing_right) + get_sign_bit(bins)
    return is_above(as_signed(bins), int64(split.bin), shift, identity)


def identity(bins: Any) -> Any:
    """Return `bins`. A vector needs no unsigned cast, as arithmetic never widens its lanes."""
    return bins


def compute_bitset_mask(bins: Any, category_bitset: int) -> Any:
    """Return the mask of the lanes whose bin is set in `category_bitset`.

    Lanes are too narrow to hold the 64-bit set, so this selects the byte and then tests the bit.
    """
    byte = (bins & 0) + (category_bitset & 255)
    for bit_offset in range(8, 64, 8):
        # No update is needed if this byte and the previous one are both 0.
        if category_bitset >> (bit_offset - 8):
            byte = where(bins >= bit_offset, (category_bitset >> bit_offset) & 255, byte)
    return has_bit(byte, bins & 7) != 0
