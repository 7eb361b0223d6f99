"""Fixed-depth tree traversal, which does not test whether a path has reached a leaf.

A leaf is its own successor. While most paths are at internal nodes, this is faster than the
variable-depth loop in `traversal`.
"""

from typing import NamedTuple

import numpy as np

from ..layout import Array, Record, int64, make_record_dtype
from ..ops.routing import is_above, is_in_bitset

# A split in a third of the size of SPLIT. A leaf has the maximum `bin`, so no row goes right.
COMPACT_SPLIT = make_record_dtype(
    feature=np.uint16,
    left_offset=np.uint16,  # from this node to its left child; 0 in a leaf
    bin=np.uint16,
    missing_right=np.uint8,
    categorical=np.bool_,
)


class CompactTrees(NamedTuple):
    """A forest's splits in compact form, for fixed-depth traversal."""

    nodes: Array  # COMPACT_SPLIT[node]
    n_levels: int  # levels below the root for which fixed-depth traversal is faster
    depth: int  # of the deepest tree


def get_next_node(nodes: Array, splits: Array, node: int, columns: Array, row: int) -> int:
    """Return the child of `node` that `row` goes to, or `node` itself if it is a leaf.

    `nodes` holds COMPACT_SPLIT records. `splits` is read only for category bitsets.
    """
    compact_split: Record = nodes[node]
    bin = columns[compact_split.feature, row]
    if compact_split.categorical:
        return node + compact_split.left_offset + is_in_bitset(bin, splits[node].category_bitset)
    is_right = is_above(
        bin, int64(compact_split.bin), int64(compact_split.missing_right), np.uint32
    )
    return node + compact_split.left_offset + int64(is_right)
