"""The parts of the split search that both devices share. Each function handles one node."""

import numpy as np

from ..jit.primitives import multiply
from ..jit.scalar_api import exp
from ..layout import MISSING_BIN, NEWTON, Array, Record, int64
from ..ops.hashing import HASH_RANGE, hash32, permute_index
from ..ops.routing import find_lower_bound, is_in_bitset
from .gain import compute_gain, get_child_sums
from .planning import is_splittable
from .workspace import (
    COUNT,
    FIRST_GRADIENT,
    HESSIAN,
    LEFT,
    NO_SPLIT,
    NONE,
    TOTAL,
    SearchBuffers,
    TreeState,
)

# Categories are sorted as if each had this many additional rows at the node's mean.
CATEGORY_PRIOR_ROWS = 10.0


def is_feature_allowed(tree: TreeState, search: SearchBuffers, node: int, feature: int) -> bool:
    """Return whether column sampling and interaction constraints let `node` split on `feature`."""
    sizes = tree.state[0].n_features, tree.state[0].n_sampled_features
    if not is_feature_sampled(tree.nodes[node].seed, search.features[feature].model_index, sizes):
        return False
    if tree.state[0].max_path_columns:
        return _is_allowed_on_path(tree, search.features, node, search.features[feature].column)
    for word in range(len(search.interactions)):
        allowed_sets = search.interactions[word, feature]
        ancestor = tree.nodes[node].parent
        while ancestor != NONE:
            allowed_sets &= search.interactions[word, tree.splits[ancestor].feature]
            ancestor = tree.nodes[ancestor].parent
        if allowed_sets:
            return True
    return len(search.interactions) == 0


def is_feature_sampled(node_seed: int, model_index: int, sizes: tuple[int, int]) -> bool:
    """Return whether a feature is in a node's column sample."""
    n_features, n_sampled = sizes
    return n_sampled >= n_features or permute_index(node_seed, model_index, n_features) < n_sampled


def is_every_feature_allowed(state: Record, interactions: Array) -> bool:
    """Return whether neither column sampling nor interaction constraints are active."""
    return state.n_sampled_features >= state.n_features and not (
        state.max_path_columns or len(interactions)
    )


def _is_allowed_on_path(tree: TreeState, features: Array, node: int, column: int) -> bool:
    """Return whether `column` and those of the node's ancestors are within `max_path_columns`."""
    second_column = column if tree.state[0].max_path_columns == 1 else NONE
    ancestor = tree.nodes[node].parent
    while ancestor != NONE:
        ancestor_column = features[tree.splits[ancestor].feature].column
        if ancestor_column != column:
            if second_column != NONE and second_column != ancestor_column:
                return False
            second_column = ancestor_column
        ancestor = tree.nodes[ancestor].parent
    return True


def get_candidate_thresholds(state: Record, node: Record, feature_info: Record) -> tuple[int, int]:
    """Return `(first, step)`: the candidates are every `step`th bin from `first`, and the last."""
    step = 1
    if state.n_thresholds and not feature_info.categorical:
        while 2 * step * state.n_thresholds <= feature_info.n_bins:
            step *= 2
    return 1 + (hash32(node.seed, feature_info.model_index + 2) & (step - 1)), step


def compute_gain_noise(state: Record, node: Record, feature_info: Record) -> float:
    """Return the random factor for a feature's best proxy gain, when a node compares features."""
    if state.split_noise == 0:
        return 1.0
    return exp(
        multiply(
            state.split_noise / HASH_RANGE, np.float64(hash32(~node.seed, feature_info.model_index))
        )
    )


def is_searched(tree: TreeState, node: int) -> bool:
    """Return whether `node` needs a split search. The root always does: its totals are unknown."""
    return node != NONE and (node == 0 or is_splittable(tree, node))


def get_bin_sum(histogram: Array, channel: int, bin: int) -> int:
    """Return the sum of a single bin from a cumulative histogram."""
    return histogram[channel, bin] - (histogram[channel, bin - 1] if bin > 0 else 0)


def _compute_category_mean(histogram: Array, channel: int, bin: int) -> float:
    """Return a category's smoothed mean gradient, minus the node's mean gradient."""
    last = histogram.shape[1] - 1
    hessian = np.float64(get_bin_sum(histogram, HESSIAN, bin))
    expected = multiply(hessian, histogram[channel, last] / max(histogram[HESSIAN, last], 1))
    prior = multiply(CATEGORY_PRIOR_ROWS, max(histogram[HESSIAN, last], 1) / histogram[COUNT, last])
    return (get_bin_sum(histogram, channel, bin) - expected) / (hessian + prior)


def _find_max_variance_channel(histogram: Array) -> int:
    """Return the gradient channel whose category means have the largest weighted variance."""
    best_channel, max_variation = FIRST_GRADIENT, 0.0
    if len(histogram) > FIRST_GRADIENT + 1:
        for channel in range(FIRST_GRADIENT, len(histogram)):
            variation = 0.0
            for bin in range(histogram.shape[1]):
                mean = _compute_category_mean(histogram, channel, bin)
                variation += multiply(mean * mean, np.float64(get_bin_sum(histogram, HESSIAN, bin)))
            if variation > max_variation:
                best_channel, max_variation = channel, variation
    return best_channel


