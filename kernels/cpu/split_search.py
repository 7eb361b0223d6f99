"""Finds a node's best split among the features of one feature block."""

import math
from typing import Any

import numpy as np

from ..layout import (
    CATEGORICAL_HISTOGRAM_SIZE,
    ENTROPY,
    HISTOGRAM_ALIGNMENT,
    MISSING_BIN,
    Array,
    Record,
)
from ..tree.gain import (
    compute_bounded_gain,
    compute_constraint_slack,
    compute_contrast,
    compute_proxy_gain,
    uses_contrast,
)
from ..tree.split_search import (
    compute_gain_noise,
    get_candidate_thresholds,
    is_every_feature_allowed,
    is_feature_allowed,
    make_category_bitset,
    sort_categories,
)
from ..tree.workspace import COUNT, FIRST_GRADIENT, HESSIAN, NO_SPLIT, SearchBuffers, TreeState
from .jit.intrinsics import allocate_stack_array
from .jit.simd import broadcast, get_lane_indices, reduce_max, where
from .packed_histogram import count_planes, read_element, read_vector, unpack_histogram
from .screening import can_screen, make_screening_context, tighten_bounds
from .workspace import SORTED, STRIDED, UNPACKED

type ScanRange = tuple[int, int, int]  # first element, last element (inclusive), `missing_right`
type HistogramView = tuple[Array, Array, int, int]  # histogram, fields, first element, length

_SCREENING_BATCH = 64  # features screened together; the highest bound is searched first


def find_best_split(
    tree: TreeState,
    search: SearchBuffers,
    node: int,
    fields: Array,
    channel_fields: Array,
    block: Record,
    scratch_histograms: Array,
    best: Record,
) -> None:
    """Write the best split of `node` in `block` to `best`. Ties go to the lowest feature index.

    Args:
        tree: The tree being grown.
        search: The features, the interaction constraints and the histogram pool.
        node: The index of the node.
        fields: FIELD[channel], the format of the node's histogram.
        channel_fields: FIELD[channel], the format of an unpacked histogram.
        block: The FEATURE_BLOCK record.
        scratch_histograms: This thread's `Scratch.feature_histograms`.
        best: Output CANDIDATE record. Its `noisy_gain` is NO_SPLIT if no split is valid.
    """
    state, node_info = tree.state[0], tree.nodes[node]
    histogram = search.pool[node_info.slot]
    bounds = allocate_stack_array(_SCREENING_BATCH, np.float64)
    screen = make_screening_context(
        state, histogram, fields, block.histogram_offset + block.histogram_size - 1
    )
    allows_all = is_every_feature_allowed(state, search.interactions)
    best.noisy_gain, stop = NO_SPLIT, block.first_feature + block.n_features
    for first in range(block.first_feature, stop, _SCREENING_BATCH):
        features, top_index = search.features[first : min(first + _SCREENING_BATCH, stop)], 0
        for index in range(len(features)):
            is_candidate = allows_all or is_feature_allowed(tree, search, node, first + index)
            bounds[index] = math.inf if is_candidate else NO_SPLIT
        if can_screen(state, screen):
            tighten_bounds(state, screen, histogram, fields, features, bounds)
        for index in range(len(features)):
            if state.split_noise and 0 < bounds[index] < math.inf:
                bounds[index] *= compute_gain_noise(state, node_info, features[index])
            top_index = index if bounds[index] > bounds[top_index] else top_index
        for rank in range(len(features)):
            index = top_index if rank == 0 else rank - (rank <= top_index)
            if bounds[index] >= max(best.noisy_gain, 0.0):
                feature_info = features[index]
                view = histogram, fields, feature_info.histogram_offset, feature_info.histogram_size
                search_feature(
                    state,
                    node_info,
                    feature_info,
                    first + index,
                    view,
                    channel_fields,
                    scratch_histograms,
                    best,
                )


