"""Builds the tree layouts for the CPU's traversal kernels, and selects one by estimated cost."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...kernels.cpu.fixed_depth_traversal import COMPACT_SPLIT, CompactTrees
from ...kernels.cpu.jit.instructions import has_byte_shuffle
from ...kernels.cpu.level_traversal import (
    BLOCK_COLUMN_STRIDE,
    MAX_LEVELS,
    PAGE_ENTRIES,
    SHUFFLE_ENTRIES,
    SOURCE_OPERAND,
    LevelTables,
)
from ...kernels.cpu.prediction import N_LABELS
from ...kernels.layout import HostArray
from ..base import BinnedMatrix

MIN_ROWS = 16  # with fewer rows, level-wise traversal is not faster
MAX_SOURCES = 128  # per level, because source codes are the even uint8 values
MAX_FEATURES = 4096  # each thread copies a row block of every feature

# Approximate costs per row, in CPU cycles.
FIXED_DEPTH_COST = 3.5  # per level of fixed-depth traversal
VARIABLE_DEPTH_SETUP_COST = 1.5  # to start a variable-depth traversal
VARIABLE_DEPTH_COST = 6.0  # per level of variable-depth traversal
LEVEL_COST = 0.15  # per level of level-wise traversal
SOURCE_COST = 0.02  # per source operand of such a level
ENTRY_COST = 0.004  # per lookup table entry of such a level
SPLIT_COST = 0.06  # per split of vectorized traversal


class _Level(NamedTuple):
    """One level of every tree, padded to a complete level. Its arrays are `[tree, position]`."""

    nodes: HostArray
    source_indices: HostArray  # the index of each split's source operand, within its tree and level
    is_first_use: HostArray  # whether a split is the first to use its source operand
    children: HostArray  # the next level's `nodes`

    @property
    def cost(self) -> float:
        """The level-wise traversal cost per row and tree; infinite above MAX_SOURCES."""
        n_sources = self.is_first_use.sum(axis=1)
        if n_sources.max() > MAX_SOURCES:
            return np.inf
        costs = LEVEL_COST + SOURCE_COST * n_sources + ENTRY_COST * self.nodes.shape[1]
        return float(np.mean(costs * (n_sources > 0)))


@dataclass(frozen=True, eq=False)
class PredictionLayouts:
    """The layouts of one forest for CPU prediction. Each is built on first use."""

    splits: HostArray  # SPLIT[node]
    roots: HostArray
    count: HostArray  # [node]: the number of training rows

    def get_level_tables(self, binned: BinnedMatrix) -> LevelTables | None:
        """Return the level tables, or None unless level-wise traversal is fastest for `binned`.

        A single tree gets no tables, because it may be used only once.
        """
        n_features, n_rows = binned.columns.shape  # no features if the table is sparse
        is_eligible = 0 < n_features <= MAX_FEATURES and n_rows >= MIN_ROWS and self._n_trees > 1
        return self._level_tables if is_eligible and binned.columns.dtype == np.uint8 else None

    @cached_property
    def compact_trees(self) -> CompactTrees:
        """The compact splits, with `n_levels` of 0 if some value overflows its compact field."""
        internal_nodes = np.flatnonzero(self.splits["left"])
        nodes = np.zeros(len(self.splits), COMPACT_SPLIT)
        nodes["bin"], is_lossless = np.iinfo(COMPACT_SPLIT["bin"]).max, True
        for name in COMPACT_SPLIT.names or ():
            field_values = (
                self._left_children[internal_nodes] - internal_nodes
                if name == "left_offset"
                else self.splits[name][internal_nodes]
            )
            nodes[name][internal_nodes] = field_values
            is_lossless &= np.array_equal(nodes[name][internal_nodes], field_values)
        n_levels = int(np.argmin(self._estimate_descent_costs(0))) if is_lossless else 0
        return CompactTrees(nodes, n_levels, len(self._internal_nodes_by_level))

    @cached_property
    def _level_tables(self) -> LevelTables | None:
        """The tables for the cheapest number of levels; None if unsupported or not the fastest."""
        if not has_byte_shuffle():
            return None
        top_levels = list(self._iterate_padded_levels())
        costs = np.cumsum([level.cost for level in top_levels])
        costs += [self._estimate_descent_costs(level + 1).min() for level in range(len(top_levels))]
        if costs.min() > self._estimate_vectorized_cost():
            return None
        return self._build_level_tables(top_levels[: np.argmin(costs) + 1])

    def _iterate_padded_levels(self) -> Iterator[_Level]:
        """Yield up to MAX_LEVELS levels, from the roots down. A leaf is its own child."""
        nodes = self.roots[:-1, None]
        for _ in self._internal_nodes_by_level[:MAX_LEVELS]:
            is_internal = self.splits["left"][nodes] != 0
            # Numeric splits on one feature share a source operand; categorical splits do not.
            node_keys, features = len(self.splits) + nodes, self.splits["feature"][nodes]
            keys = np.where(self.splits["categorical"][nodes], node_keys, features)
            left_children = np.where(is_internal, self._left_children[nodes], nodes)
            children = np.hstack([left_children, left_children + is_internal])
            yield _Level(nodes, *_index_distinct_keys(keys, is_internal), children)
            nodes = children

    def _build_level_tables(self, top_levels: list[_Level]) -> LevelTables:
        """Build the lookup tables and source operands for `top_levels`."""
        nodes, source_indices, is_first_use, _ = map(np.hstack, zip(*top_levels, strict=True))
        splits = self.splits[nodes]
        is_internal = splits["left"] != 0
        is_numeric = is_internal & ~splits["categorical"]
        codes = _encode_lookup_table(2 * source_indices + (splits["missing_right"] & is_numeric))
        bins = _encode_lookup_table(np.where(is_internal, splits["bin"] * is_numeric, 255))

        first_splits, sources = splits[is_first_use], np.empty(is_first_use.sum(), SOURCE_OPERAND)
        sources["start"] = first_splits["feature"] * BLOCK_COLUMN_STRIDE
        sources["code"] = 2 * source_indices[is_first_use]
        sources["category_bitset"] = first_splits["category_bitset"]
        trees, entries = np.nonzero(is_first_use)
        levels, n_groups = np.log2(entries + 1).astype(int), 2 * len(top_levels) + 1
        groups = trees * n_groups + 2 * levels + first_splits["categorical"]
        order = np.argsort(groups, kind="stable")
        source_offsets = np.searchsorted(groups[order], np.arange(self._n_trees * n_groups))
        sources, source_offsets = sources[order], source_offsets.reshape(-1, n_groups)

        depths = np.zeros(self._n_trees, np.int64)
        for level, internal_nodes in enumerate(self._internal_nodes_by_level):
            depths[self._tree_indices[internal_nodes]] = level + 1
        exit_nodes = (top_levels[-1].children - self.roots[:-1, None]).astype(np.uint32)
        return LevelTables(
            len(top_levels), depths, sources, source_offsets, codes, bins, exit_nodes
        )

    def _estimate_descent_costs(self, level: int) -> HostArray:
        """Return the costs per row and tree of traversing from `level` to a leaf.

        Element `i` is for `i` levels of fixed-depth traversal, followed by variable-depth
        traversal.
        """
        visits = [
            self._compute_mean_visits(internal_nodes)
            for internal_nodes in self._internal_nodes_by_level[level:]
        ]
        variable_depth_costs = (
            VARIABLE_DEPTH_SETUP_COST + VARIABLE_DEPTH_COST * np.cumsum(visits[::-1])[::-1]
        )
        return FIXED_DEPTH_COST * np.arange(len(visits) + 1) + np.append(variable_depth_costs, 0)

    def _estimate_vectorized_cost(self) -> float:
        """Return the cost per row and tree of vectorized traversal.

        It applies the top splits of a tree, and leaves the rest to variable-depth traversal.
        """
        internal_nodes = np.flatnonzero(self.splits["left"])
        is_vectorized = self.splits["left"][internal_nodes] < 2 * N_LABELS - 1
        vectorized_cost = SPLIT_COST * is_vectorized.sum() / self._n_trees
        return (
            vectorized_cost
            + VARIABLE_DEPTH_SETUP_COST * (not is_vectorized.all())
            + VARIABLE_DEPTH_COST * self._compute_mean_visits(internal_nodes[~is_vectorized])
        )

    def _compute_mean_visits(self, nodes: HostArray) -> float:
        """Return how many of `nodes` a training row visits per tree, on average."""
        return self.count[nodes].sum(dtype=float) / max(self._total_root_count, 1)

    @property
    def _n_trees(self) -> int:
        return len(self.roots) - 1

    @cached_property
    def _total_root_count(self) -> float:
        return self.count[self.roots[:-1]].sum(dtype=float)

    @property
    def _tree_indices(self) -> HostArray:
        """The tree index of each node."""
        return np.repeat(np.arange(self._n_trees), np.diff(self.roots))

    @cached_property
    def _left_children(self) -> HostArray:
        """The index, within the forest, of each internal node's left child."""
        return self.roots[self._tree_indices] + self.splits["left"]

    @cached_property
    def _internal_nodes_by_level(self) -> list[HostArray]:
        """The indices of the internal nodes at each level."""
        levels, nodes = [], self.roots[:-1]
        while len(internal_nodes := nodes[self.splits["left"][nodes] != 0]):
            levels.append(internal_nodes)
            nodes = np.concatenate(
                [self._left_children[internal_nodes], self._left_children[internal_nodes] + 1]
            )
        return levels


