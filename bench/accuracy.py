"""Compare test losses over several splits of each dataset, because one split is too noisy."""

import argparse
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import pandas as pd

from .cases import DEFAULTS_ROWS, DEPENDENT_ROWS
from .datasets import DataSplit, find_parquet_tasks, split_frame
from .dependent_datasets import get_dependent_loaders
from .model_specs import Workload, get_model_specs
from .runner import compute_test_loss


def compute_loss_ratios(
    load_split: Callable[[int], DataSplit], workload: Workload, n_splits: int, excluded: list[str]
) -> dict[str, float]:
    """Return, by peer, the geometric mean over splits of accelboost's loss over the peer's."""
    ratios = defaultdict(list)
    for seed in range(n_splits):
        split, losses = load_split(seed), {}
        for spec in get_model_specs(workload, split, "cpu"):
            if spec.name not in excluded:
                X, X_test = map(spec.preprocess, (split.X, split.X_test))
                model = spec.make_model().fit(X, split.y, **spec.fit_parameters)
                losses[spec.name] = compute_test_loss(model, X_test, split, workload)
        accelboost_name, *peers = losses
        for peer in peers:
            ratios[peer].append(losses[accelboost_name] / losses[peer])
    return {peer: geometric_mean(values) for peer, values in ratios.items()}


def load_temporal_split(path: Path, task: str, seed: int) -> DataSplit:
    """Load the window of consecutive rows that `seed` selects. Its last quarter is the test set."""
    frame = pd.read_parquet(path)
    start = seed * DEFAULTS_ROWS // 4 % max(len(frame) - DEFAULTS_ROWS, 1)
    return split_frame(frame[start : start + DEFAULTS_ROWS], task, shuffled=False)


def get_loaders(options: argparse.Namespace) -> dict[str, Callable[[int], DataSplit]]:
    """Return, for each dataset that `options` selects, a function from a seed to a split."""
    loaders = get_dependent_loaders(DEPENDENT_ROWS) if options.defaults else {}
    max_rows = DEFAULTS_ROWS if options.defaults else None
    for path, task in (find_parquet_tasks(options.directory) if options.directory else {}).items():
        loaders[path.stem] = partial(split_frame, pd.read_parquet(path), task, max_rows)
        if path.stem in options.in_order:
            loaders[f"{path.stem}, later rows"] = partial(load_temporal_split, path, task)
    return {name: load_split for name, load_split in loaders.items() if options.only in name}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy", description=__doc__)
    parser.add_argument(
        "directory", type=Path, nargs="?", help="Parquet files with the label in `target`"
    )
    parser.add_argument(
        "--defaults",
        action="store_true",
        help="use default hyperparameters, and add datasets with dependent rows",
    )
    parser.add_argument(
        "--in-order", nargs="+", default=[], metavar="TABLE", help="also evaluate temporal splits"
    )
    parser.add_argument("--only", default="", help="run the datasets whose name contains this")
    parser.add_argument("--splits", type=int, default=8)
    parser.add_argument("--without", nargs="+", default=[], metavar="PEER", help="peers to exclude")
    options = parser.parse_args()
    if not (options.directory or options.defaults):
        parser.error("pass a directory of Parquet files, or --defaults")
    workload = Workload(use_defaults=options.defaults)
    for name, load_split in get_loaders(options).items():
        ratios = compute_loss_ratios(load_split, workload, options.splits, options.without)
        print(
            name, *(f"{peer} {ratio:.3f}" for peer, ratio in ratios.items()), sep="; ", flush=True
        )


if __name__ == "__main__":
    main()
