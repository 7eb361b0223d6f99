"""Selects the nodes to expand next: deepest first, or best first.

To expand a node is to create its children and search them. Best-first growth also expands nodes
speculatively, and commits a split to the tree only when its node is the best leaf.

All threads of a block call `enqueue_splittable_nodes` and `select_nodes_to_expand` together.
"""

from ..jit.thread_block import exclusive_scan, get_strided_range, is_first_thread, sync_threads
from ..layout import int64
from ..ops.heap import pop_heap, push_heap
from .slots import release_slots
from .workspace import NO_SPLIT, NONE, TreeState


def enqueue_splittable_nodes(tree: TreeState) -> None:
    """Add the jobs' nodes that have a split to `tree.pending`, and release the others' slots."""
    state, pending = tree.state[0], tree.pending
    first = stop = state.n_pending
    for task in get_strided_range(2 * state.n_jobs):
        node = get_task_node(tree, task)
        gain = NO_SPLIT if node == NONE else tree.nodes[node].gain
        offset, n_queued = exclusive_scan(int64(gain != NO_SPLIT))
        if gain != NO_SPLIT:
            pending[stop + offset].priority, pending[stop + offset].payload = gain, node
        stop += n_queued
        release_slots(tree, node if gain == NO_SPLIT else NONE)
    if is_first_thread():
        state.n_pending = stop
        if state.max_leaves:
            for index in range(first, stop):
                push_heap(pending, index, pending[index].priority, pending[index].payload)
            if state.step == 0:
                _push_to_frontier(tree, 0)


def get_task_node(tree: TreeState, task: int) -> int:
    """Return the node (even `task`) or sibling (odd) of job `task // 2`; NONE past the last job."""
    if task >= 2 * tree.state[0].n_jobs:
        return NONE
    return tree.jobs[task >> 1].sibling if task & 1 else tree.jobs[task >> 1].node


def select_nodes_to_expand(tree: TreeState, n_expanded: int) -> tuple[int, int]:
    """Select more nodes to expand in this step, and return their children's index range.

    `n_expanded` is the number of nodes that this step has already expanded.
    """
    state = tree.state[0]
    first, n_pending = state.n_nodes, state.n_pending
    sync_threads()
    if state.max_leaves:
        if is_first_thread():
            _select_best_first(tree, n_expanded)
    else:  # the deepest nodes are on top of the stack, which minimises live histograms
        n_selected = min(n_pending, state.batch_size - n_expanded)
        for index in get_strided_range(n_selected):
            if index < n_selected:
                parent = tree.pending[n_pending - n_selected + index].payload
                _assign_child_indices(tree, parent, first + 2 * index)
                tree.splits[parent].left = first + 2 * index
        if is_first_thread():
            state.n_nodes, state.n_pending = first + 2 * n_selected, n_pending - n_selected
    sync_threads()
    return first, state.n_nodes


def _assign_child_indices(tree: TreeState, parent: int, left: int) -> None:
    tree.nodes[parent].children, tree.nodes[left].parent = left, parent


def _select_best_first(tree: TreeState, n_expanded: int) -> None:
    """Select the best leaf, and then, speculatively, nodes that are likely to be split later."""
    state = tree.state[0]
    while n_expanded < state.batch_size:
        parent = (
            _pop_speculative_node(tree, n_expanded) if n_expanded else _find_best_unexpanded(tree)
        )
        if parent == NONE:
            return
        _assign_child_indices(tree, parent, state.n_nodes)
        state.n_nodes += 2
        n_expanded += 1


def _find_best_unexpanded(tree: TreeState) -> int:
    """Return the best leaf that is not expanded, after committing the splits of better ones.

    Return NONE if no leaf has a split, or if the tree has `max_leaves` leaves.
    """
    state = tree.state[0]
    while state.n_frontier and state.n_leaves < state.max_leaves:
        best = tree.frontier[0].payload
        left = int64(tree.nodes[best].children)
        if not left:
            return best
        pop_heap(tree.frontier, state.n_frontier)
        state.n_frontier -= 1
        state.n_leaves += 1
        tree.splits[best].left = left
        for side in range(2):
            _push_to_frontier(tree, left + side)
    return NONE


def _pop_speculative_node(tree: TreeState, n_expanded: int) -> int:
    """Pop the best pending node that is not expanded, or return NONE at the speculation limit."""
    state = tree.state[0]
    n_remaining = state.max_leaves - state.n_leaves
    if (
        state.speculation_divisor * n_expanded >= n_remaining
        or state.n_nodes + 2 * n_remaining > len(tree.nodes)
    ):
        return NONE
    while state.n_pending:
        node = pop_heap(tree.pending, state.n_pending)
        state.n_pending -= 1
        if not tree.nodes[node].children:
            return node
    return NONE


def _push_to_frontier(tree: TreeState, node: int) -> None:
    """Add `node` to the heap of leaves, if it has a split."""
    if tree.nodes[node].gain != NO_SPLIT:
        state = tree.state[0]
        push_heap(tree.frontier, state.n_frontier, tree.nodes[node].gain, node)
        state.n_frontier += 1