def sort_categories(
    histogram: Array, categories: Array, means: Array, sorted_histogram: Array
) -> None:
    """Sort a histogram's categories by mean gradient, so that the best subset is a threshold.

    Args:
        histogram: int64[channel, bin], cumulative, of one categorical feature.
        categories: Output, [position]: the bin that moved to each position, or NONE.
        means: [position], a scratch buffer for the sort keys.
        sorted_histogram: Output, int64[channel, position], cumulative.
    """
    for index in range(histogram.shape[1]):
        categories[index] = NONE
    n_categories = 0
    if histogram[COUNT, histogram.shape[1] - 1] > 0:
        channel = _find_max_variance_channel(histogram)
        for bin in range(histogram.shape[1]):
            if get_bin_sum(histogram, COUNT, bin) > 0:
                mean = _compute_category_mean(histogram, channel, bin)
                n_categories += 1
                index = n_categories  # position 0 represents the missing bin, and stays empty
                while index > 1 and means[index - 1] > mean:
                    categories[index], means[index] = categories[index - 1], means[index - 1]
                    index -= 1
                categories[index], means[index] = bin, mean
    for channel in range(len(histogram)):
        total = 0
        for index in range(histogram.shape[1]):
            if categories[index] != NONE:
                total += get_bin_sum(histogram, channel, categories[index])
            sorted_histogram[channel, index] = total


def make_category_bitset(categories: Array, position: int, histogram_size: int) -> int:
    """Return the bitset of the sorted `categories` after `position`, which go right."""
    category_bitset = 0
    for right_position in range(position + 1, histogram_size):
        if categories[right_position] != NONE:
            category_bitset |= 1 << int64(categories[right_position])
    return category_bitset


def select_best_candidate(tree: TreeState, node: int, candidates: Array) -> int:
    """Return the index of the best of `candidates`, the first among ties.

    If none is valid, the returned candidate is set to NO_SPLIT on feature 0.
    """
    best_index, searched = 0, is_searched(tree, node)
    for index in range(1, len(candidates) if searched else 0):
        if candidates[index].noisy_gain > candidates[best_index].noisy_gain:
            best_index = index
    if not searched or candidates[best_index].noisy_gain == NO_SPLIT:
        candidates[best_index].noisy_gain, candidates[best_index].feature = NO_SPLIT, 0
    return best_index


def apply_split(
    tree: TreeState, node: int, best: Record, feature_info: Record, histogram: Array
) -> None:
    """Store `best` as the split of `node`, if it is valid and its gain is sufficient.

    Args:
        tree: Updated with the node's split, gain and left sums, and with the root's totals.
        node: The node's index.
        best: The node's best CANDIDATE.
        feature_info: The FEATURE record of `best.feature`.
        histogram: int64[channel, bin], cumulative, of that feature.
    """
    state = tree.state[0]
    totals, left_sums = tree.sums[node, TOTAL], tree.sums[node, LEFT]
    if node == 0:
        for channel in range(len(totals)):
            totals[channel] = histogram[channel, feature_info.histogram_size - 1]
    if best.noisy_gain == NO_SPLIT or not is_splittable(tree, node):
        return
    gain = compute_gain(state, totals, best.proxy_gain)
    # A classification tree splits any impure node: the gain may come a level later, as in XOR.
    if state.criterion == NEWTON and not gain > state.min_split_gain:
        return

    tree.nodes[node].gain = max(gain, 0.0)
    split = tree.splits[node]
    split.feature, split.categorical = best.feature, feature_info.categorical != 0
    if feature_info.categorical:
        _apply_categorical_split(
            split, best.category_bitset, histogram, feature_info.n_bins, left_sums
        )
    else:
        _apply_numeric_split(split, best, histogram, feature_info.n_bins, left_sums)


def _apply_numeric_split(
    split: Record, best: Record, histogram: Array, n_bins: int, left_sums: Array
) -> None:
    """Set the threshold and missing direction of `split`, and write `left_sums`.

    If the node has no missing values, they go to the larger child.
    """
    for channel in range(len(left_sums)):
        left_sums[channel] = get_child_sums(histogram, channel, best.bin, best.missing_right)[0]
    first = last = min(best.bin, n_bins - 1)  # a padding element is equivalent to the last bin
    if last + 1 < n_bins and histogram[COUNT, last + 1] == histogram[COUNT, last]:
        last = find_lower_bound(histogram[COUNT], last + 1, n_bins, histogram[COUNT, last] + 1) - 1
    set_midpoint_threshold(split, first, last, n_bins)
    if histogram[COUNT, MISSING_BIN] > 0:
        split.missing_right = best.missing_right != 0
    else:
        split.missing_right = 2 * left_sums[COUNT] < histogram[COUNT, n_bins - 1]


def set_midpoint_threshold(split: Record, first: int, last: int, n_bins: int) -> None:
    """Set the threshold midway among bins `first` to `last`, which all give the same partition."""
    split.gap = 0 if last + 1 == n_bins else last - first
    split.bin = last - (int64(split.gap) + 1) // 2


def _apply_categorical_split(
    split: Record, category_bitset: int, histogram: Array, n_bins: int, left_sums: Array
) -> None:
    """Set the category bitset and missing direction of `split`, and write `left_sums`."""
    for channel in range(len(left_sums)):
        left_sums[channel] = 0
        for bin in range(n_bins):
            if not is_in_bitset(bin, category_bitset):
                left_sums[channel] += get_bin_sum(histogram, channel, bin)
    # Absent categories go to the larger child.
    if 2 * left_sums[COUNT] < histogram[COUNT, n_bins - 1]:
        for bin in range(n_bins):
            if get_bin_sum(histogram, COUNT, bin) == 0:
                category_bitset |= 1 << bin
    split.category_bitset = category_bitset
    split.missing_right = is_in_bitset(MISSING_BIN, category_bitset) != 0
