"""Records and buffers of the CPU's tree kernels, in addition to those in `tree.workspace`."""

from typing import NamedTuple

import numpy as np

from ..layout import Array, make_record_dtype
from ..tree.workspace import FLUSH_ROWS

MAX_CHUNK_ROWS = FLUSH_ROWS + 1

# The consecutive features that one task sums and searches, and the location of their bins.
FEATURE_BLOCK = make_record_dtype(
    group=np.int64,
    first_bundle=np.int64,
    n_bundles=np.int64,
    first_feature=np.int64,
    n_features=np.int64,
    histogram_offset=np.int64,
    histogram_size=np.int64,
)

# The location of a feature's bins in its group. A feature that shares a bundle has a decoder.
FEATURE_LOCATION = make_record_dtype(bundle=np.int64, n_codes=np.int64, decoder=np.int64)
MAX_CODES = 256
ORDER, ENDS = 0, 1  # second axis of `FeatureGroups.decoders`

LOCK, N_MERGED = 0, 1  # last axis of `Blocking.merge_counters`
# The second axis of `Scratch.feature_histograms`.
FEATURE_HISTOGRAM_SLOTS = STRIDED, UNPACKED, SORTED = 0, 1, 2


class FeatureGroups(NamedTuple):
    """The row-major bins from which histograms are built, and how to decode their bundles."""

    bins: Array  # [group, row, bundle]; empty for a sparse table
    histogram_size: int  # the stride between bundles in a table of packed sums
    locations: Array  # FEATURE_LOCATION[feature]
    # [decoder, ORDER]: the codes sorted by bin; [decoder, ENDS]: the cumulative code count per bin
    decoders: Array


class Blocking(NamedTuple):
    """Two partitions of the features into blocks, and the state for merging their histograms."""

    large_blocks: Array  # FEATURE_BLOCK[block], for a step that is parallel over rows
    small_blocks: Array  # FEATURE_BLOCK[block], for a step that is parallel over features
    min_large_step_rows: int  # the minimum row count of a step that uses `large_blocks`
    target_task_count: int  # per step
    merge_counters: Array  # int64[job, block, segment or total, LOCK or N_MERGED]; 0 between steps
    allows_packing: bool  # whether small nodes' histograms stay packed; see `packed_histogram`
    channel_fields: Array  # FIELD[channel], for a histogram that is not packed


class Scratch(NamedTuple):
    """The row bitmaps and per-thread scratch buffers of tree growth."""

    bitmaps: Array  # int64[n, word], for the nodes that have at least 1/n of the rows
    tables: Array  # int64[thread, word]; all zero between tasks
    packed: Array  # int64[thread, element]
    partial_histograms: Array  # int64[thread, channel, element]
    feature_histograms: Array  # int64[thread, slot, channel, element of one feature]
    rows: Array  # uint32[thread, left or right, row of a chunk]
