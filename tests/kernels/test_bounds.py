"""Run the CPU kernels with bounds checking enabled, in subprocesses."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS_DIRECTORY = Path(__file__).parents[1]
PROGRAM = """
import sys
import numpy as np
from accelboost.backends.cpu.backend import CpuBackend
from accelboost.kernels.cpu.jit import simd
from accelboost.kernels.cpu.jit.intrinsics import atomic_add
from accelboost.kernels.cpu.jit.target import compile_serial

def read_element(array, index):
    return array[index]

def write_in_kernel(array, index):
    array[index] = 1

def read_in_helper(array, index):
    array[0] = read_element(array, index)

def write_element(work_range, array, index):
    array[index] = 1

def write_in_task(array, index):
    with CpuBackend(2) as backend:
        backend.run(write_element, 10**6, array, index)

def load_vector(array, index):
    array[0] = simd.get_last_lane(simd.load(array, index, 8))

def store_vector(array, index):
    simd.store(array, index, simd.broadcast(0, 8))

def gather_vector(array, index):
    array[0] = index
    array[1] = simd.get_last_lane(simd.gather(array, array, 0, 8))

def add_atomically(array, index):
    atomic_add(array, index, 1)

function = globals()[sys.argv[1]]
for index in map(int, sys.argv[2:]):
    run = function if function is write_in_task else compile_serial(function)
    run(np.zeros(99, np.int64)[9:25], index)
    print("passed", index, flush=True)
"""


def run_with_bounds_checks(*arguments, **options):
    environment = {"ACCELBOOST_BOUNDSCHECK": "1", "PYTHONPATH": str(TESTS_DIRECTORY.parent)}
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


@pytest.mark.parametrize(
    ("function_name", "valid_index", "invalid_index"),
    [
        ("write_in_kernel", 15, 16),
        ("read_in_helper", 0, -1),
        ("write_in_task", 15, 16),
        ("load_vector", 8, 9),
        ("store_vector", 0, -1),
        ("gather_vector", 15, 16),
        ("add_atomically", 15, 16),
    ],
)
def test_first_out_of_bounds_index_is_detected(tmp_path, function_name, valid_index, invalid_index):
    result = run_with_bounds_checks(
        "-c", PROGRAM, function_name, valid_index, invalid_index, cwd=tmp_path
    )
    assert (
        f"passed {valid_index}" in result.stdout and f"passed {invalid_index}" not in result.stdout
    )
    assert result.returncode != 0 and "out of bounds" in result.stdout


def test_random_fits_stay_in_bounds():
    result = run_with_bounds_checks(
        "-m",
        "pytest",
        "-xqs",
        TESTS_DIRECTORY / "kernels" / "checked_properties.py",
        cwd=TESTS_DIRECTORY.parent,
    )
    assert result.returncode == 0, result.stdout[-6000:]
