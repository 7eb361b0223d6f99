"""Compact histograms of one feature, restricted to the bins that contain rows of a node."""

import numpy as np

from ..layout import HISTOGRAM_ALIGNMENT, MISSING_BIN, Array, Record, int64
from ..tree.quantize import extract_field
from ..tree.workspace import QuantizedGradients
from .bitmaps import WORD_BITS, list_set_bits
from .jit.intrinsics import allocate_stack_array
from .jit.simd import broadcast, get_even_lanes, get_odd_lanes, load, store

MAX_BINS = 2**16
CHANNEL_LANES = 4  # channels that are summed as one vector
_N_WORDS, _TILE_SIZE = MAX_BINS // WORD_BITS, CHANNEL_LANES * HISTOGRAM_ALIGNMENT


def unpack_rows(rows: Array, quantized: QuantizedGradients, addends: Array) -> None:
    """Unpack the quantized gradients of `rows` into one value per histogram channel.

    `addends[channel // CHANNEL_LANES, i, channel % CHANNEL_LANES]` receives that of `rows[i]`.
    """
    for field in quantized.fields:
        word_row, word_offset = divmod(0 if len(quantized.labels) else field.plane, quantized.width)
        words = quantized.values[word_row, word_offset:]
        values = addends[field.channel // CHANNEL_LANES, :, field.channel % CHANNEL_LANES]
        for index in range(len(rows)):
            value = extract_field(words[rows[index] * quantized.width], field)
            if len(quantized.labels):
                value *= quantized.labels[rows[index]] == field.plane
            values[index] = value if field.is_first_in_channel else values[index] + value


def build_occupied_histogram(
    rows: Array,
    column: Array,
    feature_info: Record,
    addends: Array,
    tables: Array,
    histogram: Array,
    bins: Array,
) -> int:
    """Build the cumulative histogram of the missing and occupied bins, and return their count.

    Args:
        rows: The node's row indices, into `column` and `addends`.
        column: [row], the feature's bins.
        feature_info: The FEATURE record.
        addends: The output of `unpack_rows`.
        tables: Two scratch buffers. `tables[0]` must be all zero, and is zero again on return.
        histogram: Output int64[channel, element], padded to full vectors.
        bins: Output uint16[element], the original bin of each histogram entry.
    """
    occupied = allocate_stack_array(_N_WORDS, np.int64)
    n_words = -(-feature_info.n_bins // WORD_BITS)
    table, prefix_sums, n_bins = tables[0], tables[1], 0
    for word in range(1, n_words):
        occupied[word] = 0
    # A category bitset refers to histogram indices, so a categorical feature keeps all its bins.
    occupied[0] = (1 << feature_info.n_bins) - 1 if feature_info.categorical else 1 << MISSING_BIN
    for group in range(len(addends)):
        values = addends[group]
        for row in rows:
            bin = int64(column[row])
            occupied[bin >> 6] |= 1 << (bin & 63)
            row_values = load(values, CHANNEL_LANES * int64(row), CHANNEL_LANES)
            store(
                table,
                CHANNEL_LANES * bin,
                load(table, CHANNEL_LANES * bin, CHANNEL_LANES) + row_values,
            )
        total, n_bins = broadcast(0, CHANNEL_LANES), list_set_bits(occupied[:n_words], bins)
        for element in range(n_bins):
            total = total + load(table, CHANNEL_LANES * int64(bins[element]), CHANNEL_LANES)
            store(table, CHANNEL_LANES * int64(bins[element]), broadcast(0, CHANNEL_LANES))
            store(prefix_sums, CHANNEL_LANES * element, total)
        for padding in range(HISTOGRAM_ALIGNMENT):
            store(prefix_sums, CHANNEL_LANES * (n_bins + padding), total)
        _transpose_channels(
            prefix_sums, get_padded_length(feature_info, n_bins), histogram[CHANNEL_LANES * group :]
        )
    return n_bins


def _transpose_channels(prefix_sums: Array, histogram_size: int, histogram: Array) -> None:
    """Transpose the flat `prefix_sums[element, channel]` to `histogram[channel, element]`."""
    for element in range(0, histogram_size, HISTOGRAM_ALIGNMENT):
        tile = load(prefix_sums, CHANNEL_LANES * element, _TILE_SIZE)
        even, odd = get_even_lanes(tile), get_odd_lanes(tile)
        store(histogram[0], element, get_even_lanes(even))
        store(histogram[1], element, get_even_lanes(odd))
        store(histogram[2], element, get_odd_lanes(even))
        store(histogram[3], element, get_odd_lanes(odd))


def get_padded_length(feature_info: Record, n_bins: int) -> int:
    """Return the histogram length for `n_bins` bins, rounded up to full vectors.

    A categorical feature needs one more entry, as its sorted histogram starts with an empty one.
    """
    return -(-(n_bins + feature_info.categorical) // HISTOGRAM_ALIGNMENT) * HISTOGRAM_ALIGNMENT
