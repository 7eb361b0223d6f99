"""Time training on a local Dask cluster against xgboost.dask and lightgbm.dask.

Only `fit` is timed, with the data already in the workers' memory.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import dask.array
import numpy as np
from distributed import Client, wait
from sklearn.metrics import log_loss

import accelboost
from accelboost.distributed.worker import TRAFFIC_TOPIC

from .datasets import make_synthetic_split
from .timing import time_functions

ACCELBOOST = "accelboost"
LOOPBACK = "127.0.0.1"
BLOCKS_PER_WORKER = 4
WARM_UP_TREES = 1


def iterate_model_factories(depth: int) -> Iterator[tuple[str, Callable[[int], Any]]]:
    """Yield each installed library's name, and a function from `n_estimators` to its model."""
    shared = {"max_depth": depth, "learning_rate": 0.1}
    yield (
        ACCELBOOST,
        lambda n: accelboost.GradientBoostingClassifier(n_estimators=n, device="cpu", **shared),
    )
    if find_spec("xgboost"):
        from xgboost.collective import Config
        from xgboost.dask import DaskXGBClassifier

        xgboost_only = {"max_bin": 255, "coll_cfg": Config(tracker_host_ip=LOOPBACK)}
        yield "xgboost.dask", lambda n: DaskXGBClassifier(n_estimators=n, **shared, **xgboost_only)
    if find_spec("lightgbm"):
        from lightgbm.dask import DaskLGBMClassifier

        lightgbm_only = {"num_leaves": 2**depth, "reg_lambda": 1.0, "verbose": -1}
        yield (
            "lightgbm.dask",
            lambda n: DaskLGBMClassifier(n_estimators=n, **shared, **lightgbm_only),
        )


def scatter_array(client: Client, array: Any) -> Any:
    """Return `array` as a Dask array that is partitioned equally among the workers."""
    workers, blocks = sorted(client.nthreads()), []
    for index, block in enumerate(np.array_split(array, BLOCKS_PER_WORKER * len(workers))):
        [future] = client.scatter([block], workers=[workers[index % len(workers)]], hash=False)
        blocks.append(dask.array.from_delayed(future, block.shape, block.dtype))
    collection = dask.array.concatenate(blocks).persist()
    wait(collection)
    return collection


def get_traffic_by_fit(client: Client) -> list[dict[str, int]]:
    """Return the maximum over workers of each traffic counter, for each accelboost fit in order."""
    fits: dict[str, list[Any]] = {}
    for _, event in client.get_events(TRAFFIC_TOPIC):
        fits.setdefault(event["fit"], []).append(event)
    counters = ("bytes", "collectives", "messages")
    return [
        {key: max(event[key] for event in events) for key in counters} for events in fits.values()
    ]


def print_traffic(client: Client, n_trees: int) -> None:
    """Print the traffic of the setup and per tree.

    The warm-up fit has the same setup, so the difference between the fits is due to the additional
    trees.
    """
    warm_up_fit, full_fit = get_traffic_by_fit(client)[:2]
    print("\n| accelboost, busiest worker | Set-up | Each tree |\n|---|--:|--:|")
    labels = {"bytes": "Bytes sent", "collectives": "Collectives", "messages": "Round trips"}
    for key, label in labels.items():
        per_tree = (full_fit[key] - warm_up_fit[key]) / (n_trees - WARM_UP_TREES)
        print(f"| {label} | {warm_up_fit[key] - WARM_UP_TREES * per_tree:,.0f} | {per_tree:,.1f} |")


def compare_libraries(client: Client, options: argparse.Namespace) -> None:
    """Print each library's fit time and test loss, then accelboost's network traffic."""
    split = make_synthetic_split(options.rows, options.columns, 2, min(options.rows, 200_000))
    X, y, X_test = (scatter_array(client, array) for array in (split.X, split.y, split.X_test))
    seconds = {}
    lines = ["| Library | Seconds | Test log loss | Time ratio |", "|---|--:|--:|--:|"]
    for name, make_model in iterate_model_factories(options.depth):
        # Each library has its own warm-up, which imports it on the workers and loads its kernels.
        warm_up = partial(make_model(WARM_UP_TREES).fit, X, y)
        model = make_model(options.trees)
        fit_model = partial(model.fit, X, y)
        [timing] = time_functions([fit_model], repeats=options.repeats, warm_up=warm_up)
        seconds[name] = timing.wall_seconds
        loss = log_loss(split.y_test, model.predict_proba(X_test).compute())
        ratio = seconds[name] / seconds[ACCELBOOST]
        lines.append(f"| {name} | {seconds[name]:.2f} | {loss:.4f} | {ratio:.2f} |")
    print("", *lines, sep="\n")  # last, so that the peers' logs do not interrupt the table
    print_traffic(client, options.trees)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.cluster", description=__doc__)
    defaults = {"rows": 4_000_000, "columns": 28, "trees": 100, "depth": 6, "workers": 2}
    for name, default in (defaults | {"repeats": 1}).items():
        parser.add_argument(f"--{name}", type=int, default=default, help="default: %(default)s")
    options = parser.parse_args()
    if options.trees <= WARM_UP_TREES:
        parser.error(f"--trees must be more than {WARM_UP_TREES}")
    with Client(
        n_workers=options.workers,
        threads_per_worker=1,
        memory_limit=0,
        host=LOOPBACK,
        dashboard_address=f"{LOOPBACK}:0",
    ) as client:
        compare_libraries(client, options)


if __name__ == "__main__":
    main()
