"""SIMD operations compared with NumPy, on the host CPU and with reduced instruction sets."""

import os
import subprocess
import sys

import numpy as np
import pytest
from llvmlite.binding import get_host_cpu_features

from accelboost.kernels.cpu import bitmaps
from accelboost.kernels.cpu.jit import simd
from accelboost.kernels.cpu.jit.target import compile_serial


def halve_values(integers, halves):
    for start in range(0, len(integers), 8):
        simd.store(halves, start, simd.load(integers, start, 8) * 0.5)


def select_odd_values(values, selected):
    n_selected = 0
    for start in range(0, len(values), 16):
        vector = simd.load(values, start, 16)
        simd.compress_store(selected, n_selected, vector, vector & 1 == 1)
        n_selected += simd.count_true(vector & 1 == 1)
    return n_selected


def reduce_lanes(values, sums):
    """Write the prefix sums of 8 lanes. Return their max, last, and leading count above -50."""
    vector = simd.load(values, 0, 8)
    simd.store(sums, 0, simd.inclusive_scan(vector))
    return (
        simd.reduce_max(vector),
        simd.get_last_lane(vector),
        simd.count_leading_true(vector > -50),
    )


def test_integer_to_float_rounding_matches_numpy():
    rng = np.random.default_rng(0)
    integers = rng.integers(-(2**63), 2**63, 4000) >> rng.integers(64, size=4000)
    integers[:4] = -(2**63), 2**63 - 1, 2**53 + 1, -(2**53) - 1
    halves = np.empty(len(integers))
    compile_serial(halve_values)(integers, halves)
    np.testing.assert_array_equal(halves, integers * 0.5)


def test_compress_store_preserves_lane_order():
    values = np.random.default_rng(0).integers(2**32, size=16_000, dtype=np.uint32)
    selected = np.zeros_like(values)
    np.testing.assert_array_equal(
        selected[: compile_serial(select_odd_values)(values, selected)], values[values % 2 == 1]
    )


def test_prefix_sum_and_reductions_match_numpy():
    for values in np.random.default_rng(0).integers(-60, 60, size=(50, 8)):
        sums, n_leading = np.empty_like(values), np.append(values > -50, False).argmin()
        assert compile_serial(reduce_lanes)(values, sums) == (values.max(), values[-1], n_leading)
        np.testing.assert_array_equal(sums, values.cumsum())


def test_bitmap_yields_indices_of_flagged_rows():
    rng = np.random.default_rng(0)
    for density in (0, 0.01, 0.5, 1):
        flags = (rng.random(2048) < density).astype(np.uint8)
        bitmap = np.empty(len(flags) // bitmaps.WORD_BITS, np.int64)
        indices = np.empty(len(flags) + bitmaps.INDEX_LANES, np.uint16)
        compile_serial(bitmaps.pack_flags)(flags, bitmap)
        n_indices = compile_serial(bitmaps.list_set_bits)(bitmap, indices)
        np.testing.assert_array_equal(indices[:n_indices], np.flatnonzero(flags))
        assert compile_serial(bitmaps.count_set_bits)(bitmap) == n_indices


@pytest.mark.parametrize("features", ["+avx2", ""])
def test_simd_tests_pass_on_generic_cpu(features):
    if features and not get_host_cpu_features().get("avx2"):
        pytest.skip("needs AVX2")
    environment = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "not generic_cpu"]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert "4 passed" in result.stdout, result.stdout
