"""Buffers finished trees on the device, so that the host need not synchronize after each."""

import numpy as np

from ..backends.base import Backend
from ..kernels.layout import SPLIT, Array
from ..kernels.tree.leaves import TREE_SUMMARY, LeafValueParameters, TreeLogBuffers, log_tree
from ..kernels.tree.quantize import INFINITY_BITS
from ..kernels.tree.workspace import TreeState
from .assembly import GrownTree
from .base import FittedLearner

MAX_BUFFERED_VALUES = 2**16  # leaf values; exceeded only if a single launch needs more


class TreeLog:
    """A device buffer of finished trees, which the host reads in batches."""

    def __init__(
        self,
        backend: Backend,
        tree_state: TreeState,
        rule: LeafValueParameters,
        n_trees: int,
        stack_size: int,
    ):
        """Allocate space for up to `n_trees` trees, which are written `stack_size` at a time."""
        self._backend = backend
        tree_capacity = tree_state.splits.shape[0]
        width = rule.factors.shape[0]
        node_capacity = max(
            min(n_trees * tree_capacity, MAX_BUFFERED_VALUES // width), stack_size * tree_capacity
        )
        self._log = TreeLogBuffers(
            summaries=backend.empty_records(n_trees, TREE_SUMMARY),
            splits=backend.empty_records(node_capacity, SPLIT),
            gains=backend.empty(node_capacity, "float64"),
            counts=backend.empty(node_capacity, "int64"),
            values=backend.empty((node_capacity, width), "float64"),
        )
        self._log_tree = backend.bind_block_kernel(log_tree, tree_state, rule, self._log)
        self._max_tree_offset = n_trees - stack_size
        self._max_node_offset = node_capacity - stack_size * tree_capacity
        self._entries: list[tuple[FittedLearner, int]] = []  # (placeholder, first node)
        self._n_nodes = 0
        self.latest_values: Array = None  # of the trees last written, on the device

    @property
    def is_full(self) -> bool:
        """Whether another `write` could overflow the buffer."""
        return len(self._entries) > self._max_tree_offset or self._n_nodes > self._max_node_offset

    def write(
        self, outputs: range, max_abs: Array, totals: Array, learning_rate: float
    ) -> list[FittedLearner]:
        """Compute the leaf values of the grown trees, one per output, and append the trees.

        The returned learners are placeholders until `read`.
        """
        backend, first_node, max_nodes = self._backend, self._n_nodes, totals.shape[-2] - 1
        self._log_tree(max_abs, totals, learning_rate, len(self._entries), first_node)
        self._n_nodes += len(outputs) * max_nodes
        values = self._log.values[first_node : self._n_nodes, ...]
        self.latest_values = backend.as_stack(values, len(outputs))
        trees = [FittedLearner(None, None, np.nan, output) for output in outputs]
        self._entries += zip(trees, range(first_node, self._n_nodes, max_nodes), strict=True)
        return trees

    def fetch_latest_abs_sums(self) -> tuple[int, int]:
        """Return the last tree's sums of absolute gradients and of absolute hessians."""
        summary = self._backend.to_host(self._log.summaries).item(len(self._entries) - 1)
        return summary[2:4]

    def read(self) -> None:
        """Copy the trees to the host, populate their placeholders, and empty the log."""
        if not self._entries:
            return
        entries, log, used = self._entries, self._log, slice(self._n_nodes)
        self._entries, self._n_nodes = [], 0
        summaries, splits, gains, counts, values = self._backend.fetch_arrays(
            log.summaries,
            log.splits[used],
            log.gains[used],
            log.counts[used],
            log.values[used, ...],
        )
        for (fitted, first_node), summary in zip(entries, summaries.tolist(), strict=False):
            n_nodes, max_abs, gradient_abs_sum, _, leaf_abs_sum = summary
            if max_abs >= INFINITY_BITS:
                raise ValueError(
                    "The loss gave a gradient or hessian that is NaN or too large for float32. "
                    "Lower learning_rate, or rescale the target and the weights."
                )
            nodes = slice(first_node, first_node + n_nodes)
            fitted.structure = GrownTree.from_arrays(splits[nodes], gains[nodes], counts[nodes])
            fitted.values = values[nodes].copy()
            fitted.error = (1 - leaf_abs_sum / max(gradient_abs_sum, 1)) / 2
