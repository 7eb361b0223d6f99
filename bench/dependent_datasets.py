"""Synthetic datasets with dependent rows, and an i.i.d. control.

`numeric` selects a regression target instead of a binary one.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from .datasets import DataSplit

N_COLUMNS = 6


def _attach_target(values: Any, noise: Any, numeric: bool) -> tuple[Any, Any]:
    """Return `values` as a DataFrame, and a target computed with standard normal `noise`."""
    score = values[:, 0] - 0.8 * values[:, 1] + 0.5 * values[:, 2] * values[:, 3] + 1.5 * noise
    return pd.DataFrame(values).add_prefix("x"), score if numeric else (score > 0).astype(int)


def make_independent_rows(n_rows: int, *, numeric: bool = False, seed: int = 0) -> tuple[Any, Any]:
    """Return `X` and `y` with independent, identically distributed rows."""
    rng = np.random.default_rng(seed)
    return _attach_target(rng.normal(size=(n_rows, N_COLUMNS)), rng.normal(size=n_rows), numeric)


def make_time_series(n_rows: int, *, numeric: bool = False, seed: int = 0) -> tuple[Any, Any]:
    """Return `X` and `y` in time order. Columns and noise are AR(1), correlated over 25 steps."""
    innovations = np.random.default_rng(seed).normal(size=(n_rows, N_COLUMNS + 1))
    autocorrelation = 0.96
    values = lfilter([np.sqrt(1 - autocorrelation**2)], [1, -autocorrelation], innovations, axis=0)
    return _attach_target(values[:, 1:], values[:, 0], numeric)


def make_customer_visits(
    n_customers: int, *, visits: int = 5, numeric: bool = False, seed: int = 0
) -> tuple[Any, Any]:
    """Return `X` and `y` with `visits` adjacent rows per customer.

    The target and all features but `spend` are constant per customer. Each `seed` gives different
    customer ids.
    """
    X, y = make_independent_rows(n_customers, numeric=numeric, seed=seed)
    X = X.assign(customer=[f"{seed}-{index}" for index in range(n_customers)])
    X = X.iloc[np.repeat(np.arange(n_customers), visits)].reset_index(drop=True)
    spend = np.random.default_rng([seed, 1]).exponential(size=len(X))
    return X.assign(spend=spend), np.repeat(y, visits)


def get_dependent_loaders(n_rows: int) -> dict[str, Callable[[int], DataSplit]]:
    """Return, by dataset name, a function that generates a split from a seed.

    The test set holds later rows, unseen customers, or independent rows.
    """
    factories = {
        "time order": _make_temporal_split,
        "customers": _make_customer_split,
        "customers, shuffled": partial(_make_customer_split, shuffled=True),
        "customers, no id": partial(_make_customer_split, named=False),
        "copies": _make_duplicates_split,
    }
    return {
        f"{name}, {'numbers' if numeric else 'classes'}": partial(factory, n_rows, numeric)
        for name, factory in factories.items()
        for numeric in (False, True)
    }


def _make_split(training: tuple[Any, Any], test: tuple[Any, Any], numeric: bool) -> DataSplit:
    return DataSplit(*training, *test, "regression" if numeric else "binary")


def _make_temporal_split(n_rows: int, numeric: bool, seed: int) -> DataSplit:
    X, y = make_time_series(4 * n_rows, numeric=numeric, seed=seed)
    return _make_split((X[:n_rows], y[:n_rows]), (X[n_rows:], y[n_rows:]), numeric)


def _make_customer_split(
    n_rows: int, numeric: bool, seed: int, *, shuffled: bool = False, named: bool = True
) -> DataSplit:
    X, y = make_customer_visits(n_rows, numeric=numeric, seed=seed)
    X = X.astype({"customer": "category"}) if named else X.drop(columns="customer")
    train_indices = (
        np.random.default_rng(seed).permutation(n_rows) if shuffled else np.arange(n_rows)
    )
    return _make_split((X.iloc[train_indices], y[train_indices]), (X[n_rows:], y[n_rows:]), numeric)


def _make_duplicates_split(n_rows: int, numeric: bool, seed: int) -> DataSplit:
    X, y = make_independent_rows(4 * n_rows, numeric=numeric, seed=seed)
    train_indices = np.random.default_rng(seed).integers(n_rows // 2, size=n_rows)
    return _make_split((X.iloc[train_indices], y[train_indices]), (X[n_rows:], y[n_rows:]), numeric)