def _index_distinct_keys(keys: HostArray, mask: HostArray) -> tuple[HostArray, HostArray]:
    """Index the distinct keys of each row in order of first occurrence, where `mask` is set.

    Return the indices, and a mask of the first occurrences.
    """
    row_keys = keys + np.arange(len(keys))[:, None] * (keys.max() + 1)
    _, first_positions, inverse = np.unique(row_keys[mask], return_index=True, return_inverse=True)
    first_positions = np.flatnonzero(mask)[first_positions]
    is_first_use, indices = np.zeros_like(mask), np.zeros_like(keys)
    is_first_use.flat[first_positions] = True
    indices[mask] = np.cumsum(is_first_use, axis=1).flat[first_positions[inverse]] - 1
    return indices, is_first_use


def _encode_lookup_table(entries: HostArray) -> HostArray:
    """Return `entries[tree, entry]` in the XOR encoding of `LevelTables`.

    Each row has one unused entry at the start, and SHUFFLE_ENTRIES of padding at the end.
    """
    table = np.pad(entries.astype(np.uint8), ((0, 0), (1, SHUFFLE_ENTRIES)))
    xor_entries = [
        entry
        for entry in range(1, entries.shape[1] + 1)
        if (entry - 2 ** (entry.bit_length() - 1)) % PAGE_ENTRIES >= SHUFFLE_ENTRIES
    ]
    table[:, xor_entries] ^= table[:, np.array(xor_entries, int) - SHUFFLE_ENTRIES]
    return table
