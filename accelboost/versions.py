"""Reports the libraries in use, and the device that would be chosen."""

import platform
from importlib import metadata

from .backends.cpu.thread_pool import count_threads
from .backends.devices import MIN_GPU_ELEMENTS, probe_gpu
from .release import VERSION

_LIBRARIES = (
    "numpy",
    "numba",
    "array-api-compat",
    "scikit-learn",
    "narwhals",
    "numba-cuda",
    "cupy",
)


def show_versions() -> None:
    """Print the versions of the libraries in use, which device would be used, and why."""
    print(f"accelboost {VERSION}, Python {platform.python_version()}, {platform.platform()}")
    installed = {
        package.name.lower().replace("_", "-"): package.version
        for package in metadata.distributions()
        if package.name
    }
    for library in _LIBRARIES:
        versions = [
            version for name, version in installed.items() if name.partition("-cuda1")[0] == library
        ]
        print(f"{library}: {', '.join(versions) or 'not installed'}")
    gpu, cpu = probe_gpu(None), f"cpu, on up to {count_threads(None, 2**62)} threads"
    if gpu.usable:
        print(
            f"device: cuda ({gpu.detail}) for GPU arrays and host tables of "
            f"{MIN_GPU_ELEMENTS:,} elements or more; otherwise {cpu}"
        )
    else:
        print(f"device: {cpu}, because no GPU is usable: {gpu.detail}")
