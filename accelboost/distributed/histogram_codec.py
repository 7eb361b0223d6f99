"""A lossless histogram codec: delta encoding, zigzag encoding and bit packing, on the host.

Histograms hold cumulative sums, so their deltas are small. A block of 64 deltas is stored as one
64-bit word with the bit width of its widest delta, followed by that many words. Differences wrap
around, so any int64 values round-trip.

Dask does not compress messages by default, and would send several times as many bytes.
"""

import numpy as np

from ..kernels.layout import Array, int64

BLOCK_SIZE = 64  # equals the bits per word, so that every block ends on a word boundary
_PADDING_WORDS = 2  # follow the last block, because `add_packed` reads ahead


def count_max_words(n_values: int) -> int:
    """Return the maximum number of words that `pack_values` writes for `n_values`."""
    return -(-n_values // BLOCK_SIZE) * (BLOCK_SIZE + 1) + _PADDING_WORDS


def pack_values(values: Array, deltas: Array, words: Array) -> int:
    """Encode `values` into `words`, and return the number of words written.

    Args:
        values: int64 `[n_values]`.
        deltas: uint64 `[BLOCK_SIZE]`, a scratch buffer.
        words: Output, uint64, of length at least `count_max_words(n_values)`.
    """
    offset = previous = 0
    for start in range(0, len(values), BLOCK_SIZE):
        block = values[start : start + BLOCK_SIZE]
        bit_width = _compute_deltas(block, previous, deltas)
        words[offset] = bit_width
        _write_block(deltas, bit_width, words[offset + 1 :])
        offset, previous = offset + 1 + bit_width, block[len(block) - 1]
    words[offset] = words[offset + 1] = 0
    return offset + _PADDING_WORDS


def _compute_deltas(block: Array, previous: int, deltas: Array) -> int:
    """Store the zigzag-encoded deltas of `block`, zero-padded, and return their bit width."""
    deltas[0] = _encode_zigzag(block[0] - previous)
    for index in range(1, len(block)):
        deltas[index] = _encode_zigzag(block[index] - block[index - 1])
    for index in range(len(block), BLOCK_SIZE):
        deltas[index] = 0
    combined_bits, bit_width = np.uint64(0), 0
    for index in range(BLOCK_SIZE):
        combined_bits |= deltas[index]
    while combined_bits:
        combined_bits, bit_width = combined_bits >> np.uint64(1), bit_width + 1
    return bit_width


def _encode_zigzag(delta: int) -> np.uint64:
    """Move the sign to the lowest bit, so that small magnitudes have few significant bits."""
    return np.uint64((delta << 1) ^ (delta >> 63))


def _write_block(deltas: Array, bit_width: int, words: Array) -> None:
    """Pack a block of `deltas`, at `bit_width` bits each, into the first `bit_width` words."""
    buffer, n_buffered_bits, offset = np.uint64(0), 0, 0
    for index in range(BLOCK_SIZE):
        buffer |= deltas[index] << np.uint64(n_buffered_bits)
        if n_buffered_bits + bit_width >= 64:
            words[offset] = buffer
            buffer, offset = _shift_right(deltas[index], 64 - n_buffered_bits), offset + 1
        n_buffered_bits = (n_buffered_bits + bit_width) & 63


def _shift_right(word: np.uint64, n_bits: int) -> np.uint64:
    """Shift by 1 to 64 bits, in two steps because a single shift by 64 is undefined."""
    return (word >> np.uint64(1)) >> np.uint64(n_bits - 1)


def add_packed(words: Array, totals: Array) -> None:
    """Decode `words`, the output of `pack_values`, and add the values to the int64 `totals`."""
    offset = value = 0
    for start in range(0, len(totals), BLOCK_SIZE):
        block = totals[start : start + BLOCK_SIZE]
        bit_width, packed = int64(words[offset]), words[offset + 1 :]
        mask = _shift_right(~np.uint64(0), 64 - bit_width) if bit_width < 64 else ~np.uint64(0)
        for index in range(len(block)):
            word, bit = (index * bit_width) >> 6, np.uint64((index * bit_width) & 63)
            high = (packed[word + 1] << np.uint64(1)) << (np.uint64(63) - bit)
            delta = ((packed[word] >> bit) | high) & mask
            value += int64(delta >> np.uint64(1)) ^ -int64(delta & np.uint64(1))
            block[index] += value
        offset += 1 + bit_width
