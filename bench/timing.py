"""The timing harness of every benchmark. No other module reads a clock.

The method:

- Warm-up: one unreported call before the timed ones, which imports and compiles.
- Interleaving: each repeat runs every function once, in order, so that a drift in the machine's
  speed affects them equally.
- Synchronization: on a GPU, the device is synchronized before the clock starts and before it stops.
- Statistic: the repeat with the minimum wall-clock time.

This module imports only the standard library, so that a child process can use it to time imports.
"""

import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self


class Timing(NamedTuple):
    """One measurement, with the return value of the timed function if there is one."""

    wall_seconds: float
    cpu_seconds: float  # summed over the threads of the process
    return_value: Any = None


class Timer:
    """Context manager that adds the duration of each `with` block to `elapsed`."""

    def __init__(self, device: str = "cpu"):
        self._device = device
        self.elapsed = Timing(0.0, 0.0)

    def __enter__(self) -> Self:
        _synchronize_device(self._device)
        self._cpu_start, self._wall_start = time.process_time(), time.perf_counter()
        return self

    def __exit__(self, *exc_info: Any) -> None:
        _synchronize_device(self._device)
        wall_stop, cpu_stop = time.perf_counter(), time.process_time()
        self.elapsed = Timing(
            self.elapsed.wall_seconds + (wall_stop - self._wall_start),
            self.elapsed.cpu_seconds + (cpu_stop - self._cpu_start),
        )


def _synchronize_device(device: str) -> None:
    if device == "cuda":
        import cupy

        cupy.cuda.Device().synchronize()


def time_call(function: Callable[[], Any], device: str = "cpu") -> Timing:
    """Time one call of `function`, with no warm-up."""
    with Timer(device) as timer:
        return_value = function()
    return timer.elapsed._replace(return_value=return_value)


def time_functions(
    functions: Sequence[Callable[[], Any]],
    *,
    repeats: int = 1,
    warm_up: Callable[[], Any] | None = None,
) -> list[Timing]:
    """Call `warm_up`, then return the fastest of `repeats` interleaved calls of each function."""
    return repeat_measurements(
        [partial(time_call, function) for function in functions],
        repeats=repeats,
        warm_up=partial(time_call, warm_up) if warm_up else None,
    )


def repeat_measurements(
    measurements: Sequence[Callable[[], Timing]],
    *,
    repeats: int = 1,
    warm_up: Callable[[], Timing] | None = None,
    time_limit: float = math.inf,
) -> list[Timing]:
    """Run `measurements` interleaved, and return the fastest `Timing` of each.

    Unlike the functions of `time_functions`, a measurement times itself, so it can do untimed
    setup or run in a child process.

    Args:
        measurements: Functions that each take one measurement.
        repeats: The maximum number of runs of each measurement. Each runs at least once.
        warm_up: Runs first. Its time is not reported, but counts toward the `time_limit` of the
            first measurement.
        time_limit: The total wall-clock seconds after which a measurement is not repeated.
    """
    total_seconds = [0.0] * len(measurements)
    fastest: dict[int, Timing] = {}
    if warm_up:
        total_seconds[0] = warm_up().wall_seconds
    for _ in range(max(repeats, 1)):
        for index, measure in enumerate(measurements):
            if index in fastest and total_seconds[index] >= time_limit:
                continue
            timing = measure()
            total_seconds[index] += timing.wall_seconds
            if index not in fastest or timing.wall_seconds < fastest[index].wall_seconds:
                fastest[index] = timing
    return list(fastest.values())


def time_in_subprocess(setup: str, statement: str, environment: Mapping[str, str]) -> Timing:
    """Time `statement` after `setup` in a new interpreter, with `environment` added to ours."""
    command = _build_command(setup, statement)
    return _parse_timing(subprocess.check_output(command, env={**os.environ, **environment}))


def time_concurrently(setup: str, statement: str, process_count: int) -> list[Timing]:
    """Time `statement` in `process_count` new interpreters at once, when all have run `setup`."""
    barrier = "print(flush=True); input()"
    command = _build_command(f"{setup}\n{barrier}", statement)
    processes = [
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        for _ in range(process_count)
    ]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
    return [_parse_timing(process.communicate()[0]) for process in processes]


def _build_command(setup: str, statement: str) -> list[str]:
    """Return a command that runs `setup`, then prints the timing of the one-line `statement`."""
    lines = [
        f"from {__name__} import Timer",
        setup,
        f"with Timer() as timer: {statement}",
        "print(timer.elapsed.wall_seconds, timer.elapsed.cpu_seconds)",
    ]
    return [sys.executable, "-c", "\n".join(lines)]


def _parse_timing(output: bytes) -> Timing:
    return Timing(*map(float, output.split()))
