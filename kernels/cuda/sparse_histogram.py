"""Builds a sparse matrix's histograms directly in global memory. They are not yet cumulative."""

from ..jit.stack import get_tree_slice
from ..layout import Array, SparseBins, int64
from ..tree.quantize import extract_field
from ..tree.root_cache import uses_cached_gradients
from ..tree.tasks import find_row_block_job, get_row_block_range
from ..tree.workspace import QuantizedGradients, SearchBuffers, TreeState
from .histogram import locate_plane
from .jit.toolkit import cuda


def build_sparse_histograms(
    tree: TreeState,
    search: SearchBuffers,
    row_order: Array,
    sparse: SparseBins,
    quantized: QuantizedGradients,
    totals: Array,
) -> None:
    """Add the stored entries of each job's rows to its node's histogram.

    Args:
        tree: The tree's state.
        search: The zeroed histograms in its `pool` are the output.
        row_order: uint32[depth % 2, row]: row indices, grouped by node.
        sparse: The bins.
        quantized: The packed gradients.
        totals: Output, zeroed int64[job, channel]: the sums over all of each job's rows.
    """
    tree, search, row_order, quantized, totals = get_tree_slice(
        (tree, search, row_order, quantized, totals)
    )
    state, features, cache = tree.state[0], search.features, search.root_cache.packed_gradients
    for row_block in range(cuda.blockIdx.x, state.n_row_blocks, cuda.gridDim.x):
        job_index = find_row_block_job(state, tree.jobs, row_block)
        job = tree.jobs[job_index]
        start, stop = get_row_block_range(job, tree.spans, row_block)
        rows, slot = row_order[tree.nodes[job.source].depth & 1], tree.nodes[job.node].slot
        values = cache[state.output :] if uses_cached_gradients(state, job) else quantized.values
        for field_index in range(len(quantized.fields)):
            field, total = quantized.fields[field_index], 0
            array_index, offset = locate_plane(quantized.width, field.plane)
            for index in range(start + cuda.threadIdx.x, stop, cuda.blockDim.x):
                row = int64(rows[index])
                if len(quantized.labels) and quantized.labels[row] != field.plane:
                    continue
                value = extract_field(values[array_index, offset + row * quantized.width], field)
                total += value
                for entry in range(sparse.starts[row], sparse.starts[row + 1]):
                    element = features[sparse.features[entry]].histogram_offset + int64(
                        sparse.bins[entry]
                    )
                    cuda.atomic.add(search.pool, (slot, field.channel, element), value)
            if total:
                cuda.atomic.add(totals, (job_index, field.channel), total)


def fill_zero_bins(tree: TreeState, search: SearchBuffers, zero_bins: Array, totals: Array) -> None:
    """Add each feature's absent entries to its zero bin, in the histograms of `search.pool`.

    Their sum is `totals[job, channel]`, from `build_sparse_histograms`, minus the stored entries.
    """
    tree, search, totals = get_tree_slice((tree, search, totals))
    n_features = len(search.features)
    for task in range(cuda.grid(1), tree.state[0].n_jobs * n_features, cuda.gridsize(1)):
        job, feature = task // n_features, task % n_features
        histogram = search.pool[tree.nodes[tree.jobs[job].node].slot]
        feature_info = search.features[feature]
        for channel in range(len(histogram)):
            remainder = totals[job, channel]
            for element in range(
                feature_info.histogram_offset, feature_info.histogram_offset + feature_info.n_bins
            ):
                remainder -= histogram[channel, element]
            histogram[channel, feature_info.histogram_offset + int64(zero_bins[feature])] += (
                remainder
            )
