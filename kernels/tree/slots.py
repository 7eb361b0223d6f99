"""Allocates the slots of the histogram pool, each of which holds one node's histogram.

All threads of a block call these functions together, except `assign_slot`.
"""

from ..jit.thread_block import exclusive_scan, get_strided_range, is_first_thread, sync_threads
from ..layout import int64
from .workspace import COUNT, NONE, TOTAL, TreeState

FREE, OWNER = 0, 1  # first axis of `TreeState.slots`


def free_all_slots(tree: TreeState) -> None:
    n_slots = tree.slots.shape[1]
    for slot in get_strided_range(n_slots):
        if slot < n_slots:
            tree.slots[FREE, slot], tree.slots[OWNER, slot] = n_slots - 1 - slot, NONE
    if is_first_thread():
        tree.state[0].n_free_slots = n_slots


def release_slots(tree: TreeState, node: int) -> None:
    """Release the slot, if any, of each thread's `node`, which may be NONE."""
    slot = NONE if node == NONE else int64(tree.nodes[node].slot)
    n_free = tree.state[0].n_free_slots
    offset, n_released = exclusive_scan(int64(slot != NONE))
    if slot != NONE:
        tree.slots[FREE, n_free + offset] = slot
        tree.nodes[node].slot = tree.slots[OWNER, slot] = NONE
    if is_first_thread():
        tree.state[0].n_free_slots = n_free + n_released
    sync_threads()


def assign_slot(tree: TreeState, node: int, slot: int) -> None:
    tree.nodes[node].slot, tree.slots[OWNER, slot] = slot, node


def allocate_slots(tree: TreeState) -> None:
    """Allocate a slot for every job's node, evicting older histograms if necessary."""
    state = tree.state[0]
    _evict_histograms(tree, state.n_jobs)
    n_free = state.n_free_slots
    for index in get_strided_range(state.n_jobs):
        if index < state.n_jobs:
            assign_slot(tree, tree.jobs[index].node, tree.slots[FREE, n_free - 1 - index])
    sync_threads()
    if is_first_thread():
        state.n_free_slots = n_free - state.n_jobs


def _evict_histograms(tree: TreeState, n_required: int) -> None:
    """Evict histograms of earlier steps until `n_required` slots are free.

    Small nodes are evicted first, because they gain least from histogram subtraction. There are
    enough evictable nodes, because the pool has two slots for each split of a batch.
    """
    state, n_slots, max_rows = tree.state[0], tree.slots.shape[1], 1
    while state.n_free_slots < n_required:
        max_rows *= 2
        for slot in get_strided_range(n_slots):
            node = int64(tree.slots[OWNER, slot]) if slot < n_slots else NONE
            is_evictable = (
                node != NONE
                and tree.nodes[node].step < state.step
                and tree.sums[node, TOTAL, COUNT] <= max_rows
            )
            n_to_evict = n_required - state.n_free_slots
            offset, _ = exclusive_scan(int64(is_evictable))
            release_slots(tree, node if is_evictable and offset < n_to_evict else NONE)
