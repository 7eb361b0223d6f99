"""Compare default fits with LightGBM's and CatBoost's, on rows later than the training rows.

A loss is the RMSE or, for a classifier, the log loss: a geometric mean over three forecast origins.
The peers get each date as a number, a weekday, a month and an hour.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.metrics import log_loss, root_mean_squared_error

from accelboost import GradientBoostingClassifier, GradientBoostingRegressor

from .forecast_datasets import DEVELOPMENT, HELD_OUT, ForecastTask
from .timing import Timer

COVERAGE = 0.9


def encode_for_peer(X: Any) -> Any:
    """Return `X` with dates as numbers and calendar components, and text as categories."""
    X = X.copy()
    for name in list(X):
        if X[name].dtype.kind == "M":
            parts = X[name].dt
            X = X.assign(weekday=parts.day_of_week, month_of_year=parts.month, hour=parts.hour)
            X[name] = X[name].astype("int64") / 1e9
        elif X[name].dtype.kind == "O":
            X[name] = X[name].fillna("?").astype("category")  # CatBoost rejects NaN here
    return X


def make_accelboost(task: ForecastTask, X: Any) -> Any:
    cls = GradientBoostingClassifier if task.is_classification else GradientBoostingRegressor
    return cls(n_jobs=1)


def make_lightgbm(task: ForecastTask, X: Any) -> Any:
    from lightgbm import LGBMClassifier, LGBMRegressor

    return (LGBMClassifier if task.is_classification else LGBMRegressor)(verbose=-1, n_jobs=1)


def make_catboost(task: ForecastTask, X: Any) -> Any:
    from catboost import CatBoostClassifier, CatBoostRegressor

    cls = CatBoostClassifier if task.is_classification else CatBoostRegressor
    categorical = list(X.select_dtypes("category"))
    return cls(verbose=0, allow_writing_files=False, thread_count=1, cat_features=categorical)


PEERS = {"LightGBM": make_lightgbm, "CatBoost": make_catboost}


def run_backtest(task: ForecastTask, make_model: Callable[..., Any]) -> dict[str, float]:
    """Return the loss, the CPU seconds of the fits and, if there are intervals, their coverage."""
    X, y = task.load()
    splits, timer, losses, is_covered = list(task.iterate_splits(X)), Timer(), [], []
    X = encode_for_peer(X) if make_model in PEERS.values() else X
    for is_training, is_test in splits:
        with timer:
            model = make_model(task, X).fit(X[is_training], y[is_training])
        if task.is_classification:
            losses.append(log_loss(y[is_test], model.predict_proba(X[is_test]), labels=[0, 1]))
        else:
            losses.append(root_mean_squared_error(y[is_test], model.predict(X[is_test])))
        if hasattr(model, "predict_interval"):
            is_covered += list(y[is_test].between(*model.predict_interval(X[is_test], COVERAGE).T))
    coverage = float(np.mean(is_covered)) if is_covered else np.nan
    return {
        "loss": float(gmean(losses)),
        "seconds": timer.elapsed.cpu_seconds,
        "coverage": coverage,
    }


def load_peer_losses(tasks: dict[str, ForecastTask], cache: Path | None) -> pd.DataFrame:
    """Return each peer's loss by table. Those in `cache` are not measured again."""
    losses = json.loads(cache.read_text()) if cache and cache.exists() else {}
    for name in tasks.keys() - losses.keys():
        losses[name] = {x: run_backtest(tasks[name], make)["loss"] for x, make in PEERS.items()}
        if cache:
            cache.write_text(json.dumps(losses))
    return pd.DataFrame(losses).T.loc[list(tasks)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.backtest", description=__doc__)
    parser.add_argument("--held-out", action="store_true", help="use the held-out tables")
    parser.add_argument("--only", default="", help="run the tables whose name contains this")
    parser.add_argument("--cache", type=Path, help="a JSON file that keeps the peers' losses")
    options = parser.parse_args()
    tasks = HELD_OUT if options.held_out else DEVELOPMENT
    tasks = {name: task for name, task in tasks.items() if options.only in name}
    peers = load_peer_losses(tasks, options.cache)
    table = pd.DataFrame({name: run_backtest(x, make_accelboost) for name, x in tasks.items()}).T
    table = table.join(peers).assign(ratio=table["loss"] / peers.min(axis=1))
    print(table.to_string(float_format="{:.4g}".format))
    for is_classification, rows in table.groupby(lambda name: tasks[name].is_classification):
        print(
            f"{'Log loss' if is_classification else 'RMSE'} over the better peer's: "
            f"geometric mean {gmean(rows['ratio']):.3f}, worst {rows['ratio'].max():.3f}"
        )
    print(f"Median coverage of {COVERAGE:.0%} intervals: {table['coverage'].median():.1%}")


if __name__ == "__main__":
    main()
