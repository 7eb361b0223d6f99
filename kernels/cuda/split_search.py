"""Finds every job's best splits on every feature.

A thread block processes one job and feature at a time, and its threads take adjacent bins.
"""

import numpy as np

from ..jit.stack import get_tree_slice
from ..jit.thread_block import exclusive_scan, get_strided_range, is_first_thread, sync_threads
from ..layout import CATEGORICAL_HISTOGRAM_SIZE, MISSING_BIN, Array, Record, int64
from ..tree.gain import compute_proxy_gain
from ..tree.quantize import extract_field
from ..tree.split_search import (
    compute_gain_noise,
    get_candidate_thresholds,
    is_feature_allowed,
    is_searched,
    make_category_bitset,
    sort_categories,
)
from ..tree.workspace import COUNT, NO_SPLIT, NONE, SearchBuffers, TreeState
from .histogram import is_flushed_packed
from .jit.target import launch_bounds
from .jit.threads import MAX_WARPS, WARP_BITS, WARP_SIZE, u32, warp_argmax
from .jit.toolkit import cuda


@launch_bounds(256)
def find_best_splits(
    trees: TreeState,
    searches: SearchBuffers,
    sorted_histograms: Array,
    fields: Array,
    max_packed_rows: int,
) -> None:
    """Finalize the histograms of each job's node and sibling, and find their best splits.

    Args:
        trees: The state of the tree, or of a stack of trees.
        searches: Their search buffers. `pool` is updated, and `candidates` is the output.
        sorted_histograms: int64[thread block, channel, bin], a scratch buffer for a histogram with
            sorted categories.
        fields: FIELD[...], to unpack packed histograms.
        max_packed_rows: See `is_flushed_packed`.
    """
    categories = cuda.shared.array(CATEGORICAL_HISTOGRAM_SIZE, np.int64)
    means = cuda.shared.array(CATEGORICAL_HISTOGRAM_SIZE, np.float64)
    n_features = len(searches.features)
    for task in range(
        cuda.blockIdx.x, get_tree_slice(trees).state[0].n_jobs * n_features, cuda.gridDim.x
    ):
        tree, search = get_tree_slice((trees, searches))
        index, feature = u32(task // n_features), u32(task % n_features)
        is_packed = is_flushed_packed(tree, tree.jobs[index], max_packed_rows)
        _finalize_histograms(
            tree, search, tree.jobs[index], search.features[feature], fields, is_packed
        )
        for side in range(u32(2)):
            tree, search, scratch = get_tree_slice((trees, searches, sorted_histograms))
            job, feature_info = tree.jobs[index], search.features[feature]
            node = job.sibling if side else job.node
            best = search.candidates[index, side, feature]
            if not (is_searched(tree, node) and is_feature_allowed(tree, search, node, feature)):
                if is_first_thread():
                    best.noisy_gain = NO_SPLIT
                continue
            first, slot = feature_info.histogram_offset, tree.nodes[node].slot
            histogram = search.pool[slot, :, first : first + feature_info.histogram_size]
            if feature_info.categorical:
                if is_first_thread():
                    sort_categories(histogram, categories, means, scratch[cuda.blockIdx.x])
                sync_threads()
                histogram = scratch[cuda.blockIdx.x, :, : feature_info.histogram_size]
            _find_best_threshold(tree.state[0], tree.nodes[node], feature_info, histogram, best)
            if is_first_thread():
                best.feature, best.noisy_gain = feature, best.proxy_gain
                if best.proxy_gain != NO_SPLIT:
                    best.noisy_gain *= compute_gain_noise(
                        tree.state[0], tree.nodes[node], feature_info
                    )
                best.category_bitset = (
                    make_category_bitset(categories, best.bin, feature_info.histogram_size)
                    if feature_info.categorical
                    else 0
                )
            sync_threads()


def _finalize_histograms(
    tree: TreeState,
    search: SearchBuffers,
    job: Record,
    feature_info: Record,
    fields: Array,
    is_packed: bool,
) -> None:
    """Make one feature's histogram cumulative, and subtract it from the parent's for the sibling.

    A cached root's histogram holds differences, which are added to its previous histogram.
    """
    is_cached, histogram_size = job.source != job.node, feature_info.histogram_size
    node_histogram = other_histogram = search.pool[u32(tree.nodes[job.node].slot)]
    if is_cached:
        other_histogram = search.root_cache.roots[u32(tree.state[0].output)]
    elif job.sibling != NONE:
        other_histogram = search.pool[u32(tree.nodes[job.sibling].slot)]
    has_other = is_cached or job.sibling != NONE
    for source_channel in range(1 if is_packed else len(node_histogram)):
        carry = 0
        for index in get_strided_range(histogram_size):
            element, is_in_range = feature_info.histogram_offset + index, index < histogram_size
            cumulative = node_histogram[source_channel, element] if is_in_range else 0
            exclusive_sum, total = exclusive_scan(cumulative)
            cumulative += carry + exclusive_sum
            carry += total
            channel = source_channel
            stop = (len(node_histogram) if is_packed else source_channel + 1) * is_in_range
            while channel < stop:
                value = extract_field(cumulative, fields[channel]) if is_packed else cumulative
                previous = other_histogram[channel, element] if has_other else 0
                node_histogram[channel, element] = previous + value if is_cached else value
                if has_other:
                    other_histogram[channel, element] = (
                        previous + value if is_cached else previous - value
                    )
                channel += 1
    sync_threads()


def _find_best_threshold(
    state: Record, node: Record, feature_info: Record, histogram: Array, best: Record
) -> None:
    """Write the best proxy gain, bin and missing direction in `histogram` to `best`.

    Ties prefer missing values to the right, and then the lowest bin.
    """
    warp_gains = cuda.shared.array(MAX_WARPS, np.float64)
    warp_indices = cuda.shared.array(MAX_WARPS, np.int32)
    thread, histogram_size = int64(cuda.threadIdx.x), feature_info.histogram_size
    best_gain, best_index = NO_SPLIT, 0
    first, step = get_candidate_thresholds(state, node, feature_info)
    for missing_right in range(1 if histogram[COUNT, MISSING_BIN] else 0, -1, -1):
        candidate_bin = first + thread * step
        while candidate_bin < histogram_size - 1 + step:
            bin = u32(min(candidate_bin, histogram_size - 1))
            proxy = compute_proxy_gain(
                state, node, feature_info.monotone_type, histogram, bin, missing_right
            )
            if proxy > best_gain:
                best_gain, best_index = proxy, (1 - missing_right) * histogram_size + bin
            candidate_bin += cuda.blockDim.x * step
    best_gain, best_index = warp_argmax(best_gain, best_index, WARP_SIZE)
    if cuda.laneid == 0:
        warp_gains[thread >> WARP_BITS], warp_indices[thread >> WARP_BITS] = best_gain, best_index
    sync_threads()
    if thread < WARP_SIZE:
        warp = min(thread, (cuda.blockDim.x >> WARP_BITS) - 1)
        best_gain, best_index = warp_argmax(warp_gains[warp], warp_indices[warp], WARP_SIZE)
    if is_first_thread():
        best.proxy_gain, best.missing_right = best_gain, int64(best_index < histogram_size)
        best.bin = best_index if best_index < histogram_size else best_index - histogram_size
