"""Chooses each feature's bin edges from a sample of the rows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..backends.base import Backend, Edges
from ..backends.communicator import Communicator
from ..data.dataset import Dataset
from ..features.encoding import Features
from ..kernels.layout import EDGE_PADDING, Array
from ..kernels.ops.binning import find_edges

SAMPLE_ROWS_PER_BIN = 200
MIN_SAMPLE_ROWS = 51_000
SAMPLE_SEED = 0x5A3B1E  # fixed, so that a table's bins do not depend on `random_state`


class Sample(NamedTuple):
    """This worker's share of the rows from which bin edges are computed."""

    features: Features
    n_total: int  # sampled rows on all workers
    is_subsample: bool


def sample_rows(rows: Dataset, features: Features, max_bins: int) -> Sample:
    """Return a random sample that is large enough for `max_bins`, or all rows if they are few."""
    fraction = max(SAMPLE_ROWS_PER_BIN * max_bins, MIN_SAMPLE_ROWS) / rows.n_total
    if fraction >= 1:
        return Sample(features, rows.n_total, is_subsample=False)
    indices = rows.find_indices(rows.draw_uniform(SAMPLE_SEED) < fraction)
    return Sample(
        features.take(indices), sum(rows.communicator.allgather(len(indices))), is_subsample=True
    )


def choose_edges(
    rows: Dataset, features: Features, feature_indices: Array, max_bins: int
) -> list[Array]:
    """Return the bin edges of each feature at `feature_indices`, on the host."""
    edges = {
        feature: make_category_edges(size)
        for feature, size in features.encoding.subset_sizes.items()
    }
    if features.table.edges:
        edges |= {
            feature: table_edges
            for feature in feature_indices.tolist()
            if (table_edges := features.get_edges(feature)) is not None
        }
    if len(remaining := feature_indices[~np.isin(feature_indices, list(edges))]):
        sampled_edges = _compute_sample_edges(
            rows, sample_rows(rows, features, max_bins), remaining, max_bins
        )
        edges.update(zip(remaining.tolist(), sampled_edges, strict=True))
    return [edges[feature] for feature in feature_indices.tolist()]


def _compute_sample_edges(
    rows: Dataset, sample: Sample, feature_indices: Array, max_bins: int
) -> Iterator[Array]:
    """Yield each feature's edges from `sample`, in chunks of features to bound the memory use."""
    backend, is_sparse = rows.backend, sample.features.is_sparse
    max_edges = min(max_bins - 1, sample.n_total + 1)
    chunk_size = max(backend.block_bytes // 16 // (max_edges if is_sparse else sample.n_total), 8)
    chunks = np.split(feature_indices, range(chunk_size, len(feature_indices), chunk_size))
    if is_sparse:
        values, starts = _sort_sparse_sample(sample, rows.communicator)
        values = backend.asarray(values)
        for chunk in chunks:
            yield from _run_find_edges(
                backend, values, starts[chunk[0] : chunk[-1] + 2], sample, max_edges
            )
        return
    batch_size = min(rows.communicator.allgather(backend.n_host_threads))
    for start in range(0, len(chunks), batch_size):
        batch = chunks[start : start + batch_size]
        for matrix in _sort_dense_sample(backend, rows.communicator, sample, batch):
            starts = np.arange(matrix.shape[0] + 1) * sample.n_total
            yield from _run_find_edges(
                backend, backend.xp.reshape(matrix, (-1,)), starts, sample, max_edges
            )


def make_category_edges(n_categories: int) -> Array:
    """Return the edges that put the category code `i` in bin `i`."""
    return np.arange(1, n_categories) + 0.5


def join_edges(edges: list[Array]) -> Edges:
    """Concatenate the features' edges, followed by `EDGE_PADDING` infinities."""
    return Edges(
        np.concatenate([*edges, np.full(EDGE_PADDING, np.inf)]), np.cumsum([0, *map(len, edges)])
    )


def _run_find_edges(
    backend: Backend, values: Array, starts: Array, sample: Sample, max_edges: int
) -> list[Array]:
    """Return each feature's edges on the host. `starts` has its offset in the sorted `values`."""
    n_features = len(starts) - 1
    edges = backend.empty((n_features, max_edges), "float64")
    counts = backend.empty(n_features, "int64")
    arguments = (
        values,
        backend.asarray(starts),
        sample.n_total,
        sample.is_subsample,
        edges,
        counts,
    )
    backend.run(find_edges, n_features, *arguments, cost=50 * max_edges)
    return [
        feature_edges[:count].copy()
        for feature_edges, count in zip(*backend.fetch_arrays(edges, counts), strict=True)
    ]


def _sort_dense_sample(
    backend: Backend, communicator: Communicator, sample: Sample, chunks: list[Array]
) -> list[Array]:
    """Return, for each chunk of features, the sorted sample of all workers as [feature, row]."""
    matrices = backend.parallel_map(
        lambda chunk: gather_values(backend, sample.features, chunk), chunks
    )
    if not communicator.is_single_worker:
        gathered = communicator.allgather(list(backend.fetch_arrays(*matrices)))
        matrices = [backend.asarray(np.hstack(parts)) for parts in zip(*gathered, strict=True)]
    return backend.parallel_map(
        lambda matrix: backend.xp.sort(matrix, axis=1, stable=False), matrices
    )


def gather_values(backend: Backend, features: Features, feature_indices: Array) -> Array:
    """Return the values as [feature, row] on the device, in float32 if they all are."""
    blocks = list(
        features.compute_blocks(feature_indices, 2**18 if features.table.gpu is None else 2**28)
    )
    is_float32 = all(block.values.dtype == np.float32 for block in blocks)
    matrix = np.empty_like(
        blocks[0].values if blocks else 0,
        np.float32 if is_float32 else np.float64,
        "C",
        shape=(len(feature_indices), features.n_rows),
    )
    for values, sources, output_indices, first_row in blocks:
        matrix[output_indices, first_row : first_row + len(values)] = values.T[sources]
    return backend.asarray(matrix)


def _sort_sparse_sample(sample: Sample, communicator: Communicator) -> tuple[Array, Array]:
    """Return the sparse columns' sorted values, concatenated, and the offset of each column.

    A column includes only as many of its zeros as are needed to fill any bin.
    """
    local_matrix = sample.features.compute_matrix()
    columns, values = map(
        np.concatenate,
        zip(*communicator.allgather((local_matrix.indices, local_matrix.data)), strict=True),
    )
    order = np.argsort(values)
    order = order[np.argsort(columns[order], kind="stable")]
    columns, values = columns[order], values[order].astype(np.float64)
    n_stored = np.bincount(columns, minlength=local_matrix.shape[1])
    n_zeros = np.minimum(sample.n_total - n_stored, 2 * n_stored + 16)
    zeros_before = np.cumsum(n_zeros)[columns] - n_zeros[columns] * (values < 0)
    padded = np.zeros(len(values) + n_zeros.sum())
    padded[np.arange(len(values)) + zeros_before] = values
    return padded, np.append(0, np.cumsum(n_stored + n_zeros))
