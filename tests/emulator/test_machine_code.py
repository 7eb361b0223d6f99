"""Compiled GPU code: its instructions, argument packing and on-disk cache."""

import ctypes
import os
import re
import subprocess
from array import array
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import cupy
import numba
import numpy as np
import pytest
import scipy.sparse
from cuda.pathfinder import find_nvidia_binary_utility
from reference import make_table

from accelboost import GradientBoostingClassifier
from accelboost.backends.cuda import code_cache
from accelboost.backends.cuda import launch as cuda_launch
from accelboost.kernels.cuda.binning import bin_values, group_bins
from accelboost.kernels.cuda.growth import advance_growth
from accelboost.kernels.cuda.histogram import build_dense_histograms
from accelboost.kernels.cuda.jit import arguments, target
from accelboost.kernels.cuda.jit.toolkit import cuda
from accelboost.kernels.cuda.leaves import route_and_sum
from accelboost.kernels.cuda.partition import partition_rows
from accelboost.kernels.cuda.prediction import predict, predict_from_tiles
from accelboost.kernels.cuda.sparse_histogram import build_sparse_histograms
from accelboost.kernels.cuda.split_search import find_best_splits
from accelboost.kernels.ops.hashing import hash_rows
from accelboost.kernels.tree.leaves import log_tree

from . import modules, ptx

EXPECTED_KERNELS = (
    bin_values,
    group_bins,
    partition_rows,
    build_dense_histograms,
    build_sparse_histograms,
    find_best_splits,
    advance_growth,
    predict,
    predict_from_tiles,
    route_and_sum,
    log_tree,
)


@pytest.fixture(scope="module")
def launches():
    """Return the kernel and arguments of each launch in dense and sparse fits and predictions."""
    recorded, bind = [], cuda_launch.Launcher.bind

    def bind_and_record(launcher, kernel, grid, *bound):
        launch = bind(launcher, kernel, grid, *bound)
        return lambda *remaining: (recorded.append((kernel, bound + remaining)), launch(*remaining))

    X, y = make_table(60, 3, 2)
    model = GradientBoostingClassifier(n_estimators=1, max_depth=2, device="cuda")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cuda_launch.Launcher, "bind", bind_and_record)
        for table in (X, np.asfortranarray(X), scipy.sparse.csr_array(X)):
            model.fit(table, y).predict(table)
    expected_names = {kernel.__name__ for kernel in EXPECTED_KERNELS}
    assert {kernel.__name__ for kernel, _ in recorded} > expected_names
    return recorded


def disassemble(cubin, directory):
    (path := directory / "kernel.cubin").write_bytes(cubin)
    return subprocess.check_output([find_nvidia_binary_utility("nvdisasm"), path], text=True)


@pytest.mark.parametrize("compute_capability", [80, 90])
def test_every_kernel_has_native_atomics_and_no_spills(launches, tmp_path, compute_capability):
    """Check each kernel loaded in this process, which after tests/gpu is all of them."""
    for image in filter(lambda image: image.is_accelboost, modules.loaded_libraries):
        [name] = ptx.find_kernel_names(image.ptx)
        assembler = target.create_linker(image.ptx, compute_capability, "--verbose")
        cubin, log = assembler.link("cubin").code, assembler.get_info_log()
        assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}, (name, log)
        assert int((re.findall(r"(\d+) bytes smem", log) or [0])[0]) <= 48 * 1024
        if re.search(r"\b(atom|red)\.", image.ptx):
            code = disassemble(cubin, tmp_path)
            assert ".CAS" not in code, name
            assert "ATOMS.ADD" in code or name != "accelboost_build_dense_histograms"


def to_numba_argument(value):
    """Convert `value` to the form that numba-cuda's launcher accepts."""
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)(map(to_numba_argument, value))
    if isinstance(value, cupy.ndarray):
        data, axes = value, slice(None)
    elif isinstance(value, arguments.RecordArray):
        data, axes = value.data, slice(-1)
    else:
        return value
    interface = {"shape": data.shape[axes], "strides": data.strides[axes], "version": 3}
    interface |= {"data": (data.data.ptr, False), "typestr": value.dtype}
    return cuda.from_cuda_array_interface(interface, sync=False)


