"""SHAP values and interaction values: prepares the TreeSHAP kernel and runs it on row chunks."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ..backends.base import Backend
from ..features.encoding import Encoding, Features
from ..kernels.layout import Array
from ..kernels.ops.shap import PATH_ELEMENT, PathBuffers, ShapPaths, add_contributions
from ..model.forest import CompiledForest, Forest
from ..model.model import Model
from ..model.predictor import Predictor
from .derived import (
    DerivedEffect,
    compute_derived_effects,
    distribute_interactions,
    drop_derived_columns,
)
from .linear import add_linear_values
from .sampling import SampledExplainer
from .structure import compute_parents_and_depths, get_source_columns, scatter_to_outputs

RELATIVE_COST = 100  # approximate cost per row, relative to prediction
SCRATCH_BYTES = 2**27
CPU_BLOCK_SIZE = 256  # rows per tree traversal on a CPU core; a GPU thread processes one

# Cached for the lifetime of the compiled forest, so that explaining a few rows has low latency.
_paths_cache: WeakKeyDictionary[CompiledForest, dict[bool, tuple[ShapPaths, int]]] = (
    WeakKeyDictionary()
)
_explainer_cache: WeakKeyDictionary[CompiledForest, SampledExplainer] = WeakKeyDictionary()
_effects_cache: WeakKeyDictionary[CompiledForest, dict[int, DerivedEffect]] = WeakKeyDictionary()


def predict_contributions(predictor: Predictor, X: Any, offset: Any) -> Array:
    """Return the SHAP values of the rows of `X`, followed by the base value."""
    return _run_explainer(predictor, "predict_contributions", _compute_contributions, X, offset)


def predict_interactions(predictor: Predictor, X: Any, offset: Any) -> Array:
    """Return the SHAP interaction values of the rows of `X`."""
    return _run_explainer(predictor, "predict_interactions", _compute_interactions, X, offset)


def _run_explainer(
    predictor: Predictor, method_name: str, explain: Callable[..., Array], X: Any, offset: Any
) -> Array:
    """Apply `explain` to `X`, add `offset` to the base value, and rescale to decision scores.

    A single-output model has no output axis. `method_name` is used in error messages.
    """
    model = predictor.model
    forest = model.get_additive_forest(method_name)

    def compute(backend: Backend, features: Features) -> Array:
        offsets = predictor.resolve_offsets(backend, features, offset)
        values = explain(backend, model, forest, features)
        if model.linear is not None:
            add_linear_values(backend, model.linear, features, values)
        if offsets is not None:
            values.reshape(*values.shape[:2], -1)[..., -1] += offsets.T
        values *= model.get_decision_scale(model.n_rounds)
        return values[:, 0, ...] if len(model.base) == 1 else values

    return predictor.run(compute, X, RELATIVE_COST)


def _compute_contributions(
    backend: Backend, model: Model, forest: Forest, features: Features
) -> Array:
    """Return `[row, output, column]`, with the base value (the mean score) after the columns.

    Use permutation sampling if `forest` splits on a derived feature, and otherwise TreeSHAP.
    """
    if not _has_derived_splits(model, forest):
        values = _compute_tree_shap(backend, model, forest, features)
        return (
            drop_derived_columns(values, model.encoding)
            if model.encoding.decompositions
            else values
        )
    if (compiled := forest.get_compiled(backend)) not in _explainer_cache:
        _explainer_cache[compiled] = SampledExplainer.from_forest(backend, forest, model.encoding)
    return _explainer_cache[compiled].explain(backend, features, model.base)


def _has_derived_splits(model: Model, forest: Forest) -> bool:
    derived_features = list(model.encoding.decompositions)
    return bool(
        derived_features and np.isin(forest.feature[forest.left > 0], derived_features).any()
    )


def _compute_interactions(
    backend: Backend, model: Model, forest: Forest, features: Features
) -> Array:
    """Return `[row, output, column, column]`, whose last axis sums to the SHAP values.

    TreeSHAP treats derived features as additional columns. Their values are then distributed among
    their source columns on the host.
    """
    encoding = model.encoding
    if not encoding.decompositions:
        return _compute_extended_interactions(backend, model, forest, features)
    if (compiled := forest.get_compiled(backend)) not in _effects_cache:
        _effects_cache[compiled] = compute_derived_effects(forest, encoding, len(model.base))
    row_bytes = 8 * len(model.base) * _count_extended_columns(encoding) ** 2
    results, chunk_size = [], max(SCRATCH_BYTES // row_bytes, 1)
    chunk_starts = range(chunk_size, features.n_rows, chunk_size)
    for rows in np.split(np.arange(features.n_rows), chunk_starts):
        chunk = features if len(rows) == features.n_rows else features.take(rows)
        extended = backend.to_host(_compute_extended_interactions(backend, model, forest, chunk))
        contributions = backend.to_host(_compute_contributions(backend, model, forest, chunk))
        results.append(
            distribute_interactions(extended, contributions, _effects_cache[compiled], chunk)
        )
    return backend.asarray(np.concatenate(results))


def _count_extended_columns(encoding: Encoding) -> int:
    """Count the extended columns: the input columns, the derived features and the base value."""
    return encoding.schema.n_columns + len(encoding.decompositions) + 1


def _compute_extended_interactions(
    backend: Backend, model: Model, forest: Forest, features: Features
) -> Array:
    """Return `[row, output, extended column, extended column]`: TreeSHAP interaction values."""
    n_columns = _count_extended_columns(model.encoding)
    flattened = _compute_tree_shap(backend, model, forest, features, with_interactions=True)
    matrices = flattened.reshape(*flattened.shape[:2], n_columns, n_columns)
    diagonal = flattened[..., :: n_columns + 1]
    matrices[..., -1, 0] = 0.0
    contributions = diagonal.copy()
    diagonal[...] = 0.0
    diagonal[...] = contributions - matrices.sum(axis=-1)
    return matrices


def _compute_tree_shap(
    backend: Backend,
    model: Model,
    forest: Forest,
    features: Features,
    with_interactions: bool = False,
) -> Array:
    """Return `[row, output, extended column]`: TreeSHAP values, with the base value last.

    If `with_interactions`, the last axis is a flattened square matrix. Its diagonal holds the SHAP
    values, and the first element of its last row must be discarded.
    """
    n_outputs, n_columns = len(model.base), _count_extended_columns(model.encoding)
    result = backend.zeros(
        (features.n_rows, n_outputs, n_columns * (n_columns if with_interactions else 1)), "float64"
    )
    root_values = scatter_to_outputs(forest, forest.values, forest.roots[:-1], n_outputs)
    result[..., -1] = backend.asarray(model.base + root_values.sum(axis=0))
    if forest.left.any():
        _add_tree_shap(backend, forest, features, with_interactions, result)
    return result


def _add_tree_shap(
    backend: Backend, forest: Forest, features: Features, with_interactions: bool, result: Array
) -> None:
    """Add the TreeSHAP values to `result`, with a launch per chunk of rows and batch of trees."""
    compiled = forest.get_compiled(backend)
    if with_interactions not in (cached_paths := _paths_cache.setdefault(compiled, {})):
        cached_paths[with_interactions] = _make_shap_paths(
            backend, forest, features.encoding, with_interactions
        )
    paths, n_levels = cached_paths[with_interactions]
    buffers = _allocate_buffers(backend, paths, n_levels, result.shape[1], features.n_rows)
    binned, chunk_size = compiled.bin_features(backend, features), buffers.path_states.shape[1]
    block_size = CPU_BLOCK_SIZE if backend.name == "cpu" else 1
    for first_row in range(0, features.n_rows, chunk_size):
        n_rows = min(chunk_size, features.n_rows - first_row)
        n_blocks = -(-n_rows // block_size)
        tree_cost = block_size * forest.values.size // forest.n_trees
        tree_cost *= n_levels if with_interactions else 1
        trees_per_launch = backend.count_steps_per_launch(
            n_blocks, tree_cost * paths.points.shape[0]
        )
        for first_tree in range(0, forest.n_trees, trees_per_launch):
            stop_tree = min(first_tree + trees_per_launch, forest.n_trees)
            backend.run(
                add_contributions,
                n_blocks,
                compiled.trees,
                first_tree,
                stop_tree,
                paths,
                binned.columns,
                binned.sparse,
                first_row,
                n_rows,
                block_size,
                buffers,
                result,
                cost=tree_cost * (stop_tree - first_tree),
            )


def _make_shap_paths(
    backend: Backend, forest: Forest, encoding: Encoding, with_interactions: bool
) -> tuple[ShapPaths, int]:
    """Return the SHAP paths of `forest` on the device, and the number of tree levels.

    All features of one column, or of one pair of columns, form one feature group.
    """
    internal_nodes = np.flatnonzero(forest.left)
    used_features, feature_indices = np.unique(forest.feature[internal_nodes], return_inverse=True)
    columns, feature_groups = np.unique(
        get_source_columns(encoding)[used_features], axis=0, return_inverse=True
    )
    split_groups = np.zeros(len(forest.left), np.int64)
    split_groups[internal_nodes] = feature_groups.ravel()[feature_indices]
    elements, max_path_groups = _make_path_elements(forest, split_groups)
    points, weights = np.polynomial.legendre.leggauss((max_path_groups + 1) // 2)
    pairs = np.empty((0, 0), np.int32)
    if with_interactions:
        columns, pairs = _make_pair_accumulators(
            elements, columns, _count_extended_columns(encoding)
        )
    arrays = (np.ascontiguousarray(columns), pairs, (points + 1) / 2, weights / 2)
    paths = ShapPaths(backend.as_records(elements), *map(backend.asarray, arrays))
    return paths, int(elements["level"].max()) + 1


def _make_pair_accumulators(elements: Array, columns: Array, n_columns: int) -> tuple[Array, Array]:
    """Return each accumulator's target indices, and the accumulator of each pair of groups.

    The indices refer to a flattened `n_columns` by `n_columns` matrix. Only pairs of feature groups
    that share a path get an accumulator. A single group targets the diagonal. A pair's target on
    the diagonal is redirected to the first element of the last row, which is discarded.
    """
    shares_path = np.zeros((len(columns), len(columns)), bool)
    nodes = ancestors = np.arange(len(elements))
    while len(nodes := nodes[has_ancestor := elements["level"][ancestors] > 1]):
        ancestors = elements["parent"][ancestors[has_ancestor]]
        shares_path[elements["feature_group"][nodes], elements["feature_group"][ancestors]] = True
    first_groups, second_groups = np.nonzero(np.triu(shares_path | shares_path.T, 1))
    pairs = np.zeros(shares_path.shape, np.int32)
    accumulators = len(columns) + np.arange(len(first_groups))
    pairs[first_groups, second_groups] = pairs[second_groups, first_groups] = accumulators
    first_columns = np.repeat(columns[first_groups], 2, axis=1)
    second_columns = np.tile(columns[second_groups], 2)
    flat_indices = np.hstack(
        [first_columns * n_columns + second_columns, second_columns * n_columns + first_columns]
    )
    flat_indices[np.tile(first_columns == second_columns, 2)] = (n_columns - 1) * n_columns
    return np.vstack([np.tile(columns * (n_columns + 1), 4), flat_indices]), pairs


def _make_path_elements(forest: Forest, split_groups: Array) -> tuple[Array, int]:
    """Return each node's `PATH_ELEMENT`, and the maximum number of feature groups on a path.

    `split_groups` holds the feature group of each internal node's split.
    """
    parents, depths = compute_parents_and_depths(forest)
    feature_groups = split_groups[parents]
    previous = _find_previous_elements(parents, depths, feature_groups)
    covers, n_path_groups = np.ones(len(parents)), np.zeros(len(parents), np.int64)
    for depth in range(1, depths.max() + 1):
        nodes = np.flatnonzero(depths == depth)
        covers[nodes] = covers[previous[nodes]] * forest.count[nodes] / forest.count[parents[nodes]]
        n_path_groups[nodes] = n_path_groups[parents[nodes]] + (depths[previous[nodes]] == 0)
    fields = [covers, covers[previous], parents, depths, depths[previous], feature_groups]
    return np.asarray(np.rec.fromarrays(fields, PATH_ELEMENT)), int(n_path_groups.max())


def _find_previous_elements(parents: Array, depths: Array, feature_groups: Array) -> Array:
    """Return each node's nearest ancestor whose incoming edge has the same group, or its root."""
    previous, pending = parents.copy(), np.arange(len(parents))
    while len(pending):
        candidates = previous[pending]
        pending = pending[
            (depths[candidates] > 0) & (feature_groups[candidates] != feature_groups[pending])
        ]
        previous[pending] = parents[previous[pending]]
    return previous


def _allocate_buffers(
    backend: Backend, paths: ShapPaths, n_levels: int, n_outputs: int, n_rows: int
) -> PathBuffers:
    """Allocate scratch buffers with a lane per row of a chunk, in about `SCRATCH_BYTES`."""
    n_points, n_accumulators = paths.points.shape[0], paths.columns.shape[0]
    lane_bytes = n_levels * (16 * n_points + 1) + 8 * n_outputs * n_accumulators
    n_blocks = -(-min(n_rows, max(SCRATCH_BYTES // lane_bytes, 1)) // CPU_BLOCK_SIZE)
    n_lanes = CPU_BLOCK_SIZE * (n_blocks | 1)  # an odd multiple spreads levels across cache sets
    n_lanes = min(n_lanes, n_rows) if n_blocks == 1 else n_lanes
    return PathBuffers(
        backend.aligned_zeros((n_levels, n_lanes), "int8"),
        backend.aligned_zeros((n_levels, n_points, n_lanes), "float64"),
        backend.aligned_zeros((n_levels, n_points, n_lanes), "float64"),
        backend.aligned_zeros((n_outputs, n_accumulators, n_lanes), "float64"),
    )
