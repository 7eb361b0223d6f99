"""Level-wise SIMD traversal of trees for many rows. Requires dense uint8 bins.

The top levels of a tree are padded to a complete binary tree. A row's position in a level has one
bit per level above it, set if the row went right there. Byte shuffles look up the split at that
position, so the cost of a level depends on its number of features and not of nodes.
"""

from typing import Any, NamedTuple

import numpy as np

from ..jit.primitives import WorkRange, get_thread_range
from ..layout import Array, Trees, int64, make_record_dtype
from ..ops.routing import is_above
from .bin_vectors import VECTOR_ROWS, compute_bitset_mask, identity
from .fixed_depth_traversal import CompactTrees, get_next_node
from .jit.intrinsics import CACHE_LINE, allocate_stack_array, prefetch
from .jit.simd import broadcast, load, load_padded, shuffle_bytes, store, where, widen_to_uint16
from .prediction import add_leaf_values, gather_nodes
from .traversal import traverse_to_leaves

MAX_LEVELS = 10
ROW_BLOCK = 8 * VECTOR_ROWS  # rows that one tree is applied to before the next
# Padded, so that the columns of a row block map to different cache sets.
BLOCK_COLUMN_STRIDE = ROW_BLOCK + CACHE_LINE
SHUFFLE_ENTRIES = 16  # table entries that one byte shuffle can index
_LOW_LEVELS = 7  # a position is stored in two bytes; the low byte holds this many bits
PAGE_ENTRIES = 2**_LOW_LEVELS  # table entries that the low byte can index
_N_POSITIONS = 2**MAX_LEVELS
_LANES = 128  # rows whose codes and values fit in registers together

# A source operand, which nodes of one level compare with their thresholds: a feature's bins or,
# for a categorical split, 1 for the rows that go right and 0 for the others.
SOURCE_OPERAND = make_record_dtype(
    category_bitset=np.int64,
    start=np.uint32,  # offset of the feature's column in a row block
    code=np.uint8,  # even, and unique among the sources of a level
)

type Pair = tuple[Any, Any]  # `codes` and `bins`; or numeric sources and categorical ones


class LevelTables(NamedTuple):
    """Lookup tables for the top levels of each tree. A leaf there sends every row left.

    Position `i` of level `d` has entry `2**d + i` of `codes` and `bins`. Within a page, each entry
    is stored XORed with the entry SHUFFLE_ENTRIES before it.
    """

    n_levels: int
    depths: Array  # [tree]: the depth of the full tree
    sources: Array  # SOURCE_OPERAND[source]
    source_offsets: Array  # [tree, 2 * level + is categorical]: offsets in `sources`, then the end
    codes: Array  # uint8[tree, entry]: the source's code, plus 1 if missing values go right
    bins: Array  # uint8[tree, entry]: the last bin that goes left
    exit_nodes: Array  # uint32[tree, position]: the node reached after the top levels


