"""Small fits and predictions that together compile the kernels of most real workloads."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from .adaboost import AdaBoostClassifier, AdaBoostRegressor
from .gradient import GradientBoostingClassifier, GradientBoostingRegressor

N_SMALL, N_LARGE = 600, 40_000  # row counts below and above the threshold for 5-bit gradients


def generate_warm_up_jobs(device: str) -> Iterator[Callable[[], None]]:
    """Yield the warm-up jobs. Kernels are specialized by dtype, layout and gradient format."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_LARGE, 6))
    y_numeric = X.sum(axis=1) + rng.normal(size=N_LARGE)
    y_binary, y_multiclass = y_numeric > 0, np.digitize(y_numeric, [-1, 1])
    X_mixed = X[:N_SMALL].astype(object)
    X_mixed[:, 1:] = [
        [f"c{code}" for code in row] for row in rng.integers([2, 2, 3, 5, 90], size=(N_SMALL, 5))
    ]
    for estimator_class, y in (
        (GradientBoostingClassifier, y_binary),
        (GradientBoostingClassifier, y_multiclass),
        (GradientBoostingRegressor, y_numeric),
    ):
        yield partial(_fit_and_predict, estimator_class(device=device), X_mixed, y[:N_SMALL])
        for weights in (None, rng.uniform(1, 2, N_LARGE)):
            model = estimator_class(n_estimators=20, early_stopping=True, device=device)
            yield partial(_fit_and_predict, model, X, y, weights)
    for dtype in (np.float32, np.float64):
        for order in ("C", "F"):
            table = np.array(X[:N_SMALL], dtype, order=order)
            for view in (table, np.broadcast_to(table, table.shape)):  # the second is read-only
                model = GradientBoostingRegressor(n_estimators=5, max_depth=4, device=device)
                yield partial(_fit_and_predict, model, view, y_numeric[:N_SMALL])
    yield partial(
        _fit_and_predict, AdaBoostClassifier(device=device), X[:N_SMALL], y_binary[:N_SMALL]
    )
    yield partial(
        _fit_and_predict, AdaBoostRegressor(device=device), X[:N_SMALL], y_numeric[:N_SMALL]
    )


def _fit_and_predict(model: Any, X: Any, y: Any, weights: Any = None) -> None:
    model.fit(X, y, sample_weight=weights)
    for n_rows in (1, 10, len(X)):
        model.predict(X[:n_rows])
