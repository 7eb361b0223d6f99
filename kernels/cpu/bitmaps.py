"""Row sets as bitmaps: int64 words with one bit per row, padded to full vectors."""

from typing import Any

import numpy as np

from ..layout import Array, Record, SparseBins
from .bin_vectors import VECTOR_ROWS, compute_bitset_mask, compute_threshold_mask, read_bins
from .jit.intrinsics import count_trailing_zeros, popcount
from .jit.simd import broadcast, load, pack_mask, store
from .workspace import MAX_CHUNK_ROWS

WORD_BITS = 64  # rows per bitmap word
VECTOR_WORDS, CHUNK_WORDS = VECTOR_ROWS // WORD_BITS, MAX_CHUNK_ROWS // WORD_BITS
INDEX_LANES = 8  # indices per store; all are written, however few bits are set
_MAX_SPARSE_BITS = 3  # mean set bits per word up to which a bit scan beats the table lookup

# For each byte value, the indices of its set bits, followed by those of its clear bits.
_SET_BIT_INDICES = np.argsort(~np.arange(256)[:, None] >> np.arange(INDEX_LANES) & 1, kind="stable")
_SET_BIT_INDICES = _SET_BIT_INDICES.astype(np.uint16)


def pack_flags(flags: Array, bitmap: Array) -> None:
    """Set bit `i` of `bitmap` to whether the byte `flags[i]` is nonzero."""
    for word in range(0, len(bitmap), VECTOR_WORDS):
        store(bitmap, word, pack_mask(load(flags, word * WORD_BITS, VECTOR_ROWS) != 0))


def split_bitmap(
    split: Record,
    side: int,
    columns: Array,
    sparse: SparseBins | None,
    first_row: int,
    source: Array,
    target: Array,
) -> None:
    """Move the rows that `split` sends to `side` from the bitmap `source` to `target`.

    Args:
        split: The SPLIT record to apply.
        side: 0 for left, 1 for right.
        columns: [feature, row], the bins of a dense table.
        sparse: The bins of a sparse table, or None.
        first_row: The row that bit 0 of both bitmaps represents.
        source: int64[word], the node's rows. On return, those of the other side.
        target: Output int64[word], the rows of `side`.
    """
    # With a single loop for both split types, LLVM would scalarize the mask.
    for word in range(0, len(source) if split.categorical else 0, VECTOR_WORDS):
        bins = read_bins(columns, sparse, split.feature, first_row + word * WORD_BITS, True)
        _move_rows(compute_bitset_mask(bins, split.category_bitset), side, word, source, target)
    for word in range(0, 0 if split.categorical else len(source), VECTOR_WORDS):
        bins = read_bins(columns, sparse, split.feature, first_row + word * WORD_BITS, True)
        _move_rows(compute_threshold_mask(bins, split), side, word, source, target)


def _move_rows(right_mask: Any, side: int, word: int, source: Array, target: Array) -> None:
    """Move the rows of `side` from `source` to `target`, for the vector at `word`."""
    rows = load(source, word, VECTOR_WORDS)
    moved = rows & (pack_mask(right_mask) ^ (side - 1))
    store(target, word, moved)
    store(source, word, rows ^ moved)


def count_set_bits(bitmap: Array) -> int:
    n_set_bits = 0
    for word in bitmap:
        n_set_bits += popcount(word)
    return n_set_bits


def list_set_bits(bitmap: Array, indices: Array) -> int:
    """Write the indices of the set bits to the uint16 array `indices`, and return their count.

    `indices` needs INDEX_LANES elements of padding.
    """
    if count_set_bits(bitmap) <= _MAX_SPARSE_BITS * len(bitmap):
        return _list_sparse_bits(bitmap, indices)
    n_indices, first_indices = 0, broadcast(np.uint16(0), INDEX_LANES)
    for word in bitmap:
        for shift in range(0, WORD_BITS, INDEX_LANES):
            byte = (word >> shift) & 255
            store(
                indices,
                n_indices,
                load(_SET_BIT_INDICES, byte * INDEX_LANES, INDEX_LANES) + first_indices,
            )
            n_indices, first_indices = n_indices + popcount(byte), first_indices + INDEX_LANES
    return n_indices


def _list_sparse_bits(bitmap: Array, indices: Array) -> int:
    """List the set bits by counting trailing zeros, which is faster for a sparse bitmap."""
    n_indices = 0
    for index in range(len(bitmap)):
        word, offset = bitmap[index], n_indices
        n_indices += popcount(word)
        while True:  # unrolled, as a branch per row would often be mispredicted
            for step in range(_MAX_SPARSE_BITS + 1):
                indices[offset + step] = index * WORD_BITS + count_trailing_zeros(word)
                word &= word - 1
            offset += _MAX_SPARSE_BITS + 1
            if not word:
                break
    return n_indices
