"""Record dtypes and buffers for tree growth on either device.

A tree grows in steps, each of which processes a batch of jobs. A job partitions a node's rows
between its children, builds one child's histogram, and finds both children's best splits.
"""

from typing import NamedTuple

import numpy as np

from ..layout import Array, make_record_dtype

NONE = -1  # no node, slot or feature

# For building histograms, a dense matrix's bins are stored row-major, in feature groups. A group
# holds several bundles. A bundle is one feature or, on the CPU, a few that share one code.
GROUP_SIZE = 32  # the maximum number of bundles in a group
BUNDLE_ALIGNMENT = 4  # groups are padded to a multiple of this

# A histogram is int64[channel, element]. The sums are cumulative over each feature's bins.
COUNT, HESSIAN, FIRST_GRADIENT = 0, 1, 2

# A row's quantized gradient, its hessian and a count of 1 are packed into 64-bit integers, so that
# one addition sums them all. The sums must be flushed into a histogram before the count can
# overflow. Every format has capacity for FLUSH_ROWS rows.
COUNT_BITS = 14
FLUSH_ROWS = 2**COUNT_BITS - 1

NO_SPLIT = -1.0  # the gain of an invalid split; all other gains are non-negative
CHANGED_ROWS_NODE = 1  # until the root is split, this node lists the rows with changed gradients
TOTAL, LEFT = 0, 1  # second axis of `TreeState.sums`
START, STOP = 0, 1  # second axis of `TreeState.spans`

# One bit field of the packed sums in `plane`, which adds to `channel`; see `extract_field`.
FIELD = make_record_dtype(
    plane=np.int64,
    shift=np.int64,
    mask=np.int64,
    channel=np.int64,
    bias=np.int64,  # added to the packed sum to make all its signed fields non-negative
    zero_point=np.int64,  # the offset that `bias` adds to this field
    is_first_in_channel=np.int64,  # whether it is the first field that adds to its channel
)

NODE = make_record_dtype(
    gain=np.float64,  # of its best split, or NO_SPLIT
    lower=np.float64,  # monotone constraints bound the values in its subtree
    upper=np.float64,
    seed=np.int64,  # seeds its column sample; depends only on the path from the root
    parent=np.int32,
    children=np.int32,  # as `SPLIT.left`, but set on expansion, before the split is committed
    depth=np.int32,
    slot=np.int32,  # the index of its histogram in the pool, or NONE
    bitmap=np.int32,  # on the CPU, the index of the bitmap of its rows, or NONE
    step=np.int32,  # the step that created it
)

# Build `node`'s histogram from its rows, and `sibling`'s by subtraction from their parent's.
JOB = make_record_dtype(
    node=np.int64,
    sibling=np.int64,
    source=np.int64,  # the node whose rows are summed: `node`, or CHANGED_ROWS_NODE
    first_chunk=np.int64,  # the parent's rows are partitioned in chunks
    n_chunks=np.int64,
    first_row_block=np.int64,  # the node's rows are summed in row blocks
    n_row_blocks=np.int64,
)

CANDIDATE = make_record_dtype(
    noisy_gain=np.float64,  # `proxy_gain` times the gain noise; NO_SPLIT if there is no candidate
    proxy_gain=np.float64,
    category_bitset=np.int64,
    feature=np.int64,
    bin=np.int64,
    missing_right=np.int64,
)

# The grower's state has these fields, after the tree parameters that are declared with a dtype.
STATE_FIELDS: dict[str, type] = {
    # Constraints on the tree.
    "criterion": np.int64,
    "constrained": np.int64,  # by L1 or monotonicity
    "max_depth": np.int64,
    "min_samples_split": np.int64,  # at least twice `min_samples_leaf`
    "max_leaves": np.int64,  # 0 for level-wise growth
    "n_features": np.int64,  # in the model
    "n_sampled_features": np.int64,  # features sampled for each node
    "max_path_columns": np.int64,  # distinct input columns on a path: 1, 2, or 0 for no limit
    "subsample_threshold": np.int64,  # a row is in the sample if its 32-bit hash is below this
    # Device-specific scheduling, which does not affect the tree.
    "n_rows": np.int64,
    "batch_size": np.int64,  # the maximum number of nodes expanded in one step
    "speculation_divisor": np.int64,  # remaining splits / this limits a best-first batch
    "chunk_rows": np.int64,
    "use_screening": np.int64,  # whether an upper bound on the gain may skip features
    # This tree's seed, and the penalties in the units of its integer sums.
    "seed": np.int64,
    "output": np.int64,  # its index in `RootCache`, or NONE
    "n_thresholds": np.int64,  # the minimum number of candidates per feature; 0 for all bins
    "gradient_bits": np.int64,  # each row's absolute gradient is at most 2**gradient_bits
    "gain_unit": np.float64,
    "scaled_l1": np.float64,
    "scaled_l2": np.float64,
    "scaled_min_hessian": np.int64,
    # Progress.
    "step": np.int64,
    "n_nodes": np.int64,
    "n_leaves": np.int64,
    "n_jobs": np.int64,
    "n_chunks": np.int64,
    "n_row_blocks": np.int64,
    "n_free_slots": np.int64,
    "n_bitmaps": np.int64,
    "n_pending": np.int64,
    "n_frontier": np.int64,
}


class TreeState(NamedTuple):
    """The state of a tree during growth."""

    state: Array  # one record; see STATE_FIELDS
    nodes: Array  # NODE[node]
    splits: Array  # SPLIT[node]
    sums: Array  # int64[node, TOTAL or LEFT, channel]
    spans: Array  # int64[node, START or STOP]: its range of the row order at `depth % 2`
    jobs: Array  # JOB[2 * batch_size]
    pending: Array  # unexpanded nodes that have a split: a stack, or a heap if best-first
    frontier: Array  # heap of a best-first tree's leaves
    slots: Array  # int32[2, slot]: the stack of free slots, and each slot's node or NONE


class PerTreeParameters(NamedTuple):
    """The parameters that differ from one tree to the next."""

    gradient_bits: int
    hessian_bits: int
    seed: int
    min_hessian: float  # per leaf
    output: int = NONE  # the index in `RootCache`; consecutive for the trees of a stack


class RootCache(NamedTuple):
    """Each output's previous root histogram, or empty arrays; see the module `root_cache`."""

    packed_gradients: Array  # int64[output, row]: each row's contribution; 0 outside the sample
    roots: Array  # int64[output, channel, element]


class SearchBuffers(NamedTuple):
    """The inputs and outputs of the split search."""

    features: Array  # FEATURE[feature]
    interactions: Array  # int64[word, feature]: a bit for each allowed set with the feature
    pool: Array  # int64[slot, channel, element]
    candidates: Array  # CANDIDATE[job, node or sibling, feature subset]
    root_cache: RootCache


class QuantizedGradients(NamedTuple):
    """Each row's contribution to a histogram, packed into 64-bit integers.

    A plane is a histogram of sums of such integers, and `fields` describes how to unpack the planes
    into channels. `values[p, row * width + j]` is added to plane `p * width + j`. With `labels`, a
    row has one packed value, which is added to the plane of its label.
    """

    values: Array
    labels: Array  # int32[row], or empty
    fields: Array  # FIELD[...], ordered by plane
    width: int  # 1 or 2
    n_planes: int
