"""Estimates the SHAP values of a model with derived features, by permutation sampling.

TreeSHAP requires each split to belong to one feature group. Here a split may depend on several
columns, and an unknown column takes its value from the model's synthetic background rows. Every
tree has its own samples, so their errors average out over the ensemble. The samples are fixed, so
results are deterministic.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from ..backends.base import Backend
from ..features.encoding import Encoding, Features
from ..features.formulas import Operator, Term
from ..features.operations import ArrayOperations
from ..kernels.layout import Array, HostArray
from ..kernels.ops import permutation_shap as kernel
from ..kernels.ops.hashing import HASH_RANGE
from ..model.forest import Forest
from .structure import (
    compute_parents_and_depths,
    get_local_node_indices,
    get_source_columns,
    get_tree_indices,
)

N_SAMPLES = 1024
N_TASKS = 8192  # (tree, sample) pairs per output; every tree has at least one
CPU_LANES = 64  # rows per block on a CPU core; a GPU thread processes one
CHUNK_ELEMENTS = 2**24
TASK_COST = 50  # nanoseconds per task and row

_OPERATORS = {
    Operator.SUM: kernel.SUM,
    Operator.PRODUCT: kernel.PRODUCT,
    Operator.RATIO: kernel.RATIO,
}


class _Terms(NamedTuple):
    """The inputs of the splits: the features in use, followed by the terms of their formulas."""

    features: HostArray
    formula_terms: list[Term]


@dataclass(frozen=True)
class SampledExplainer:
    """A forest and its permutation samples, prepared for the permutation SHAP kernel."""

    samples: kernel.PermutationSamples  # on one device
    terms: _Terms
    columns: HostArray  # [feature group, 2]: the columns that share the group's attribution
    max_nodes: int  # in one tree

    @classmethod
    def from_forest(cls, backend: Backend, forest: Forest, encoding: Encoding) -> Self:
        """Draw the samples for `forest`, which must split on at least one derived feature."""
        used_features = np.unique(forest.feature[forest.left > 0])
        formulas = [
            encoding.decompositions[feature]
            for feature in used_features.tolist()
            if feature in encoding.decompositions
        ]
        terms = _Terms(used_features, [term for formula in formulas for term in formula.terms])
        source_columns = get_source_columns(encoding)[used_features]
        # A derived feature has no group of its own, so it is assigned an existing one.
        source_columns[len(used_features) - len(formulas) :] = formulas[0].columns[0]
        source_columns = np.vstack(
            [source_columns, [[term.column] * 2 for term in terms.formula_terms]]
        )
        columns, feature_groups = np.unique(source_columns, axis=0, return_inverse=True)

        rng = np.random.default_rng(0)
        forward_orders = rng.permuted(np.tile(np.arange(len(columns)), (N_SAMPLES // 2, 1)), axis=1)
        # Antithetic sampling: each permutation is followed by its reverse.
        orders = np.stack([forward_orders, forward_orders[:, ::-1]], axis=1).reshape(N_SAMPLES, -1)
        ranks = np.argsort(orders, axis=1)[:, feature_groups.ravel()]
        samples = kernel.PermutationSamples(
            nodes=backend.as_records(_make_nodes(forest, encoding, used_features)),
            values=backend.asarray(np.ascontiguousarray(forest.values.T)),
            tasks=backend.as_records(_make_tasks(forest)),
            background=backend.asarray(_make_background(encoding, terms, rng)),
            ranks=backend.asarray(np.ascontiguousarray(ranks, np.int32)),
            orders=backend.asarray(orders.astype(np.int32)),
        )
        return cls(samples, terms, columns, int(np.diff(forest.roots).max()))

    def explain(self, backend: Backend, features: Features, base: HostArray) -> Array:
        """Return `[row, output, column]`, with the base value after the columns."""
        n_rows, n_columns = features.n_rows, features.encoding.schema.n_columns
        result = np.zeros((n_rows, len(base), n_columns + 1))
        n_lanes = min(CPU_LANES, n_rows) if backend.name == "cpu" else 1
        cost = n_lanes * self.samples.tasks.shape[0] * TASK_COST
        n_terms = self.samples.ranks.shape[1]
        elements_per_row = 2 * (n_terms + self.max_nodes) + len(base) * len(self.columns)
        # Limit the duration of a launch, so that KeyboardInterrupt is handled promptly.
        n_blocks = (
            backend.n_host_threads * backend.count_steps_per_launch(1, cost)
            if n_lanes > 1
            else n_rows
        )
        chunk_size = min(CHUNK_ELEMENTS // elements_per_row + 1, n_blocks * n_lanes)
        for first_row in range(0, n_rows, chunk_size):
            rows = np.arange(first_row, min(first_row + chunk_size, n_rows))
            chunk = features if chunk_size >= n_rows else features.take(rows)
            blocks = self._make_blocks(backend, chunk, len(base), n_lanes)
            n_items = blocks.terms.shape[0]
            backend.run(kernel.add_sampled_contributions, n_items, self.samples, blocks, cost=cost)
            attributions = np.concatenate(np.moveaxis(backend.to_host(blocks.attributions), -1, 1))
            attributions = attributions[: len(rows)]
            chunk_result = result[first_row : first_row + chunk_size]
            chunk_result[..., -1] = base + attributions[..., -1]
            for feature_group, source_columns in enumerate(self.columns.tolist()):
                for column in source_columns:
                    chunk_result[..., column] += attributions[..., feature_group] / 2
        return backend.asarray(result)

    def _make_blocks(
        self, backend: Backend, features: Features, n_outputs: int, n_lanes: int
    ) -> kernel.RowBlocks:
        """Allocate the kernel's buffers, and fill in the rows' terms in blocks of `n_lanes`."""
        (used_features, formula_terms), n_rows = self.terms, features.n_rows
        n_blocks = -(-n_rows // n_lanes)
        terms = backend.zeros(
            (n_blocks * n_lanes, len(used_features) + len(formula_terms)), "float64"
        )
        for values, columns, indices, first_row in features.compute_blocks(
            used_features, backend.block_bytes
        ):
            terms[first_row : first_row + len(values), indices] = backend.asarray(
                values[:, columns]
            )
        operations = ArrayOperations(features.encoding.schema, cache(features.reader.read_operand))
        with np.errstate(all="ignore"):
            for index, term in enumerate(formula_terms, len(used_features)):
                terms[:n_rows, index] = backend.asarray(term.evaluate(operations))
        allocate = backend.aligned_zeros
        blocks = kernel.RowBlocks(
            terms=allocate((n_blocks, terms.shape[1], n_lanes), "float64"),
            attributions=allocate((n_blocks, n_outputs, len(self.columns) + 1, n_lanes), "float64"),
            children=allocate((n_blocks, self.max_nodes, n_lanes), "uint32"),
            next_ranks=allocate((n_blocks, self.max_nodes), "int32"),
            leaves=allocate((n_blocks, 2, n_lanes), "uint32"),
            partials=allocate((n_blocks, self.max_nodes, n_lanes), "float64"),
        )
        blocks.terms[...] = terms.reshape(n_blocks, n_lanes, -1).transpose(0, 2, 1)
        return blocks


def _make_nodes(forest: Forest, encoding: Encoding, used_features: HostArray) -> HostArray:
    """Return the `kernel.NODE` record of each node of `forest`."""
    by_feature, stop_term = np.zeros(len(used_features), kernel.NODE), len(used_features)
    for index, (record, feature) in enumerate(zip(by_feature, used_features.tolist(), strict=True)):
        record["feature_term"] = index
        if (formula := encoding.decompositions.get(feature)) is None:
            record["operator"] = kernel.SUM if feature in encoding.backgrounds else kernel.BY_COVER
            record["first_term"], record["stop_term"] = index, index + 1
        else:
            record["operator"], record["first_term"] = _OPERATORS[formula.operator], stop_term
            record["stop_term"] = stop_term = stop_term + len(formula.terms)
    nodes = by_feature[np.searchsorted(used_features, forest.feature)]
    internal_nodes = np.flatnonzero(forest.left)
    for name in ("left", "threshold", "category_bitset", "categorical", "missing_right"):
        nodes[name] = getattr(forest, name)
    left_children = (
        internal_nodes
        - get_local_node_indices(forest)[internal_nodes]
        + forest.left[internal_nodes]
    )
    nodes["left_limit"][internal_nodes] = (
        forest.count[left_children] / forest.count[internal_nodes] * HASH_RANGE
    )
    return nodes


def _make_tasks(forest: Forest) -> HostArray:
    """Return the tasks. A tree's sample count is proportional to its values' standard deviation."""
    tree_indices, roots = get_tree_indices(forest), forest.roots[:-1]
    deviations = forest.values - forest.values[roots][tree_indices]
    scale = np.abs(deviations).max() or 1.0
    weighted_squares = ((deviations / scale) ** 2).sum(axis=1) * forest.count * (forest.left == 0)
    tree_stds = np.sqrt(np.bincount(tree_indices, weighted_squares) / forest.count[roots])
    output_totals = np.bincount(forest.outputs, tree_stds)[forest.outputs]
    sample_counts = np.clip(
        np.rint(N_TASKS * tree_stds / np.where(output_totals, output_totals, 1.0)), 1, N_SAMPLES
    )
    order = np.argsort(forest.outputs, kind="stable")
    task_trees = np.repeat(order, sample_counts[order].astype(np.int64))
    tasks = np.zeros(len(task_trees), kernel.TASK)
    tasks["weight"], tasks["root"] = 1 / sample_counts[task_trees], roots[task_trees]
    tasks["n_nodes"] = np.diff(forest.roots)[task_trees]
    tasks["depth"] = np.maximum.reduceat(compute_parents_and_depths(forest)[1], roots)[task_trees]
    tasks["output"], tasks["sample"] = forest.outputs[task_trees], np.arange(len(tasks)) % N_SAMPLES
    return tasks


def _make_background(encoding: Encoding, terms: _Terms, rng: np.random.Generator) -> HostArray:
    """Return `[sample, term]`. Before revision 3, each column's background is stored sorted."""
    columns = {
        column: np.resize(values, N_SAMPLES) for column, values in encoding.backgrounds.items()
    }
    if encoding.schema.revision < 3:
        columns = {column: rng.permutation(values) for column, values in columns.items()}
    matrix = np.full((N_SAMPLES, len(terms.features) + len(terms.formula_terms)), np.nan)
    operations = ArrayOperations(encoding.schema, columns.__getitem__)
    with np.errstate(all="ignore"):
        for index, feature in enumerate(terms.features.tolist()):
            if feature in encoding.decompositions or feature in columns:
                matrix[:, index] = encoding.evaluate(feature, operations)
        for index, term in enumerate(terms.formula_terms, len(terms.features)):
            matrix[:, index] = term.evaluate(operations)
    return matrix