def pack_with_numba(argument_type, view):
    """Return the bytes of each kernel parameter as numba-cuda packs it.

    numba-cuda cannot pass None, which its compiled code takes as a pointer, so 0 replaces it.
    """

    def as_pointer(argument_type, value, **_):
        return (numba.types.int64, 0) if value is None else (argument_type, value)

    kernel = object.__new__(numba.cuda.dispatcher._Kernel)
    kernel.extensions, parameters = [SimpleNamespace(prepare_args=as_pointer)], []
    kernel._prepare_args(argument_type, view, 0, [], parameters)
    c_types = {int: ctypes.c_int64, bool: ctypes.c_bool}
    return [
        bytes(c_types[type(parameter)](parameter) if type(parameter) in c_types else parameter)
        for parameter in parameters
    ]


def test_argument_packing_matches_numba_and_ptx_declaration(launches):
    for kernel, kernel_arguments in launches:
        words = array("q")
        argument_type = arguments.pack_argument(kernel_arguments, words)
        expected = pack_with_numba(
            arguments.to_numba_type(argument_type), to_numba_argument(kernel_arguments)
        )
        packed = [np.int64(word).tobytes() for word in words]
        assert [
            word[: len(parameter)] for word, parameter in zip(packed, expected, strict=True)
        ] == expected

        cubin = code_cache.get_cubin(kernel, argument_type[1], 90)
        [entry] = [
            function
            for function in ptx.parse_module(modules.read_cubin(cubin).ptx).functions
            if function.is_kernel
        ]
        assert [parameter.n_bytes for parameter in entry.parameters] == list(map(len, expected))


def store_scalars(scalars, out):
    out[0], out[1], out[2], out[3], out[4], out[5] = scalars


def test_scalar_arguments_of_every_width_reach_kernel():
    scalars, out = (True, -3, 0.1, np.float32(-0.5), np.int32(-7), np.uint8(200)), cupy.empty(6)
    launcher = cuda_launch.Launcher(0, cuda_launch.Geometry.from_device(0))
    launcher.launch(store_scalars, cuda_launch.Grid(1, 1), scalars, out)
    assert out.tolist() == list(scalars)


@pytest.fixture
def build_cubin(monkeypatch, tmp_path):
    """Return a function that builds a small kernel, with an empty cache and a compilation count."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    argument_types = arguments.pack_argument(
        (0, 0, cupy.empty(0, np.uint32), cupy.empty(1)), array("q")
    )[1]

    def build_cubin(compute_capability=90):
        return code_cache.get_cubin(hash_rows, argument_types, compute_capability)

    def compile_and_count(*request, to_cubin=target.to_cubin):
        build_cubin.n_compiled += 1
        return to_cubin(*request)

    build_cubin.n_compiled = 0
    monkeypatch.setattr(target, "to_cubin", compile_and_count)
    return build_cubin


def test_cubin_is_cached_per_compute_capability(build_cubin):
    assert build_cubin() == build_cubin() != build_cubin(80)
    assert build_cubin.n_compiled == 2


@pytest.mark.parametrize(
    "corrupt_data",
    [lambda data: b"", lambda data: data[:-1], lambda data: data[:99] + b"ab" + data[101:]],
)
def test_corrupt_cache_entry_is_recompiled(build_cubin, tmp_path, corrupt_data):
    build_cubin()
    [entry] = filter(os.path.isfile, tmp_path.rglob("*"))
    entry.write_bytes(corrupt_data(entry.read_bytes()))
    assert build_cubin() == build_cubin() and build_cubin.n_compiled == 2


def test_concurrent_writers_leave_valid_cache_entry(build_cubin):
    with ThreadPoolExecutor(4) as pool:
        cubins = list(pool.map(build_cubin, [90] * 4))
    assert build_cubin() in cubins and build_cubin.n_compiled <= 4


def test_unwritable_cache_compiles_on_every_call(build_cubin, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", os.devnull)
    assert (
        build_cubin().startswith(modules.ELF_MAGIC)
        and build_cubin()
        and build_cubin.n_compiled == 2
    )
