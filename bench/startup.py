"""Time a first fit with an empty compilation cache, and the same fit in later processes."""

import argparse
import tempfile
from functools import partial

from .timing import Timing, repeat_measurements, time_in_subprocess

SETUP = """
import numpy as np, sklearn.base, sklearn.metrics
X = np.random.default_rng(0).normal(size=(2000, 10))
"""
STATEMENT = (
    "import accelboost; accelboost.GradientBoostingClassifier(n_estimators={n_estimators!r})"
    ".fit(X, X[:, 0] > X[:, 1]).predict(X)"
)


def time_startup(n_estimators: int | str, cache_directory: str) -> Timing:
    """Time import, fit and predict in a new process, excluding the import of scikit-learn."""
    environment = {"NUMBA_CACHE_DIR": cache_directory, "PYTHONDONTWRITEBYTECODE": ""}
    return time_in_subprocess(SETUP, STATEMENT.format(n_estimators=n_estimators), environment)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.startup", description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="runs with a populated cache")
    options = parser.parse_args()
    print("Import, fit of 2,000 rows and prediction, excluding the import of scikit-learn")
    for n_estimators in (20, "auto"):
        with tempfile.TemporaryDirectory() as cache_directory:
            measure_startup = partial(time_startup, n_estimators, cache_directory)
            cold = measure_startup()
            [warm] = repeat_measurements([measure_startup], repeats=options.repeats)
        for name, timing in (("first", cold), ("later", warm)):
            print(
                f"  n_estimators={n_estimators!s:5}{name} process {timing.wall_seconds:6.2f} s, "
                f"CPU {timing.cpu_seconds:6.2f} s"
            )


if __name__ == "__main__":
    main()
