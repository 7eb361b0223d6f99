"""Measure accelboost's scaling with data size, serial fraction, startup time and contention."""

import argparse
import tempfile
from functools import partial

from accelboost import GradientBoostingClassifier

from .datasets import make_synthetic_data
from .runner import track_peak_memory
from .timing import Timer, time_concurrently, time_functions, time_in_subprocess

SIZES = [  # n_rows, n_columns, max_depth
    (10**6, 28, 6),
    (3 * 10**6, 28, 6),
    (10**7, 28, 6),
    (10**6, 28, 20),
    (20_000, 10_000, 6),
]

STARTUP_SETUP = """
import numpy, sklearn.ensemble
X = numpy.random.default_rng(0).random((2000, 20))
"""
STARTUP_STATEMENT = (
    "import accelboost; accelboost.GradientBoostingClassifier(n_estimators=10)"
    ".fit(X, X[:, 0] > 0.5).predict_proba(X)"
)

CONCURRENT_SETUP = """
import accelboost, bench.datasets
X, y = bench.datasets.make_synthetic_data(300_000, 28)
model = accelboost.GradientBoostingClassifier(n_estimators=200, max_depth=6)
model.fit(X[:60_000], y[:60_000])  # warm-up
"""


def print_size_scaling() -> None:
    """Print the time and peak memory of a fit of 10 trees for each of `SIZES`."""
    GradientBoostingClassifier(n_estimators=1).fit(*make_synthetic_data(60_000, 28))  # warm-up
    for n_rows, n_columns, depth in SIZES:
        X, y = make_synthetic_data(n_rows, n_columns)
        with track_peak_memory("cpu", uses_cupy=False) as peak, Timer() as timer:
            GradientBoostingClassifier(n_estimators=10, max_depth=depth, device="cpu").fit(X, y)
        print(
            f"{n_rows:,} × {n_columns:,}, 10 trees of depth {depth}: "
            f"{timer.elapsed.wall_seconds:.2f} s, {peak[0] / 2**20:.0f} MiB"
        )


def time_round(n_rows: int, n_rounds: int) -> float:
    """Return the single-threaded seconds per round over `n_rounds`, excluding the fit's setup."""
    X, y = make_synthetic_data(n_rows, 28)

    def fit_model(n_estimators: int) -> None:
        GradientBoostingClassifier(
            n_estimators=n_estimators, max_depth=6, learning_rate=0.01, device="cpu", n_jobs=1
        ).fit(X, y)

    fits = [partial(fit_model, 1), partial(fit_model, 1 + n_rounds)]
    short_fit, long_fit = time_functions(fits, warm_up=fits[0])
    return (long_fit.wall_seconds - short_fit.wall_seconds) / n_rounds


def print_serial_fraction() -> None:
    """Print an upper bound on the serial fraction of a round, and the speedup by Amdahl's law.

    A round on a small dataset includes all of the serial work, so its time bounds that work.
    """
    fraction = time_round(4000, 500) / time_round(10**6, 20)
    print(
        f"at most {fraction:.1%} of a round on 1M × 28 is serial, which allows "
        f"{1 / (fraction + (1 - fraction) / 16):.1f}x on 16 cores"
    )


def print_startup_times() -> None:
    """Print the time of a new process with an empty, then a populated, compilation cache."""
    with tempfile.TemporaryDirectory() as cache_directory:
        environment = {"NUMBA_CACHE_DIR": cache_directory}
        for name in ("first", "later"):
            timing = time_in_subprocess(STARTUP_SETUP, STARTUP_STATEMENT, environment)
            print(f"import, fit and predict in a {name} process: {timing.wall_seconds:.2f} s")


def time_concurrent_fits(n_fits: int) -> float:
    """Return the seconds of the slowest of `n_fits` fits that start together."""
    timings = time_concurrently(CONCURRENT_SETUP, "model.fit(X, y)", n_fits)
    return max(timing.wall_seconds for timing in timings)


def main() -> None:
    argparse.ArgumentParser(prog="python -m bench.scaling", description=__doc__).parse_args()
    print_size_scaling()
    print_serial_fraction()
    print_startup_times()
    slowdown = time_concurrent_fits(2) / time_concurrent_fits(1)
    print(f"two concurrent fits take {slowdown:.2f}x the time of one")


if __name__ == "__main__":
    main()