def search_feature(
    state: Record,
    node: Record,
    feature_info: Record,
    feature: int,
    view: HistogramView,
    channel_fields: Array,
    scratch_histograms: Array,
    best: Record,
) -> None:
    """Replace `best` with the best split of `feature`, if that is better or wins the tie.

    Args:
        state: The grower's state record.
        node: The NODE record.
        feature_info: The FEATURE record.
        feature: The index of the feature. The lower index wins a tie.
        view: The feature's range of the node's cumulative histogram.
        channel_fields: FIELD[channel], the format of an unpacked histogram.
        scratch_histograms: This thread's `Scratch.feature_histograms`.
        best: The best CANDIDATE record so far, updated in place.
    """
    categories = allocate_stack_array(CATEGORICAL_HISTOGRAM_SIZE, np.int64)
    histogram, fields, start, histogram_size = view
    first, step = get_candidate_thresholds(state, node, feature_info)
    if step > 1:
        histogram_size = _copy_strided(
            histogram, fields, feature_info, first, step, scratch_histograms[STRIDED]
        )
        histogram, start = scratch_histograms[STRIDED], 0
    if feature_info.categorical or state.criterion >= ENTROPY:
        unpack_histogram(histogram, fields, start, histogram_size, scratch_histograms[UNPACKED])
        histogram, start, fields = scratch_histograms[UNPACKED], 0, channel_fields
    if feature_info.categorical:
        means = allocate_stack_array(CATEGORICAL_HISTOGRAM_SIZE, np.float64)
        sort_categories(
            histogram[:, :histogram_size], categories, means, scratch_histograms[SORTED]
        )
        histogram = scratch_histograms[SORTED]

    best_proxy, best_element, best_missing_right = NO_SPLIT, 0, 0
    for missing_right in range(1 if read_element(histogram, fields[COUNT], start) else 0, -1, -1):
        scan_range = (start, start + histogram_size - 1, missing_right)
        if uses_contrast(state):
            proxy, element = _scan_unconstrained(state, histogram, fields, scan_range)
        elif state.constrained:
            proxy, element = _scan_constrained(
                state, node, feature_info.monotone_type, histogram, fields, scan_range
            )
        else:
            proxy, element = _scan_scalar(
                state, node, feature_info, histogram[:, :histogram_size], missing_right
            )
        if proxy > best_proxy:
            best_proxy, best_element, best_missing_right = proxy, element, missing_right
    if best_proxy == NO_SPLIT:
        return
    noisy_gain = best_proxy * compute_gain_noise(state, node, feature_info)
    if noisy_gain > best.noisy_gain or (noisy_gain == best.noisy_gain and feature < best.feature):
        best.noisy_gain, best.proxy_gain = noisy_gain, best_proxy
        best.feature, best.missing_right = feature, best_missing_right
        best.bin = min(first + (best_element - 1) * step, feature_info.histogram_size - 1)
        best.category_bitset = (
            make_category_bitset(categories, best_element, histogram_size)
            if feature_info.categorical
            else 0
        )


def _copy_strided(
    histogram: Array, fields: Array, feature_info: Record, first: int, step: int, strided: Array
) -> int:
    """Copy the missing bin and every `step`th entry from `first` to `strided`. Return the count.

    The last entry is repeated to fill a vector.
    """
    last = feature_info.histogram_size - 1
    n_strided = (
        (last - first - 1) // step + 2
    ) // HISTOGRAM_ALIGNMENT * HISTOGRAM_ALIGNMENT + HISTOGRAM_ALIGNMENT
    for plane in range(count_planes(fields)):
        source, target = histogram[plane, feature_info.histogram_offset :], strided[plane]
        target[MISSING_BIN] = source[MISSING_BIN]
        for element in range(1, n_strided):
            target[element] = source[min(first + (element - 1) * step, last)]
    return n_strided


def _scan_scalar(
    state: Record, node: Record, feature_info: Record, histogram: Array, missing_right: int
) -> tuple[float, int]:
    """Return the best proxy gain and the first index that attains it, for any criterion."""
    best, best_element = NO_SPLIT, 0
    for element in range(1, histogram.shape[1]):
        if element == 1 or histogram[COUNT, element] != histogram[COUNT, element - 1]:
            proxy = compute_proxy_gain(
                state, node, feature_info.monotone_type, histogram, element, missing_right
            )
            if proxy > best:
                best, best_element = proxy, element
    return best, best_element


