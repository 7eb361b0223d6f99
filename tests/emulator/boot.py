"""Replaces NVIDIA's driver and runtime with the emulator, before CuPy is imported."""

import ctypes
import os

from . import modules
from .compilation import get_cache_directory
from .state import Loader, get_settings, load_driver

_load_module_callback = Loader(modules.load_module)


def install_emulator():
    """Configure the emulator from the EMULATOR_* variables, and make CuPy use it."""
    get_cache_directory().mkdir(parents=True, exist_ok=True)
    settings = get_settings()
    settings.load = _load_module_callback
    settings.processors = int(os.environ.get("EMULATOR_PROCESSORS", "1"))
    settings.shared_bytes = 1024 * int(os.environ.get("EMULATOR_SHARED_KIB", "227"))
    settings.reverse = int(os.environ.get("EMULATOR_REVERSE", "0"))
    settings.check = int(os.environ.get("EMULATOR_CHECK", "1"))
    os.environ.update(
        CUPY_ACCELERATORS="",  # CUB is precompiled
        CUPY_CACHE_DIR=str(get_cache_directory() / "cupy"),
        CUPY_COMPILE_WITH_PTX="1",
    )
    _replace_runtime()

    import cupy

    from . import libraries

    libraries.patch_libraries()
    if settings.check:
        cupy.cuda.set_allocator(None)  # a memory pool would hide out-of-bounds accesses


def _replace_runtime():
    """Redirect the CUDA runtime's functions to their `runtime_*` replacements in the driver.

    cuda.bindings links the runtime statically, and that runtime accepts only NVIDIA's driver.
    However, it exports each function in a capsule, which CuPy reads at import.
    """
    from cuda.bindings import cyruntime

    set_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
        ("PyCapsule_SetPointer", ctypes.pythonapi)
    )
    for name, capsule in cyruntime.__pyx_capi__.items():
        if replacement := getattr(load_driver(), f"runtime_{name}", None):
            set_capsule_pointer(capsule, ctypes.cast(replacement, ctypes.c_void_p))
