"""Partitions the features into blocks. One thread builds and searches a block's histogram."""

import numpy as np

from ...kernels.cpu.workspace import FEATURE_BLOCK
from ...kernels.layout import NEWTON, HostArray
from ...kernels.tree.workspace import BUNDLE_ALIGNMENT, FIRST_GRADIENT
from .base import GrowthTask, get_group_size

TABLE_WORDS = 2**15  # keeps a feature block's table of packed sums in the L2 cache


def cut_feature_blocks(
    task: GrowthTask, first_features: HostArray, bundle_bins: int, n_threads: int
) -> tuple[HostArray, HostArray, int]:
    """Return large feature blocks, small ones, and the size in words of a thread's sum table.

    The small blocks are numerous enough to occupy `n_threads` threads.
    """
    n_planes = 2 if task.settings.criterion == NEWTON else task.n_channels - FIRST_GRADIENT
    if task.binned.sparse is not None:
        blocks = _cut_sparse_blocks(task, n_planes, n_threads)
        return blocks, blocks, n_planes * int(blocks["histogram_size"].max())
    bundle_words = n_planes * bundle_bins
    large, small = (
        _cut_dense_blocks(task, first_features, bundle_words, min_blocks)
        for min_blocks in (1, n_threads)
    )
    return large, small, bundle_words * (int(large["n_bundles"].max()) + BUNDLE_ALIGNMENT)


def _cut_dense_blocks(
    task: GrowthTask, first_features: HostArray, bundle_words: int, min_blocks: int
) -> HostArray:
    """Cut the feature groups into cache-sized blocks, aiming for at least `min_blocks`.

    `first_features` holds the first feature of each bundle.
    """
    n_bundles, size = len(first_features), get_group_size(len(first_features))
    n_cuts = max(-(-size * bundle_words // TABLE_WORDS), -(-min_blocks * size // n_bundles))
    cuts = np.arange(0, size, BUNDLE_ALIGNMENT * -(-size // (BUNDLE_ALIGNMENT * n_cuts)))
    first_bundles = (np.arange(0, n_bundles, size)[:, None] + cuts).ravel()
    first_bundles = first_bundles[first_bundles < n_bundles]
    blocks = _build_blocks(first_features[first_bundles], task)
    blocks["group"], blocks["first_bundle"] = np.divmod(first_bundles, size)
    blocks["n_bundles"] = np.diff(first_bundles, append=n_bundles)
    return blocks


def _cut_sparse_blocks(task: GrowthTask, n_planes: int, n_threads: int) -> HostArray:
    """Cut the features into few blocks, because each block searches every row for its entries."""
    n_blocks = n_threads * -(-task.histogram_size * n_planes // (32 * TABLE_WORDS * n_threads))
    bin_offsets = np.arange(n_blocks) * task.histogram_size // n_blocks
    return _build_blocks(
        np.unique(np.searchsorted(task.features["histogram_offset"], bin_offsets, "right") - 1),
        task,
    )


def _build_blocks(first_features: HostArray, task: GrowthTask) -> HostArray:
    """Return the FEATURE_BLOCK records of the blocks that start at `first_features`."""
    blocks = np.zeros(len(first_features), FEATURE_BLOCK)
    blocks["first_feature"] = first_features
    blocks["n_features"] = np.diff(first_features, append=len(task.features))
    blocks["histogram_offset"] = task.features["histogram_offset"][first_features]
    blocks["histogram_size"] = np.diff(blocks["histogram_offset"], append=task.histogram_size)
    return blocks
