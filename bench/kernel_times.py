"""Profile a fit: print the time and the number of calls of each kernel."""

import argparse
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

from accelboost.backends.cpu.backend import CpuBackend

from .cases import Case, iterate_cases
from .model_specs import get_model_specs
from .timing import Timer, time_call


class KernelProfile:
    """The total seconds and the number of calls of each kernel, by name."""

    def __init__(self, device: str):
        self._device = device
        self.kernel_seconds: defaultdict[str, float] = defaultdict(float)
        self.call_counts: Counter[str] = Counter()

    def record_call(self, name: str, call_kernel: Callable[[], Any]) -> Any:
        """Return `call_kernel()`, and add its time to the kernel `name`."""
        timing = time_call(call_kernel, self._device)
        self.kernel_seconds[name] += timing.wall_seconds
        self.call_counts[name] += 1
        return timing.return_value


def instrument_cpu(profile: KernelProfile) -> Any:
    """Return a context manager that records each CPU kernel call in `profile`."""

    def call_kernel(backend: CpuBackend, kernel: Any, *arguments: Any) -> Any:
        name = kernel.py_func.__qualname__.rpartition("_")[0]
        return profile.record_call(name, lambda: kernel(*arguments))

    return patch.object(CpuBackend, "call_kernel", call_kernel)


def instrument_cuda(profile: KernelProfile) -> Any:
    """Return a context manager that records each CUDA kernel launch in `profile`.

    Synchronizing around each kernel adds the launch latency to its time, and slows the fit.
    """
    from accelboost.backends.cuda.launch import Launcher

    original_bind = Launcher.bind

    def bind_kernel(launcher: Launcher, kernel: Any, *arguments: Any) -> Callable[..., None]:
        launch = original_bind(launcher, kernel, *arguments)
        return lambda *remaining: profile.record_call(kernel.__name__, lambda: launch(*remaining))

    return patch.object(Launcher, "bind", bind_kernel)


def print_profile(case: Case, device: str) -> None:
    """Profile accelboost's fit of `case`, and print its kernels in descending order of time."""
    split = case.load_split()
    model, X, y = get_model_specs(case.workload, split, device)[0].make_model(), split.X, split.y
    if device == "cuda":
        import cupy

        X, y = cupy.asarray(X), cupy.asarray(y)
    model.fit(X, y)  # warm-up
    profile = KernelProfile(device)
    instrument_backend = instrument_cuda if device == "cuda" else instrument_cpu
    with instrument_backend(profile), Timer() as timer:
        model.fit(X, y)
    total, seconds = timer.elapsed.wall_seconds, profile.kernel_seconds
    print(f"\n{case.name}: {total:.3f} s, {total - sum(seconds.values()):.3f} s outside kernels")
    for name in sorted(seconds, key=seconds.__getitem__, reverse=True):
        call_count = profile.call_counts[name]
        print(f"  {name:32}{1e3 * seconds[name]:10.1f} ms{call_count:8} calls", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.kernel_times", description=__doc__)
    parser.add_argument("suite")
    parser.add_argument("--only", default="")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--tiny", action="store_true")
    options = parser.parse_args()
    for case in iterate_cases(options.suite, None, options.tiny):
        if case.operation == "fit" and options.only in case.name:
            print_profile(case, options.device)


if __name__ == "__main__":
    main()
