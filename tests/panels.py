"""Synthetic tables with a time column."""

import numpy as np
import pandas as pd


def make_panel(n_series=12, n_times=60, seed=0):
    """Return monthly `X` and `y`. Each shop has its own level and trend, and `price` lowers `y`."""
    rng = np.random.default_rng(seed)
    steps, shops = np.divmod(np.arange(n_series * n_times), n_series)
    X = pd.DataFrame(
        {
            "month": pd.date_range("2015-01-01", periods=n_times, freq="MS")[steps],
            "shop": [f"s{shop}" for shop in shops],
            "price": rng.normal(size=len(steps)),
        }
    )
    levels, slopes = rng.uniform(20, 60, n_series), rng.uniform(0.2, 1, n_series)
    season = 3 * np.sin(steps * np.pi / 6)
    y = levels[shops] + slopes[shops] * steps + season - 2 * X["price"] + rng.normal(size=len(X))
    return X, y.to_numpy()


def split_last_months(X, y, n_months=6):
    """Return the training `X` and `y`, and then those of the last months."""
    is_test = (X["month"] >= np.unique(X["month"])[-n_months]).to_numpy()
    return X[~is_test], y[~is_test], X[is_test], y[is_test]
