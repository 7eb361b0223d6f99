"""ctypes views of the driver's settings and counters; see c/emulator.h and c/device.h."""

import ctypes
from collections import Counter
from contextlib import contextmanager
from functools import cache

from .compilation import SOURCE_DIRECTORY, build_library, get_library_path

Loader = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)


def _make_fields(c_type, names):
    return [(name, c_type) for name in names.split()]


class Settings(ctypes.Structure):
    """The driver's configuration: `struct settings`."""

    _fields_ = (
        *_make_fields(ctypes.c_int, "processors shared_bytes reverse check"),
        ("load", Loader),
    )


class Counters(ctypes.Structure):
    """Base class of the structs whose fields are all counters."""

    def to_counter(self):
        return Counter({name: getattr(self, name) for name, _ in self._fields_})


class Traffic(Counters):
    """Process-wide counts of launches, transfers, allocated bytes and faults."""

    _fields_ = _make_fields(
        ctypes.c_uint64,
        "launches read_backs bytes_read bytes_sent on_default_stream bytes_held faults",
    )


class Costs(Counters):
    """Operation counts of one kernel.

    Instructions are PTX instructions, excluding moves. `longest_thread` is the sum over launches of
    the maximum instruction count of a thread.
    """

    _fields_ = _make_fields(
        ctypes.c_uint64,
        "launches warp_instructions longest_thread global_loads global_atomics shared_atomics",
    )


@cache
def load_driver():
    """Build and load the emulated driver, to which libcuda.so.1 then resolves in this process."""
    library = get_library_path("driver")
    if not library.exists():
        options = ["-O2", "-Wall", "-Werror", "-fno-semantic-interposition"]
        build_library(library, *options, "-Wl,-soname,libcuda.so.1", *SOURCE_DIRECTORY.glob("*.c"))
    return ctypes.CDLL(str(library))


def get_settings():
    return Settings.in_dll(load_driver(), "settings")


def get_traffic():
    return Traffic.in_dll(load_driver(), "traffic")


kernel_costs = []  # the name and the `Costs` of each kernel that has been loaded


@contextmanager
def counting():
    """Yield a `Traffic` counter and a dict of `Costs` counters by kernel, both filled on exit."""
    traffic, by_kernel = Counter(), {}
    initial_traffic = get_traffic().to_counter()
    initial_costs = [costs.to_counter() for _, costs in kernel_costs]
    yield traffic, by_kernel
    traffic.update(get_traffic().to_counter() - initial_traffic)
    for index, (name, costs) in enumerate(kernel_costs):
        if increase := costs.to_counter() - (
            initial_costs[index] if index < len(initial_costs) else Counter()
        ):
            by_kernel[name] = by_kernel.get(name, Counter()) + increase
