"""Count the GPU operations of one boosting round on the emulator. These are not timings.

    EMULATOR_PROCESSORS=132 EMULATOR_CHECK=0 ci/emulate -m bench.gpu_counts [CASE ...]

An H100 has 132 streaming multiprocessors. Instructions are PTX instructions, excluding moves.
"Longest thread" is the sum over launches of the maximum instruction count of a thread, a proxy for
latency. A readback is a device-to-host copy.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import cupy
from emulator.state import counting

from accelboost import AdaBoostClassifier, GradientBoostingClassifier
from accelboost.backends.cuda import launch
from accelboost.boosting.loop import Booster
from accelboost.kernels.cuda.jit.concatenation import concatenate_bytes

from .datasets import make_synthetic_data
from .timing import Timer

# (n_rows, n_columns, n_classes) and the model, by case name.
CASES: dict[str, tuple[tuple[int, int, int], Any]] = {
    "depth6": ((10**6, 28, 2), GradientBoostingClassifier(max_depth=6)),
    "leaves": ((10**6, 28, 2), GradientBoostingClassifier(max_leaf_nodes=200)),
    "stump": ((10**6, 28, 2), AdaBoostClassifier()),
    "classes": ((100_000, 54, 7), GradientBoostingClassifier(max_depth=6)),
}
COUNTER_NAMES = (
    "launches",
    "warp_instructions",
    "global_atomics",
    "shared_atomics",
    "longest_thread",
)


def fit_instrumented(
    model: Any, shape: tuple[int, int, int], rounds: range, make_context: Callable[[], Any]
) -> Any:
    """Fit `rounds.stop` rounds, running those in `rounds` inside `make_context()`.

    Return the value that the context manager yields.
    """
    original_run, context_values = Booster.run, []

    def run_instrumented(booster: Booster, seed: int) -> Iterator[int]:
        steps = original_run(booster, seed)
        for _ in range(rounds.start):
            yield next(steps)
        with make_context() as context_value:
            context_values.append(context_value)
            yield from steps

    with patch.object(Booster, "run", run_instrumented):
        model.set_params(n_estimators=rounds.stop).fit(
            *map(cupy.asarray, make_synthetic_data(*shape))
        )
    return context_values[0]


def print_round_counts(name: str) -> None:
    """Print each kernel's counters for the third round of the case `name`."""
    shape, model = CASES[name]
    traffic, by_kernel = fit_instrumented(model, shape, range(2, 3), counting)
    print(f"\n{name}, third round: {traffic['read_backs']} readbacks")
    print(" " * 24 + "".join(f"{counter.replace('_', ' '):>19}" for counter in COUNTER_NAMES))
    for kernel, costs in (by_kernel | {"all": sum(by_kernel.values(), Counter())}).items():
        label = kernel.removeprefix("accelboost_")[:24]
        print(
            f"{label:24}" + "".join(f"{costs[counter]:19,}" for counter in COUNTER_NAMES),
            flush=True,
        )


def print_host_overhead(rounds: range = range(17, 417)) -> None:
    """Print the host's CPU time per round, with kernel launches stubbed out during `rounds`.

    The earlier rounds run normally, so that there are trees to read back. The readback kernel still
    runs, and its time on the emulator is subtracted.
    """
    original_launch, original_load = launch.driver.cuLaunchKernel, launch.load_kernel
    readback_kernel_ids = set()
    total_timer, readback_timer = Timer(), Timer()

    def load_kernel(kernel: Any, *arguments: Any) -> Any:
        code = original_load(kernel, *arguments)
        if kernel is concatenate_bytes:
            readback_kernel_ids.add(id(code))
        return code

    def launch_stub(*arguments: Any) -> Any:
        if id(arguments[0]) not in readback_kernel_ids:
            return (0,)
        with readback_timer:
            return original_launch(*arguments)

    @contextmanager
    def skip_launches() -> Iterator[Counter[str]]:
        with (
            patch.object(launch.driver, "cuLaunchKernel", launch_stub),
            counting() as (traffic, _),
            total_timer,
        ):
            yield traffic

    with patch.object(launch, "load_kernel", load_kernel):
        traffic = fit_instrumented(CASES["depth6"][1], (30_000, 28, 2), rounds, skip_launches)
    host_seconds = total_timer.elapsed.cpu_seconds - readback_timer.elapsed.cpu_seconds
    print(
        f"\nhost, depth 6: {1e3 * host_seconds / len(rounds):.2f} ms of Python per round, "
        f"{traffic['read_backs']} readbacks in {len(rounds)} rounds"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="ci/emulate -m bench.gpu_counts", description=__doc__)
    parser.add_argument(
        "cases", nargs="*", help=f"any of {', '.join(CASES)} and host; by default all"
    )
    for name in parser.parse_args().cases or [*CASES, "host"]:
        print_host_overhead() if name == "host" else print_round_counts(name)


if __name__ == "__main__":
    main()
