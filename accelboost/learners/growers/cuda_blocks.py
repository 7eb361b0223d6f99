"""Partitions a dense table's histogram into feature blocks that fit in GPU shared memory."""

import itertools

import numpy as np

from ...kernels.cuda.histogram import FEATURE_BLOCK
from ...kernels.layout import HostArray
from ...kernels.tree.workspace import BUNDLE_ALIGNMENT, GROUP_SIZE
from .base import GrowthTask, get_group_size


def cut_feature_blocks(task: GrowthTask, field_planes: HostArray, max_words: int) -> HostArray:
    """Return FEATURE_BLOCK records whose histograms take at most `max_words` words each.

    Each feature group is split by planes first, then by features, and finally by bins.
    """
    n_planes, blocks = int(field_planes[-1]) + 1, []
    size = get_group_size(len(task.features))
    for group, first_feature in enumerate(range(0, len(task.features), size)):
        feature_info = task.features[first_feature : first_feature + size]
        n_bins = -(-int(feature_info["n_bins"].max()) // 4) * 4
        max_bundles = min(max_words // n_bins, 2 * len(feature_info) - 1, GROUP_SIZE)
        bundle_bits = max(max_bundles, BUNDLE_ALIGNMENT).bit_length() - 1
        n_bundles, bin_capacity = 2**bundle_bits, (max_words >> bundle_bits) // 4 * 4
        block_bins, block_planes = min(n_bins, bin_capacity), max(bin_capacity // n_bins, 1)
        for bundle, plane, bin in itertools.product(
            range(0, len(feature_info), n_bundles),
            range(0, n_planes, block_planes),
            range(0, n_bins, block_bins),
        ):
            first_field, stop_field = np.searchsorted(field_planes, [plane, plane + block_planes])
            n_features = min(n_bundles, len(feature_info) - bundle)
            blocks.append(
                (
                    group,
                    bundle,
                    first_feature + bundle,
                    n_features,
                    bundle_bits,
                    bin,
                    min(block_bins, n_bins - bin),
                    plane,
                    min(block_planes, n_planes - plane),
                    first_field,
                    stop_field - first_field,
                )
            )
    return np.array(blocks, FEATURE_BLOCK)
