"""Tree traversal with one thread per row, so that adjacent threads read adjacent bytes.

The bins are `columns[feature, row]` for a dense matrix, and `sparse` for a sparse one.
"""

import numpy as np

from ..jit.primitives import WorkRange, get_thread_range
from ..jit.stack import get_tree_slice
from ..layout import Array, SparseBins, Trees, int64
from ..ops.routing import get_row_bin, goes_right, is_above, is_in_bitset
from .jit.threads import WARP_BITS, u32
from .jit.toolkit import cuda

# A packed split is an int64, with the left child in its high half and these fields in its low half.
_MISSING_RIGHT, _CATEGORICAL, _FEATURE_SHIFT, _BIN_SHIFT = 1, 2, 8, 24
TILE_ROWS = 2**_FEATURE_SHIFT


def route_rows(
    work_range: WorkRange, splits: Array, columns: Array, sparse: SparseBins | None, leaves: Array
) -> None:
    """Write the node index of each row's leaf in the tree `splits` to `leaves[row]`."""
    splits, leaves = get_tree_slice((splits, leaves))
    for row in get_thread_range(work_range, len(leaves)):
        leaves[row] = find_leaf(splits, columns, sparse, u32(row))


def find_leaf(splits: Array, columns: Array, sparse: SparseBins | None, row: int) -> int:
    """Return the node index of the leaf that `row` reaches."""
    node = u32(0)
    while splits[node].left:
        split = splits[node]
        bin = get_row_bin(columns, sparse, u32(split.feature), row)
        node = u32(split.left + goes_right(split, bin))
    return int64(node)


def predict(
    work_range: WorkRange,
    trees: Trees,
    first: int,
    stop: int,
    columns: Array,
    sparse: SparseBins | None,
    scores: Array,
) -> None:
    """Add the leaf values of trees `first` to `stop`, in order, to `scores[output, row]`."""
    for row in get_thread_range(work_range, scores.shape[1]):
        first_score = scores[0, row]
        for tree in range(first, stop):
            root = trees.roots[tree]
            leaf = find_leaf(trees.splits[root:], columns, sparse, u32(row))
            first_score = _add_leaf_values(trees, tree, root + leaf, scores, row, first_score)
        scores[0, row] = first_score


def _add_leaf_values(
    trees: Trees, tree: int, leaf: int, scores: Array, row: int, first_score: float
) -> float:
    """Add a leaf's values to the row's scores, and return the updated `first_score`.

    The first score, usually the only one, stays in a register.
    """
    if len(scores) == 1:
        return first_score + trees.values[np.uint64(leaf), 0]
    for index in range(u32(trees.values.shape[1])):
        output, value = trees.outputs[u32(tree)] + index, trees.values[np.uint64(leaf), index]
        if output == 0:
            first_score += value
        else:
            scores[u32(output), u32(row)] += value
    return first_score


def pack_splits(work_range: WorkRange, splits: Array, packed: Array) -> None:
    """Pack each of `splits`, except its category bitset, into the int64 `packed[node]`."""
    for node in get_thread_range(work_range, len(splits)):
        split = splits[node]
        packed[node] = (
            int64(split.left) << 32
            | int64(split.bin) << _BIN_SHIFT
            | int64(split.feature) << _FEATURE_SHIFT
            | _CATEGORICAL * int64(split.categorical)
            | _MISSING_RIGHT * int64(split.missing_right)
        )


def predict_from_tiles(
    trees: Trees, packed: Array, first: int, stop: int, columns: Array, scores: Array
) -> None:
    """Compute the result of `predict` for one-byte bins, with one load per node.

    A block has TILE_ROWS threads. It copies its rows to a tile in shared memory, in which each lane
    uses its own bank.

    Args:
        trees: The trees.
        packed: int64[node], from `pack_splits`.
        first: The index of the first tree.
        stop: The index after the last tree.
        columns: uint8[feature, row].
        scores: [output, row], updated in place.
    """
    tile = cuda.shared.array(0, np.uint8)
    warp = cuda.threadIdx.x >> WARP_BITS
    tile_offset = u32((warp >> 2 << (WARP_BITS + 2)) + 4 * cuda.laneid + (warp & 3))
    for row in range(cuda.grid(1), scores.shape[1], cuda.gridsize(1)):
        for feature in range(u32(len(columns))):
            tile[u32(feature * TILE_ROWS + tile_offset)] = columns[feature, u32(row)]
        first_score = scores[0, row]
        for tree in range(u32(first), u32(stop)):
            leaf = _find_leaf_in_tile(
                trees.splits, packed, u32(trees.roots[tree]), tile, tile_offset
            )
            first_score = _add_leaf_values(trees, tree, leaf, scores, row, first_score)
        scores[0, row] = first_score


def _find_leaf_in_tile(
    splits: Array, packed: Array, root: int, tile: Array, tile_offset: int
) -> int:
    """Return the index in `splits` of the leaf that the row at `tile_offset` reaches."""
    node = root
    while packed[node] >> 32:
        left, split = u32(packed[node] >> 32), int64(u32(packed[node]))
        bin = int64(tile[u32(split & (2**_BIN_SHIFT - TILE_ROWS) | tile_offset)])
        side = int64(is_above(bin, split >> _BIN_SHIFT, split & _MISSING_RIGHT, u32))
        if split & _CATEGORICAL:
            side = is_in_bitset(bin, splits[node].category_bitset)
        node = u32(root + left + side)
    return int64(node)