def predict_by_level(
    work_range: WorkRange,
    trees: Trees,
    first_tree: int,
    stop_tree: int,
    levels: LevelTables,
    compact_trees: CompactTrees,
    blocks: Array,
    columns: Array,
    scores: Array,
    first_row: int,
    n_rows: int,
) -> None:
    """Add the predictions of a range of trees, in order, to `scores`.

    Args:
        work_range: This thread's share of the rows.
        trees: The splits and leaf values of the forest.
        first_tree: The first tree to add.
        stop_tree: The end of the range of trees, exclusive.
        levels: The lookup tables for the top levels.
        compact_trees: The compact splits, for the levels below those.
        blocks: Scratch buffer uint8[thread, feature, BLOCK_COLUMN_STRIDE]. A thread copies its
            rows there, so that vector loads are aligned to cache lines.
        columns: uint8[feature, row], the bins.
        scores: [output, row], updated in place.
        first_row: The first row to predict.
        n_rows: The number of rows to predict.
    """
    positions = allocate_stack_array(ROW_BLOCK, np.uint16)
    node_buffer = allocate_stack_array(ROW_BLOCK, np.uint32)
    position_values, block = allocate_stack_array(_N_POSITIONS, np.float64), blocks[work_range[2]]
    vectors = get_thread_range(work_range, -(-n_rows // _LANES))
    stop_row = first_row + min(vectors.stop * _LANES, n_rows)
    for start in range(first_row + vectors.start * _LANES, stop_row, ROW_BLOCK):
        n_block_rows = min(ROW_BLOCK, stop_row - start)
        _copy_rows(columns, start, n_block_rows, block)
        for tree in range(first_tree, stop_tree):
            root = trees.roots[tree]
            depth = levels.depths[tree]
            exit_nodes = levels.exit_nodes[tree]
            values, leaves = trees.values[root : trees.roots[tree + 1]], node_buffer[:n_block_rows]
            has_only_top_levels = depth <= levels.n_levels
            if has_only_top_levels:
                _prefetch_array(values)
                _prefetch_array(exit_nodes[: 1 << depth])
            _compute_positions(levels, tree, block, n_block_rows, positions)
            if not has_only_top_levels:
                gather_nodes(exit_nodes, positions, leaves)
                _finish_traversal(
                    trees.splits, compact_trees, root, levels.n_levels, depth, block, leaves
                )
            for output in range(values.shape[1]):
                totals = scores[trees.outputs[tree] + output, start : start + n_block_rows]
                if has_only_top_levels:
                    for position in range(1 << depth):
                        position_values[position] = values[exit_nodes[position], output]
                    add_leaf_values(position_values, positions, totals)
                else:
                    for row in range(n_block_rows):
                        totals[row] += values[leaves[row], output]


def _copy_rows(columns: Array, start: int, n_rows: int, block: Array) -> None:
    for feature in range(len(columns)):
        for row in range(0, n_rows, _LANES):
            bins = load_padded(columns, feature * columns.shape[1] + start + row, _LANES)
            store(block[feature], row, bins)


def _prefetch_array(array: Array) -> None:
    for index in range(0, array.size, CACHE_LINE // array.itemsize):
        prefetch(array, index)


def _compute_positions(
    levels: LevelTables, tree: int, block: Array, n_rows: int, positions: Array
) -> None:
    """Write to `positions` each row's position after the top levels of `tree`."""
    low_bytes = allocate_stack_array(ROW_BLOCK, np.uint8)
    high_bytes = allocate_stack_array(ROW_BLOCK, np.uint8)
    tables, source_offsets = (levels.codes[tree], levels.bins[tree]), levels.source_offsets[tree]
    for row in range(0, n_rows, _LANES):
        store(low_bytes, row, broadcast(np.uint8(0), _LANES))
        store(high_bytes, row, broadcast(np.uint8(0), _LANES))
    for level in range(min(levels.depths[tree], levels.n_levels)):
        first = source_offsets[2 * level]
        middle = source_offsets[2 * level + 1]
        stop = source_offsets[2 * level + 2]
        sources, width = (levels.sources[first:middle], levels.sources[middle:stop]), 1 << level
        bits, bit = low_bytes if level < _LOW_LEVELS else high_bytes, 1 << level % _LOW_LEVELS
        if width <= SHUFFLE_ENTRIES:  # a separate loop keeps all operands in registers
            for row in range(0, n_rows, _LANES):
                entries = _look_up_segment(tables, width, load(low_bytes, row, _LANES))
                _descend_level(sources, entries, block, row, low_bytes, bit)
        else:
            for row in range(0, n_rows, _LANES):
                entries = _look_up_level(tables, width, low_bytes, high_bytes, row)
                _descend_level(sources, entries, block, row, bits, bit)
    for row in range(0, n_rows, _LANES):
        low = widen_to_uint16(load(low_bytes, row, _LANES))
        high = widen_to_uint16(load(high_bytes, row, _LANES))
        store(positions, row, high << _LOW_LEVELS | low)


def _look_up_level(tables: Pair, width: int, low_bytes: Array, high_bytes: Array, row: int) -> Pair:
    """Return the codes and threshold bins for a vector of rows, in a level of `width` nodes."""
    codes, bins = _look_up_page(
        tables, width, min(width, PAGE_ENTRIES), load(low_bytes, row, _LANES)
    )
    for page in range(1, width >> _LOW_LEVELS):
        next_entries = _look_up_page(
            tables, width + page * PAGE_ENTRIES, PAGE_ENTRIES, load(low_bytes, row, _LANES)
        )
        is_in_page = load(high_bytes, row, _LANES) == page
        codes = where(is_in_page, next_entries[0], codes)
        bins = where(is_in_page, next_entries[1], bins)
    return codes, bins


def _look_up_page(tables: Pair, first: int, n_entries: int, positions: Any) -> Pair:
    """Return the codes and threshold bins at `positions`, in the page that starts at `first`.

    Segments after the one that holds a position yield 0. The XOR of the others is its entry.
    """
    codes, bins = _look_up_segment(tables, first, positions)
    for segment in range(first + SHUFFLE_ENTRIES, first + n_entries, SHUFFLE_ENTRIES):
        positions = positions - SHUFFLE_ENTRIES
        next_entries = _look_up_segment(tables, segment, positions)
        codes, bins = codes ^ next_entries[0], bins ^ next_entries[1]
    return codes, bins


def _look_up_segment(tables: Pair, first: int, positions: Any) -> Pair:
    """Shuffle the SHUFFLE_ENTRIES entries from `first` of both tables by `positions`."""
    codes, bins = load(tables[0], first, SHUFFLE_ENTRIES), load(tables[1], first, SHUFFLE_ENTRIES)
    return shuffle_bytes(codes, positions), shuffle_bytes(bins, positions)


def _descend_level(
    sources: Pair, entries: Pair, block: Array, row: int, bits: Array, bit: int
) -> None:
    """Set `bit` in the position bytes `bits` of the rows that go right, for one vector of rows."""
    codes, bins = entries
    right_mask = is_above(
        _select_source_values(sources, codes & 254, block, row), bins, codes & 1, identity
    )
    store(bits, row, load(bits, row, _LANES) | _mask_to_bytes(right_mask, bit))


def _select_source_values(sources: Pair, codes: Any, block: Array, row: int) -> Any:
    """Return each row's value in the source operand that its code selects."""
    values = broadcast(np.uint8(0), _LANES)
    for index in range(len(sources[0])):
        source = sources[0][index]
        values = where(codes == source.code, load(block, source.start + row, _LANES), values)
    for index in range(len(sources[1])):
        source = sources[1][index]
        right_mask = compute_bitset_mask(
            load(block, source.start + row, _LANES), source.category_bitset
        )
        values = where(codes == source.code, _mask_to_bytes(right_mask, 1), values)
    return values


def _mask_to_bytes(mask: Any, bit: int) -> Any:
    """Return a uint8 vector that is `bit` where `mask` is true, and 0 elsewhere."""
    return where(mask, broadcast(np.uint8(bit), _LANES), 0)


def _finish_traversal(
    splits: Array,
    compact_trees: CompactTrees,
    root: int,
    level: int,
    depth: int,
    block: Array,
    nodes: Array,
) -> None:
    """Advance each row's entry in `nodes`, in place, from `level` of a tree to a leaf."""
    tree_nodes, tree_splits = compact_trees.nodes[root:], splits[root:]
    for _ in range(level, min(depth, compact_trees.n_levels)):
        for row in range(len(nodes)):
            nodes[row] = get_next_node(tree_nodes, tree_splits, int64(nodes[row]), block, row)
    if depth > compact_trees.n_levels:
        for row in range(0, len(nodes), VECTOR_ROWS):
            traverse_to_leaves(tree_splits, None, block, None, row, nodes[row : row + VECTOR_ROWS])
