"""Time cross-validation against LightGBM, and a fit from Parquet files against XGBoost's iterator.

    python -m bench.stack                          both, on small datasets
    python -m bench.stack files --gigabytes 10     the time and peak memory on a large dataset

Each fit from files runs in a separate process, to isolate its peak memory.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
from sklearn.model_selection import KFold

import accelboost
from accelboost.learners.growers.base import estimate_max_bytes

from .timing import time_call, time_functions

N_COLUMNS, FILE_ROWS, ROW_GROUP_ROWS = 30, 500_000, 125_000
COLUMN_NAMES = [f"x{column}" for column in range(N_COLUMNS)]
GIGABYTE = 10**9


def make_rows(n_rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a column-major float64 matrix and binary labels."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((N_COLUMNS, n_rows)).T
    logits = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3:12].sum(axis=1) / 3
    return X, (logits + rng.logistic(size=n_rows) > 0).astype(np.int8)


def compare_cross_validation(n_rows: int, n_rounds: int) -> None:
    """Print the time and log loss of 5-fold cross-validation in accelboost and LightGBM."""
    import lightgbm

    def run_accelboost(X: np.ndarray, y: np.ndarray) -> float:
        model = accelboost.GradientBoostingClassifier(
            n_estimators=n_rounds, learning_rate=0.1, max_leaf_nodes=31, device="cpu"
        )
        return float(accelboost.cross_validate(model, X, y, KFold(5)).scores["loss"].mean())

    def run_lightgbm(X: np.ndarray, y: np.ndarray) -> float:
        parameters = {"objective": "binary", "num_leaves": 31, "learning_rate": 0.1, "verbose": -1}
        history = lightgbm.cv(
            parameters, lightgbm.Dataset(X, y), n_rounds, folds=list(KFold(5).split(X))
        )
        return min(history["valid binary_logloss-mean"])

    X, y = make_rows(n_rows, 0)
    print(f"Five folds of {n_rows:,} × {N_COLUMNS}, {n_rounds} rounds of 31 leaves")
    timings = time_functions(
        [partial(run_accelboost, X, y), partial(run_lightgbm, X, y)],
        warm_up=partial(run_accelboost, X[:40_000], y[:40_000]),
    )
    for name, timing in zip(("accelboost", "lightgbm.cv"), timings, strict=True):
        print(f"  {name:<24}{timing.wall_seconds:7.2f} s   log loss {timing.return_value:.4f}")
    print(f"  {timings[1].wall_seconds / timings[0].wall_seconds:.2f} times LightGBM's speed")


def write_files(directory: Path, n_rows: int) -> None:
    for file_index, start in enumerate(range(0, n_rows, FILE_ROWS)):
        X, y = make_rows(min(FILE_ROWS, n_rows - start), file_index)
        table = pa.table([*X.T, y], [*COLUMN_NAMES, "y"])
        path = directory / f"{file_index:05}.parquet"
        pyarrow.parquet.write_table(table, path, ROW_GROUP_ROWS, use_dictionary=False)


def bind_accelboost_fit(library: str, directory: Path, n_rounds: int) -> Callable[[], Any]:
    """Warm up, and return a function that fits from `directory` through `library`'s scanner."""
    import polars

    model = accelboost.GradientBoostingClassifier(n_estimators=n_rounds, max_depth=6, device="cpu")
    X, y = make_rows(40_000, 0)
    model.fit(pa.table(list(X.T), COLUMN_NAMES), y)  # warm-up
    scan = polars.scan_parquet if library == "polars" else pyarrow.dataset.dataset
    return lambda: model.fit(scan(directory), "y")


def bind_xgboost_fit(directory: Path, n_rounds: int) -> Callable[[], Any]:
    """Return a function that trains XGBoost from `directory` through a `DataIter`."""
    import xgboost

    class BatchIterator(xgboost.DataIter):
        _batches: Iterator[Any] | None = None

        def reset(self) -> None:
            self._batches = None

        def next(self, input_data: Callable[..., None]) -> bool:
            dataset = pyarrow.dataset.dataset(directory)
            self._batches = self._batches or dataset.to_batches(
                batch_readahead=1, fragment_readahead=1
            )
            if (batch := next(self._batches, None)) is not None:
                input_data(data=pa.table(batch.select(COLUMN_NAMES)), label=batch["y"].to_numpy())
            return batch is not None

    parameters = {"objective": "binary:logistic", "max_depth": 6, "eta": 0.1}
    return lambda: xgboost.train(parameters, xgboost.QuantileDMatrix(BatchIterator()), n_rounds)


def get_peak_rss() -> int:
    """Return the peak resident set size of this process in bytes."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def measure_fit(bind_fit: Callable[[], Callable[[], Any]]) -> tuple[float, int, int]:
    """Return the seconds of a fit, and the peak RSS in bytes before and after it."""
    fit = bind_fit()
    initial_bytes = get_peak_rss()
    return time_call(fit).wall_seconds, initial_bytes, get_peak_rss()


def call_in_subprocess(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def compare_file_fits(
    gigabytes: float, n_rounds: int, parent_directory: str | None, with_peer: bool
) -> None:
    """Write temporary Parquet files, and print the time and peak memory of each fit from them."""
    n_rows = int(gigabytes * GIGABYTE / 8 / N_COLUMNS)
    budget = estimate_max_bytes(n_rows * N_COLUMNS, n_rows, 1)
    print(
        f"{n_rows:,} × {N_COLUMNS} float64 in Parquet files ({gigabytes:g} GB), {n_rounds} rounds "
        f"of depth 6; the memory budget is {budget / GIGABYTE:.2f} GB"
    )
    with tempfile.TemporaryDirectory(dir=parent_directory) as directory:
        call_in_subprocess(write_files, Path(directory), n_rows)
        fits = {
            f"accelboost, {library}": partial(bind_accelboost_fit, library)
            for library in ("Arrow", "polars")
        }
        fits |= {"XGBoost's iterator": partial(bind_xgboost_fit)} if with_peer else {}
        times = []
        for name, bind_fit in fits.items():
            seconds, initial_bytes, peak = call_in_subprocess(
                measure_fit, partial(bind_fit, Path(directory), n_rounds)
            )
            times.append(seconds)
            memory = f"peak {peak / GIGABYTE:.2f} GB, from {initial_bytes / GIGABYTE:.2f} GB before"
            print(f"  {name:<24}{seconds:7.2f} s   {memory}", flush=True)
    if with_peer:
        print(f"  {times[2] / times[0]:.2f} and {times[2] / times[1]:.2f} times XGBoost's speed")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m bench.stack",
        description=__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("case", nargs="?", choices=["folds", "files"])
    parser.add_argument("--rows", type=int, default=100_000, help="rows to cross-validate on")
    parser.add_argument("--gigabytes", type=float, default=0.3, help="size of the Parquet dataset")
    parser.add_argument("--rounds", type=int, help="by default 100 for folds, and 20 for files")
    parser.add_argument("--folder", dest="directory", help="parent of the temporary Parquet files")
    parser.add_argument("--no-peer", action="store_true", help="exclude XGBoost")
    options = parser.parse_args()
    if options.case != "files":
        compare_cross_validation(options.rows, options.rounds or 100)
    if options.case != "folds":
        compare_file_fits(
            options.gigabytes, options.rounds or 20, options.directory, not options.no_peer
        )


if __name__ == "__main__":
    main()
