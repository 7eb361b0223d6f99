"""Appends rows to a node's range of `order`. Any number of threads may do so concurrently."""

import numpy as np

from ..layout import Array
from ..tree.workspace import START, STOP, TreeState
from .bitmaps import INDEX_LANES, count_set_bits, list_set_bits
from .jit.intrinsics import allocate_stack_array, atomic_add
from .workspace import MAX_CHUNK_ROWS

CHUNK_CAPACITY = MAX_CHUNK_ROWS + INDEX_LANES  # of the list of a chunk's rows, with padding


def append_bitmap_rows(
    tree: TreeState,
    node: int,
    side: int,
    bitmap: Array,
    first_row: int,
    needs_list: bool,
    order: Array,
) -> None:
    """Append the rows in `bitmap` to the list of `node`. Bit 0 represents `first_row`.

    If `needs_list` is false, only reserve their range.
    """
    if needs_list:
        indices = allocate_stack_array(CHUNK_CAPACITY, np.uint16)
        append_rows(tree, node, side, indices[: list_set_bits(bitmap, indices)], first_row, order)
    else:
        _reserve_range(tree, node, side, count_set_bits(bitmap))


def append_rows(
    tree: TreeState, node: int, side: int, rows: Array, first_row: int, order: Array
) -> None:
    """Append `first_row + rows` to the list of `node`, the left (`side` 0) or right child."""
    target = order[tree.nodes[node].depth % 2, _reserve_range(tree, node, side, len(rows)) :]
    for index in range(len(rows)):
        target[index] = first_row + rows[index]


def _reserve_range(tree: TreeState, node: int, side: int, n_rows: int) -> int:
    """Atomically extend the range of `node` by `n_rows`, and return the first reserved index.

    A left child's range grows up from its parent's start, and a right child's down from its stop.
    """
    if side:
        return atomic_add(tree.spans[node], START, -n_rows) - n_rows
    return atomic_add(tree.spans[node], STOP, n_rows)
