"""Time optional gradient boosting features, each against the peer that is fastest at it."""

import argparse
from collections.abc import Callable, Iterator
from typing import Any

import lightgbm
import numpy as np
import xgboost

import accelboost

from .datasets import make_synthetic_data
from .timing import time_functions

FitFunction = Callable[[], Any]
TREE_PARAMETERS = {"n_estimators": 50, "max_depth": 6}
LIGHTGBM_PARAMETERS = TREE_PARAMETERS | {
    "num_leaves": 64,
    "verbose": -1,
    "use_quantized_grad": True,
}
REPEATS = 2


def iterate_comparisons() -> Iterator[tuple[str, FitFunction, FitFunction]]:
    """Yield each feature's name, and the fit functions of accelboost and of the peer."""
    X, y = make_synthetic_data(200_000, 28, "real")
    rng = np.random.default_rng(0)

    def bind_accelboost(
        table: Any = X, fit_parameters: Any = None, **parameters: Any
    ) -> FitFunction:
        model = accelboost.GradientBoostingRegressor(**TREE_PARAMETERS, device="cpu", **parameters)
        return lambda: model.fit(table, y, **fit_parameters or {})

    def bind_lightgbm(table: Any = X, fit_parameters: Any = None, **parameters: Any) -> FitFunction:
        return lambda: lightgbm.LGBMRegressor(**LIGHTGBM_PARAMETERS | parameters).fit(
            table, y, **fit_parameters or {}
        )

    signs, interaction_sets = [1, -1] * 7 + [0] * 14, [list(range(14)), list(range(10, 28))]
    monotone = bind_lightgbm(monotone_constraints=signs, use_quantized_grad=False)
    yield "monotone constraints", bind_accelboost(monotonic_cst=signs), monotone
    yield (
        "interactions",
        bind_accelboost(interaction_cst=interaction_sets),
        bind_lightgbm(interaction_constraints=interaction_sets),
    )
    yield "L1", bind_accelboost(l1_regularization=1), bind_lightgbm(reg_alpha=1)
    weights = {"sample_weight": rng.random(len(y)) + 0.5}
    yield "weights", bind_accelboost(fit_parameters=weights), bind_lightgbm(fit_parameters=weights)
    yield (
        "custom objective",
        bind_accelboost(loss=lambda xp, y, score: (score - y, xp.ones_like(score))),
        bind_lightgbm(objective=lambda y, score: (score - y, np.ones_like(score))),
    )
    quantiles = [0.1, 0.5, 0.9]
    yield (
        "three quantiles",
        bind_accelboost(loss="quantile", quantile=quantiles),
        lambda: [bind_lightgbm(objective="quantile", alpha=quantile)() for quantile in quantiles],
    )
    dataset = lightgbm.Dataset(X, y, params={"verbose": -1}).construct()
    train_parameters = {
        name: value for name, value in LIGHTGBM_PARAMETERS.items() if name != "n_estimators"
    }
    yield (
        "pre-binned data",
        bind_accelboost(accelboost.BinnedTable(X)),
        lambda: lightgbm.train(train_parameters, dataset, TREE_PARAMETERS["n_estimators"]),
    )
    one_hot = np.hstack([X[:, :10], np.eye(44, dtype=X.dtype)[rng.integers(44, size=len(y))]])
    yield "44 of 54 columns one-hot", bind_accelboost(one_hot), bind_lightgbm(one_hot)

    queries, relevance = np.arange(len(y)) // 100, np.digitize(y, [0, 0.7, 1.4, 2])
    ranker = accelboost.GradientBoostingRanker(**TREE_PARAMETERS, device="cpu")
    yield (
        "ranking, 100 rows per query",
        lambda: ranker.fit(X, relevance, groups=queries),
        lambda: lightgbm.LGBMRanker(**LIGHTGBM_PARAMETERS).fit(
            X, relevance, group=np.bincount(queries)
        ),
    )
    table = make_synthetic_data(50_000, 28, 10)
    multi_output = accelboost.GradientBoostingClassifier(
        **TREE_PARAMETERS, multi_strategy="shared", device="cpu"
    )
    peer = xgboost.XGBClassifier(
        **TREE_PARAMETERS, learning_rate=0.1, multi_strategy="multi_output_tree"
    )
    yield "shared trees, 10 classes", lambda: multi_output.fit(*table), lambda: peer.fit(*table)


def main() -> None:
    argparse.ArgumentParser(prog="python -m bench.features", description=__doc__).parse_args()
    for name, *fits in iterate_comparisons():
        timings = time_functions(fits, repeats=REPEATS, warm_up=fits[0])
        seconds, peer_seconds = (timing.wall_seconds for timing in timings)
        print(f"{name:28}{seconds:7.3f} s{peer_seconds / seconds:7.2f}x", flush=True)


if __name__ == "__main__":
    main()
