"""Flushes a table of packed sums into a cumulative histogram before a bit field can overflow."""

import numpy as np

from ..layout import HISTOGRAM_ALIGNMENT, Array, Record, SparseBins
from ..tree.quantize import extract_field
from ..tree.workspace import BUNDLE_ALIGNMENT
from .jit.intrinsics import allocate_stack_array
from .jit.simd import (
    broadcast,
    get_even_lanes,
    get_lane_indices,
    get_last_lane,
    inclusive_scan,
    load,
    store,
    where,
)
from .workspace import ENDS, MAX_CODES, ORDER, FeatureGroups

_PAIR_LANES = 2 * HISTOGRAM_ALIGNMENT
_N_PREFIX_SUMS = MAX_CODES + 1


def flush_dense(
    table: Array, width: int, features: Array, block: Record, groups: FeatureGroups, packed: Array
) -> None:
    """Write one plane of `table` to `packed` as per-feature prefix sums, and zero that plane.

    Args:
        table: The packed sums, offset to the plane's first element.
        width: The stride of the plane in `table`: 1, or 2 if two planes are interleaved.
        features: FEATURE[feature].
        block: The FEATURE_BLOCK record that `table` covers.
        groups: The location and bundle decoder of each feature.
        packed: Output int64[element of the block].
    """
    stop = block.first_feature + block.n_features
    for feature in range(block.first_feature, stop):
        feature_info, location = features[feature], groups.locations[feature]
        source = (location.bundle - block.first_bundle) * groups.histogram_size
        target = feature_info.histogram_offset - block.histogram_offset
        if location.n_codes == 0:
            _flush_prefix_sums(table, source, width, feature_info.histogram_size, packed, target)
            continue
        sums = packed[target : target + feature_info.histogram_size]
        decoder = groups.decoders[location.decoder]
        _decode_feature(table, source, width, location.n_codes, decoder, sums)
        if feature + 1 == stop or groups.locations[feature + 1].bundle != location.bundle:
            for code in range(location.n_codes):
                table[(source + code) * width] = 0
    for bundle in range(
        block.n_bundles, -(-block.n_bundles // BUNDLE_ALIGNMENT) * BUNDLE_ALIGNMENT
    ):
        table[bundle * groups.histogram_size * width] = 0  # padding bundles add to bin 0


def _decode_feature(
    table: Array, source: int, width: int, n_codes: int, decoder: Array, sums: Array
) -> None:
    """Write a bundled feature's prefix sums to `sums`, from the per-code sums of its bundle."""
    prefix_sums = allocate_stack_array(_N_PREFIX_SUMS, np.int64)
    prefix_sums[0] = total = 0
    for index in range(n_codes):
        total += table[(source + decoder[ORDER, index]) * width]
        prefix_sums[index + 1] = total
    for element in range(len(sums)):
        sums[element] = prefix_sums[decoder[ENDS, element]]


def flush_sparse(
    table: Array,
    width: int,
    features: Array,
    block: Record,
    sparse: SparseBins,
    total: int,
    packed: Array,
) -> None:
    """Flush as `flush_dense` does, for a sparse table.

    `total` is the plane's sum over all rows. Rows with no stored entry are added to the zero bin.
    """
    for feature in range(block.first_feature, block.first_feature + block.n_features):
        offset = features[feature].histogram_offset - block.histogram_offset
        histogram_size = features[feature].histogram_size
        zero_bin_sum = total - _flush_prefix_sums(
            table, offset, width, histogram_size, packed, offset
        )
        for element in range(offset + sparse.zero_bins[feature], offset + histogram_size):
            packed[element] += zero_bin_sum


def _flush_prefix_sums(
    table: Array, source: int, width: int, histogram_size: int, packed: Array, target: int
) -> int:
    """Write the prefix sums of one feature to `packed[target:]`, and return the total.

    The `histogram_size` sums are read from `table[source * width :: width]`, and reset to zero.
    """
    total = 0
    for element in range(0, histogram_size, HISTOGRAM_ALIGNMENT):
        if width == 1:
            sums = inclusive_scan(load(table, source + element, HISTOGRAM_ALIGNMENT))
            store(table, source + element, broadcast(0, HISTOGRAM_ALIGNMENT))
        else:
            pairs = load(table, 2 * (source + element), _PAIR_LANES)
            sums = inclusive_scan(get_even_lanes(pairs))
            store(table, 2 * (source + element), where(get_lane_indices(pairs) & 1 == 0, 0, pairs))
        store(packed, target + element, sums + total)
        total += get_last_lane(sums)
    return total


def unpack_field(
    packed: Array,
    histogram_size: int,
    field: Record,
    is_first_flush: bool,
    target: Array,
    histogram_offset: int,
) -> None:
    """Add one bit field of `packed` to its channel of the histogram `target`.

    On the first flush, the first field of a channel overwrites the channel instead.
    """
    sums = target[field.channel, histogram_offset:]
    should_add = not (is_first_flush and field.is_first_in_channel)
    for element in range(0, histogram_size, HISTOGRAM_ALIGNMENT):
        field_sums = extract_field(load(packed, element, HISTOGRAM_ALIGNMENT), field)
        store(
            sums,
            element,
            field_sums + load(sums, element, HISTOGRAM_ALIGNMENT) if should_add else field_sums,
        )
