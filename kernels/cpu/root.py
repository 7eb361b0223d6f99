"""Selects the rows of a root histogram: the row sample, or the rows whose gradients changed."""

import numpy as np

from ..layout import Array
from ..ops.hashing import HASH_RANGE, is_sampled
from ..tree.root_cache import has_changed, update_cached_gradient
from ..tree.workspace import CHANGED_ROWS_NODE, NONE, TreeState
from .bitmaps import CHUNK_WORDS, WORD_BITS, list_set_bits, pack_flags
from .jit.intrinsics import allocate_stack_array
from .row_ranges import CHUNK_CAPACITY, append_bitmap_rows, append_rows
from .workspace import MAX_CHUNK_ROWS


def select_root_rows(
    tree: TreeState,
    row_ids: Array,
    packed_gradients: tuple[Array, Array],
    bitmap: Array,
    start: int,
    order: Array,
) -> None:
    """Write the row sample of one chunk to `bitmap`, and list the rows that the root must sum.

    With the root cache, only the rows whose packed gradient changed are listed, under node CHANGED.

    Args:
        tree: The tree being grown. The row ranges of the root and of CHANGED are extended.
        row_ids: The row identifiers that row sampling hashes.
        packed_gradients: The current and the cached packed gradients. For a changed row, the first
            receives the delta and the second the new value.
        bitmap: Output int64[word], this chunk of the root's bitmap.
        start: The first row of the chunk.
        order: Output [depth % 2, row], the row lists.
    """
    state, flags = tree.state[0], allocate_stack_array(MAX_CHUNK_ROWS, np.uint8)
    n_rows = min(len(bitmap) * WORD_BITS, state.n_rows - start)
    seed, sample_threshold = state.seed, state.subsample_threshold
    for index in range(len(bitmap) * WORD_BITS):
        flags[index] = index < n_rows
    for index in range(n_rows if sample_threshold < HASH_RANGE else 0):
        flags[index] = is_sampled(seed, sample_threshold, row_ids, start + index)
    pack_flags(flags, bitmap)
    append_bitmap_rows(tree, 0, 0, bitmap, start, state.output == NONE, order)
    if state.output == NONE:
        return

    current, cached = packed_gradients[0][0, start:], packed_gradients[1][state.output, start:]
    for index in range(n_rows):
        flags[index] = has_changed(current, cached, index, flags[index])
    changed_bitmap = allocate_stack_array(CHUNK_WORDS, np.int64)[: len(bitmap)]
    pack_flags(flags, changed_bitmap)
    changed_rows = allocate_stack_array(CHUNK_CAPACITY, np.uint16)
    changed_rows = changed_rows[: list_set_bits(changed_bitmap, changed_rows)]
    for index in changed_rows:
        update_cached_gradient(
            current, cached, index, (bitmap[index // WORD_BITS] >> (index % WORD_BITS)) & 1
        )
    append_rows(tree, CHANGED_ROWS_NODE, 1, changed_rows, start, order)