def _scan_unconstrained(
    state: Record, histogram: Array, fields: Array, scan_range: ScanRange
) -> tuple[float, int]:
    """Return what `_scan_scalar` would, using SIMD, for unconstrained Newton and Gini gains.

    The missing bin is evaluated too. That is harmless: it only ties with the last bin of the scan
    that sends missing values right.
    """
    best = broadcast(NO_SPLIT, HISTOGRAM_ALIGNMENT), broadcast(0, HISTOGRAM_ALIGNMENT)
    for element in range(scan_range[0], scan_range[1] + 1, HISTOGRAM_ALIGNMENT):
        hessians = _read_child_sums(histogram, fields[HESSIAN], scan_range, element)
        left_weight, right_weight = hessians[0] + state.scaled_l2, hessians[1] + state.scaled_l2
        left, right = _read_child_sums(histogram, fields[FIRST_GRADIENT], scan_range, element)
        proxy = compute_contrast(left, right, left_weight, right_weight)
        for channel in range(FIRST_GRADIENT + 1, len(fields)):
            left, right = _read_child_sums(histogram, fields[channel], scan_range, element)
            proxy = proxy + compute_contrast(left, right, left_weight, right_weight)
        margin = compute_constraint_slack(
            state, _read_child_sums(histogram, fields[COUNT], scan_range, element), hessians
        )
        best = _update_best(
            best, where(margin < 0, NO_SPLIT, proxy / (left_weight * right_weight)), element
        )
    return _reduce_best(best, scan_range)


def _scan_constrained(
    state: Record,
    node: Record,
    monotone_type: int,
    histogram: Array,
    fields: Array,
    scan_range: ScanRange,
) -> tuple[float, int]:
    """Return what `_scan_scalar` would, using SIMD, under L1 or monotone constraints.

    The missing bin must be excluded as a threshold.
    """
    best = broadcast(NO_SPLIT, HISTOGRAM_ALIGNMENT), broadcast(0, HISTOGRAM_ALIGNMENT)
    for element in range(scan_range[0], scan_range[1] + 1, HISTOGRAM_ALIGNMENT):
        hessians = _read_child_sums(histogram, fields[HESSIAN], scan_range, element)
        margin = compute_constraint_slack(
            state, _read_child_sums(histogram, fields[COUNT], scan_range, element), hessians
        )
        margin = where(get_lane_indices(margin) + element == scan_range[0], -1, margin)
        proxy = broadcast(0.0, HISTOGRAM_ALIGNMENT)
        for field in fields[FIRST_GRADIENT:]:
            gain, value_increase = compute_bounded_gain(
                state, node, _read_child_sums(histogram, field, scan_range, element), hessians
            )
            proxy, margin = proxy + gain, where(monotone_type * value_increase < 0, -1, margin)
        best = _update_best(
            best, where(margin < 0, NO_SPLIT, where(proxy > 0, proxy, 0.0)), element
        )
    return _reduce_best(best, scan_range)


def _update_best(best: Any, proxies: Any, element: int) -> Any:
    """Return `best` updated with the gains `proxies` of the vector that starts at `element`.

    `best` holds each lane's best gain so far, and the start of the vector that produced it.
    """
    return max(best[0], proxies), where(proxies > best[0], element, best[1])


def _reduce_best(best: Any, scan_range: ScanRange) -> tuple[float, int]:
    """Return the maximum gain over the lanes, and its first index relative to the scan's start."""
    best_proxy = reduce_max(best[0])
    negated_indices = scan_range[0] - best[1] - get_lane_indices(best[1])
    return best_proxy, -reduce_max(where(best[0] == best_proxy, negated_indices, -scan_range[1]))


def _read_child_sums(
    histogram: Array, field: Record, scan_range: ScanRange, element: int
) -> tuple[int, int]:
    """Return the left and right sums of `field`, for the vector of thresholds from `element`."""
    missing_element, last, missing_right = scan_range
    missing_sum = missing_right * read_element(histogram, field, missing_element)
    sums = read_vector(histogram, field, element)
    return sums - missing_sum, (read_element(histogram, field, last) + missing_sum) - sums
