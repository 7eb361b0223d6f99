"""Split routing agrees for a scalar bin, a SIMD vector of bins, and a NumPy array of values."""

import numpy as np
import pytest

from accelboost.kernels.cpu.bin_vectors import VECTOR_ROWS
from accelboost.kernels.cpu.bitmaps import WORD_BITS, split_bitmap
from accelboost.kernels.cpu.jit.target import compile_serial
from accelboost.kernels.layout import MISSING_BIN, SPLIT
from accelboost.kernels.ops.routing import goes_right, values_go_right

BINS = np.arange(VECTOR_ROWS, dtype=np.uint8) % 63
VALUES = np.where(BINS == MISSING_BIN, np.nan, BINS)


def assert_routing(expected, threshold, missing_right, category_bitset):
    """Assert that all three implementations route to the right the bins that `expected` marks."""
    split = np.zeros(1, SPLIT)[0]
    split.bin, split.missing_right = threshold, missing_right
    split.categorical, split.category_bitset = category_bitset is not None, category_bitset or 0
    left_bitmap, right_bitmap = np.full((2, VECTOR_ROWS // WORD_BITS), -1)
    compile_serial(split_bitmap)(split, 1, BINS[None], None, 0, left_bitmap, right_bitmap)
    for actual in (
        [compile_serial(goes_right)(split, bin_index) for bin_index in BINS],
        np.unpackbits(right_bitmap.view(np.uint8), bitorder="little"),
        values_go_right(VALUES, threshold, missing_right, category_bitset),
    ):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("threshold", [1, 30, 62])
@pytest.mark.parametrize("missing_right", [False, True])
def test_threshold_routing_is_consistent(threshold, missing_right):
    expected = np.where(BINS == MISSING_BIN, missing_right, threshold < BINS)
    assert_routing(expected, threshold, missing_right, None)


@pytest.mark.parametrize("categories", [[], [MISSING_BIN], [1, 7, 8, 40], [MISSING_BIN, 62]])
def test_category_bitset_routing_is_consistent(categories):
    bitset = sum(1 << category for category in categories)
    assert_routing(np.isin(BINS, categories), 0, MISSING_BIN in categories, bitset)
