"""The benchmark cases, grouped into suites."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from . import datasets
from .datasets import DataSplit
from .model_specs import Workload

SUITES = ("core", "targets", "shapes", "family", "predict", "flights", "gpu", "folder", "defaults")
STUMPS = Workload(n_estimators=200, max_depth=1, adaboost="samme")
BEST_FIRST = Workload(max_depth=None, max_leaf_nodes=31)
# CatBoost is excluded because its oblivious trees, with one split per level, are not comparable.
PREDICTION_PEERS = ("hessboost", "hessboost predict_row", "oneDAL", "XGBoost")
DEFAULTS_ROWS, DEPENDENT_ROWS = 12_000, 6000


@dataclass(frozen=True)
class Case:
    """One benchmark: a dataset, a workload and the operation to time."""

    name: str
    load_split: Callable[[], DataSplit]
    workload: Workload = Workload()  # noqa: RUF009
    operation: str = "fit"  # or "predict", "one row", "one frame", "one dict" or "contributions"
    peers: tuple[str, ...] | None = None  # the names of the peers to run; None for all


def iterate_cases(suite: str, directory: Path | None, tiny: bool) -> Iterator[Case]:
    """Yield the cases of `suite`. `tiny` shrinks their datasets and rounds, for a smoke test."""
    for case in _build_cases(suite, directory, tiny):
        yield replace(case, workload=replace(case.workload, n_estimators=2)) if tiny else case


def _build_cases(suite: str, directory: Path | None, tiny: bool) -> list[Case]:
    def make_case(
        description: str,
        n_rows: int,
        n_columns: int,
        target: str | int = 2,
        workload: Workload | None = None,
        operation: str = "fit",
        peers: tuple[str, ...] | None = None,
    ) -> Case:
        size = f"{n_rows // 10**6}M" if n_rows >= 10**6 else f"{n_rows // 1000}k"
        shape = (60, min(n_columns, 3)) if tiny else (n_rows, n_columns)
        n_test = 60 if tiny else n_rows if suite == "gpu" and operation != "fit" else 200_000
        load = partial(datasets.make_synthetic_split, *shape, target, n_test)
        return Case(
            f"{size} × {n_columns}, {description}", load, workload or Workload(), operation, peers
        )

    if suite == "core":
        return [
            make_case("depth 6", 10**6, 28),
            make_case("depth 6", 100_000, 300),
            make_case("regression, 31 leaves", 10**6, 28, "real", BEST_FIRST),
            make_case("200 stumps, SAMME", 10**6, 28, 2, STUMPS),
        ]
    if suite == "targets":
        many_trees, deep_trees = Workload(n_estimators=300), Workload(max_depth=10)
        many_leaves = Workload(n_estimators=400, max_depth=None, max_leaf_nodes=100)
        load_mixed = partial(datasets.make_mixed_split, 200 if tiny else 20_000)
        load_hashed = partial(
            datasets.make_hashed_text_split, *((200, 2**6) if tiny else (50_000, 2**20))
        )
        adaboost = Workload(n_estimators=20, max_depth=12, adaboost="samme")
        return [
            make_case("depth 6", 700_000, 30, 2, Workload(n_estimators=80)),
            make_case("depth 6", 60_000, 410, 2, Workload(n_estimators=60)),
            make_case("regression, 31 leaves", 400_000, 23, "real", BEST_FIRST),
            make_case(
                "regression, depth 10", 300_000, 17, "real", Workload(n_estimators=50, max_depth=10)
            ),
            make_case("7 classes", 120_000, 40, 7, Workload(n_estimators=30)),
            *(make_case("depth 6", n_rows, 21) for n_rows in (1000, 3000, 8000)),
            Case(
                "50k × 2²⁰ hashed text",
                load_hashed,
                replace(BEST_FIRST, n_estimators=30),
                peers=("LightGBM", "LightGBM quantised"),
            ),
            make_case(
                "AdaBoost, depth 12", 5000, 20, 2, adaboost, peers=("scikit-learn AdaBoost",)
            ),
            make_case(
                "predicting, depth 6", 100_000, 30, 2, many_trees, "predict", PREDICTION_PEERS
            ),
            make_case(
                "predicting, depth 10", 100_000, 30, 2, deep_trees, "predict", PREDICTION_PEERS
            ),
            make_case(
                "predicting, 100 leaves", 100_000, 30, 2, many_leaves, "predict", PREDICTION_PEERS
            ),
            make_case(
                "predicting one row", 100_000, 30, 2, many_trees, "one row", PREDICTION_PEERS
            ),
            Case(
                "20 mixed columns, predicting one frame",
                load_mixed,
                many_trees,
                "one frame",
                PREDICTION_PEERS,
            ),
            Case("20 mixed columns, predicting one dict", load_mixed, many_trees, "one dict", ()),
        ]
    if suite == "shapes":
        sparse_shape = (400, 50, 0.1) if tiny else (200_000, 20_000, 0.001)
        return [
            make_case("31 leaves", 10**6, 28, 2, BEST_FIRST),
            make_case("255 leaves", 10**6, 28, 2, replace(BEST_FIRST, max_leaf_nodes=255)),
            make_case("depth 10", 10**6, 28, 2, Workload(max_depth=10)),
            make_case("7 classes", 200_000, 54, 7, Workload(n_estimators=50)),
            make_case("26 classes", 100_000, 16, 26, Workload(n_estimators=30)),
            make_case("depth 6", 10_000, 20),
            make_case("31 leaves", 1000, 20, 2, BEST_FIRST),
            Case(
                "200k × 20k sparse, 31 leaves",
                partial(datasets.make_sparse_split, *sparse_shape),
                BEST_FIRST,
            ),
        ]
    if suite == "family":
        targets = {"poisson": "counts", "gamma": "positive", "tweedie": "claims", "exponential": 2}
        losses = ("absolute_error", "huber", "quantile", *targets)
        return [
            *(
                make_case(f"200 stumps, {name}", 300_000, 28, 2, replace(STUMPS, adaboost=name))
                for name in ("real", "gentle", "logit")
            ),
            make_case(
                "AdaBoost.R2",
                10**6,
                28,
                "real",
                Workload(n_estimators=50, max_depth=3, adaboost="r2"),
            ),
            *(
                make_case(loss, 300_000, 28, targets.get(loss, "real"), Workload(loss=loss))
                for loss in losses
            ),
        ]
    if suite == "predict":
        return [
            make_case(
                "predicting 200k, 300 trees", 100_000, 28, 2, Workload(n_estimators=300), "predict"
            ),
            make_case("predicting 200k, 100 trees", 20_000, 300, 2, Workload(), "predict"),
            make_case(
                "predicting 200k, depth 10", 200_000, 28, 2, Workload(max_depth=10), "predict"
            ),
            make_case("predicting one row", 100_000, 28, 2, Workload(n_estimators=300), "one row"),
            make_case(
                "100 trees, SHAP for 5k rows",
                100_000,
                28,
                2,
                Workload(),
                "contributions",
                ("XGBoost",),
            ),
        ]
    if suite == "gpu":
        return [
            make_case("depth 6", 10**7, 28),
            make_case("depth 10", 10**7, 28, 2, Workload(max_depth=10)),
            make_case("depth 6", 400_000, 2000),
            make_case("7 classes", 500_000, 54, 7),
            # Even on a tiny dataset, a default fit is too slow for the emulator.
            make_case("default settings", 10**6, 28, 2, Workload(use_defaults=not tiny)),
            make_case("1,000 stumps, SAMME", 10**7, 28, 2, replace(STUMPS, n_estimators=1000)),
            make_case("100 trees, predicting", 10**7, 28, 2, Workload(), "predict"),
        ]
    if suite == "flights":

        def load_flights_split() -> DataSplit:
            return datasets.split_frame(datasets.load_flights(), "binary", 2000 if tiny else None)

        return [
            Case("flights", load_flights_split),
            Case("flights, predicting", load_flights_split, operation="predict"),
        ]
    if directory is None:
        raise SystemExit(f"The suite {suite!r} requires --folder, a directory of Parquet files.")
    max_rows = 2000 if tiny else DEFAULTS_ROWS if suite == "defaults" else None
    loaders: dict[str, Callable[[], DataSplit]] = {
        path.stem: partial(_load_parquet_split, path, task, max_rows)
        for path, task in datasets.find_parquet_tasks(directory).items()
    }
    if suite == "defaults":
        from .dependent_datasets import get_dependent_loaders

        seeded_loaders = get_dependent_loaders(500 if tiny else DEPENDENT_ROWS)
        loaders |= {name: partial(load, 0) for name, load in seeded_loaders.items()}
    return [
        Case(name, load, Workload(use_defaults=suite == "defaults"))
        for name, load in loaders.items()
    ]


def _load_parquet_split(path: Path, task: str, max_rows: int | None) -> DataSplit:
    import pandas as pd

    return datasets.split_frame(pd.read_parquet(path), task, max_rows)
