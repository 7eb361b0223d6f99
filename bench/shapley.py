"""Measure the error of `predict_contributions` against brute-force Shapley values."""

import argparse
import itertools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import make_friedman1

from accelboost import GradientBoostingClassifier, GradientBoostingRegressor

from .timing import Timer

ROW_COUNT, EXPLAINED_ROWS, BACKGROUND_ROWS, TIMED_ROWS = 3000, 24, 1500, 1000


def compute_shapley_values(predict: Callable[[Any], Any], rows: Any, background: Any) -> Any:
    """Return the interventional Shapley values of `rows`, with shape (n_rows, n_columns).

    Columns outside a coalition take their values from each row of `background`.
    """
    column_count, means, values = rows.shape[1], {}, np.zeros(rows.shape)
    for coalition in itertools.product([False, True], repeat=column_count):
        mixed = np.where(coalition, rows[:, None], background).reshape(-1, column_count)
        means[coalition] = predict(mixed).reshape(len(rows), -1).mean(axis=1)
    for coalition, column in itertools.product(means, range(column_count)):
        if not coalition[column]:
            marginal_contribution = (
                means[*coalition[:column], True, *coalition[column + 1 :]] - means[coalition]
            )
            values[:, column] += (
                marginal_contribution / column_count / math.comb(column_count - 1, sum(coalition))
            )
    return values


def iterate_datasets(paths: list[Path]) -> Iterator[tuple[str, Any, Any]]:
    """Yield the name, `X` and `y` of four synthetic datasets, then of each Parquet file."""
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(ROW_COUNT, 6)), rng.normal(size=ROW_COUNT)
    a, b, c, d, e, _ = X.T
    yield "linear", X, a + 0.7 * b + 0.5 * c + 0.3 * d + noise / 2
    yield "product", X, a + b + c * d + 0.3 * noise
    yield "two classes", X, 2 * np.sin(a + b) + c * d + e + noise > 0
    yield "Friedman 1", *make_friedman1(ROW_COUNT, 7, noise=0.5, random_state=0)
    for path in paths:
        frame = pd.read_parquet(path).select_dtypes("number").sample(ROW_COUNT, random_state=0)
        yield path.stem, frame.drop(columns="target").to_numpy(float), frame["target"].to_numpy()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.shapley", description=__doc__)
    parser.add_argument("tables", nargs="*", type=Path, help="Parquet, with a numeric `target`")
    for name, X, y in iterate_datasets(parser.parse_args().tables):
        estimator_class = (
            GradientBoostingClassifier if y.dtype == bool else GradientBoostingRegressor
        )
        model = estimator_class(derived_features=True, n_jobs=1).fit(X, y)
        predict, rows = getattr(model, "decision_function", model.predict), X[:EXPLAINED_ROWS]
        expected = compute_shapley_values(predict, rows, X[-BACKGROUND_ROWS:])
        error = np.abs(model.predict_contributions(rows)[:, :-1] - expected).mean()
        with Timer() as timer:  # the call above was the warm-up
            model.predict_contributions(X[:TIMED_ROWS])
        milliseconds = 1e3 * timer.elapsed.wall_seconds / TIMED_ROWS
        print(
            f"{name}: {error / np.abs(expected).mean():.1%}, {milliseconds:.2f} ms per row",
            flush=True,
        )


if __name__ == "__main__":
    main()
