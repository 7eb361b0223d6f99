"""Equivalent model configurations of accelboost and of each peer (a library compared with it)."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import scipy.sparse
from sklearn import ensemble, tree

import accelboost

from .adapters import HessboostAdapter, OneDalAdapter
from .datasets import DataSplit

ACCELBOOST = "accelboost"
QUANTILE = 0.9
# (n_estimators, learning_rate) with which XGBoost approaches the loss of accelboost's default fit.
XGBOOST_SCHEDULES = (200, 0.2), (800, 0.05)


@dataclass(frozen=True)
class Workload:
    """Library-independent hyperparameters.

    Unless `use_defaults` is set, each library also gets 255 bins, no row or column subsampling, and
    a learning rate of 0.1 (1.0 for AdaBoost).
    """

    n_estimators: int = 100
    max_depth: int | None = 6
    max_leaf_nodes: int | None = None
    loss: str | None = None  # accelboost's name for it
    adaboost: str | None = None  # the AdaBoost `algorithm`, or "r2" for regression
    use_defaults: bool = False  # use each library's default hyperparameters


@dataclass(frozen=True)
class ModelSpec:
    """How to construct, fit and call one library's model for a `Workload`."""

    name: str
    make_model: Callable[[], Any]
    preprocess: Callable[[Any], Any] = lambda X: X  # not timed
    fit_parameters: dict[str, Any] = field(default_factory=dict)
    round_fraction: float = 1.0  # of the rounds that a slow peer runs; its time is extrapolated
    has_used_gpu: Callable[[Any], bool] = lambda model: False
    get_predict_function: Callable[[Any], Any] = lambda model: model.predict_proba
    operations: tuple[str, ...] = ()  # the `Case.operation` values it supports; empty for all


def get_model_specs(
    workload: Workload, split: DataSplit, device: str, operation: str = "fit"
) -> list[ModelSpec]:
    """Return the spec of accelboost, then of each installed peer that supports the arguments."""
    factories = {"xgboost": _iterate_xgboost_specs} if device == "cuda" else _SPEC_FACTORIES
    installed = [factory for module, factory in factories.items() if find_spec(module)]
    peer_specs = (peer for factory in installed for peer in factory(workload, split, device))
    return [
        _make_accelboost_spec(workload, split, device),
        *(spec for spec in peer_specs if not spec.operations or operation in spec.operations),
    ]


def _make_accelboost_spec(workload: Workload, split: DataSplit, device: str) -> ModelSpec:
    parameters: dict[str, Any] = {"device": device}
    if not workload.use_defaults:
        parameters |= {"n_estimators": workload.n_estimators, "max_depth": workload.max_depth}
    if workload.adaboost == "r2":
        estimator_class: Any = accelboost.AdaBoostRegressor
    elif workload.adaboost:
        estimator_class, parameters["algorithm"] = accelboost.AdaBoostClassifier, workload.adaboost
    else:
        estimator_class = (
            accelboost.GradientBoostingClassifier
            if split.n_classes
            else accelboost.GradientBoostingRegressor
        )
        parameters["max_leaf_nodes"] = workload.max_leaf_nodes
        parameters |= {"loss": workload.loss} if workload.loss else {}
        parameters |= {"quantile": QUANTILE} if workload.loss == "quantile" else {}
    return ModelSpec(
        ACCELBOOST,
        lambda: estimator_class(**parameters),
        has_used_gpu=lambda model: "cuda" in model.device_,
    )


def _get_learning_rate(workload: Workload) -> float:
    return 1.0 if workload.adaboost else 0.1


def _get_xgboost_tree_parameters(workload: Workload) -> dict[str, Any]:
    return {
        "learning_rate": _get_learning_rate(workload),
        "max_bin": 255,
        "max_depth": workload.max_depth or 0,
        "max_leaves": workload.max_leaf_nodes or 0,
        "grow_policy": "lossguide" if workload.max_leaf_nodes else "depthwise",
    }


def _iterate_xgboost_specs(
    workload: Workload, split: DataSplit, device: str
) -> Iterator[ModelSpec]:
    import xgboost

    objectives: dict[Any, dict[str, Any]] = {
        None: {},
        "absolute_error": {"objective": "reg:absoluteerror"},
        "huber": {"objective": "reg:pseudohubererror"},
        "quantile": {"objective": "reg:quantileerror", "quantile_alpha": QUANTILE},
        "poisson": {"objective": "count:poisson"},
        "gamma": {"objective": "reg:gamma"},
        "tweedie": {"objective": "reg:tweedie"},
    }
    if (
        workload.loss not in objectives
        or workload.adaboost == "r2"
        or scipy.sparse.issparse(split.X)
    ):
        return
    parameters = {"device": device, "enable_categorical": True, **objectives[workload.loss]}
    if not workload.use_defaults:
        parameters["n_estimators"] = workload.n_estimators
        parameters |= _get_xgboost_tree_parameters(workload)
    estimator_class = xgboost.XGBClassifier if split.n_classes else xgboost.XGBRegressor

    def has_used_gpu(model: Any) -> bool:
        config = json.loads(model.get_booster().save_config())
        return "cuda" in config["learner"]["generic_param"]["device"]

    yield ModelSpec("XGBoost", lambda: estimator_class(**parameters), has_used_gpu=has_used_gpu)
    schedules = XGBOOST_SCHEDULES if workload.use_defaults and device == "cuda" else ()
    for n_estimators, learning_rate in schedules:
        make_model = partial(
            estimator_class, **parameters, n_estimators=n_estimators, learning_rate=learning_rate
        )
        yield ModelSpec(f"XGBoost, {n_estimators} rounds", make_model, has_used_gpu=has_used_gpu)


def _iterate_hessboost_specs(
    workload: Workload, split: DataSplit, device: str
) -> Iterator[ModelSpec]:
    if (
        workload.loss
        or workload.use_defaults
        or workload.adaboost == "r2"
        or scipy.sparse.issparse(split.X)
    ):
        return
    objectives = {0: {"objective": "reg:squarederror"}, 2: {"objective": "binary:logistic"}}
    multiclass = {"objective": "multi:softprob", "num_class": split.n_classes}
    make_model = partial(
        HessboostAdapter,
        objectives.get(split.n_classes, multiclass) | _get_xgboost_tree_parameters(workload),
        workload.n_estimators,
    )
    yield ModelSpec("hessboost", make_model, get_predict_function=lambda model: model.predict)
    yield ModelSpec(
        "hessboost predict_row",
        make_model,
        get_predict_function=lambda model: lambda X: model.booster.predict_row(X[0]),
        operations=("one row",),
    )


def _iterate_onedal_specs(workload: Workload, split: DataSplit, device: str) -> Iterator[ModelSpec]:
    if find_spec("xgboost") and split.n_classes and isinstance(split.X, np.ndarray):
        for xgboost_spec in _iterate_xgboost_specs(workload, split, device):
            yield ModelSpec(
                "oneDAL",
                partial(OneDalAdapter, xgboost_spec.make_model()),
                operations=("predict", "one row"),
            )


def _iterate_lightgbm_specs(
    workload: Workload, split: DataSplit, device: str
) -> Iterator[ModelSpec]:
    import lightgbm

    if workload.loss == "exponential" or workload.adaboost == "r2":
        return
    parameters: dict[str, Any] = {"verbose": -1}
    if workload.loss:
        parameters["objective"] = {"absolute_error": "l1"}.get(workload.loss, workload.loss)
        parameters |= {"alpha": QUANTILE} if workload.loss == "quantile" else {}
    if not workload.use_defaults:
        parameters |= {
            "n_estimators": workload.n_estimators,
            "learning_rate": _get_learning_rate(workload),
            "reg_lambda": 1.0,
            "max_depth": workload.max_depth or -1,
            "num_leaves": workload.max_leaf_nodes or 2 ** (workload.max_depth or 0),
        }
    estimator_class = lightgbm.LGBMClassifier if split.n_classes else lightgbm.LGBMRegressor
    yield ModelSpec("LightGBM", lambda: estimator_class(**parameters))
    if not workload.use_defaults:
        yield ModelSpec(
            "LightGBM quantised", lambda: estimator_class(**parameters, use_quantized_grad=True)
        )


def _iterate_catboost_specs(
    workload: Workload, split: DataSplit, device: str
) -> Iterator[ModelSpec]:
    import catboost

    losses = {
        None: None,
        "absolute_error": "MAE",
        "huber": "Huber:delta=1",
        "quantile": f"Quantile:alpha={QUANTILE}",
        "poisson": "Poisson",
        "tweedie": "Tweedie:variance_power=1.5",
    }
    if workload.loss not in losses or workload.adaboost == "r2" or scipy.sparse.issparse(split.X):
        return
    parameters: dict[str, Any] = {"verbose": 0, "allow_writing_files": False}
    parameters |= {"loss_function": losses[workload.loss]} if workload.loss else {}
    if not workload.use_defaults:
        parameters |= {
            "iterations": workload.n_estimators,
            "learning_rate": _get_learning_rate(workload),
            "depth": workload.max_depth or 16,
        }
        parameters |= {"bootstrap_type": "No", "leaf_estimation_iterations": 1, "border_count": 254}
        if workload.max_leaf_nodes:
            parameters |= {"grow_policy": "Lossguide", "max_leaves": workload.max_leaf_nodes}
    estimator_class = catboost.CatBoostClassifier if split.n_classes else catboost.CatBoostRegressor
    categorical = _get_categorical_columns(split.X)

    def fill_missing_categories(X: Any) -> Any:
        filled = {
            name: X[name].cat.add_categories("(none)").fillna("(none)") for name in categorical
        }
        return X.assign(**filled) if filled else X

    yield ModelSpec(
        "CatBoost",
        lambda: estimator_class(**parameters),
        fill_missing_categories,
        {"cat_features": categorical},
    )


def _iterate_sklearn_specs(
    workload: Workload, split: DataSplit, device: str
) -> Iterator[ModelSpec]:
    n_timed_rounds = 2 if len(split.y) > 10_000 else workload.n_estimators
    round_fraction = n_timed_rounds / workload.n_estimators
    if workload.adaboost == "r2":
        yield ModelSpec(
            "scikit-learn AdaBoost",
            lambda: ensemble.AdaBoostRegressor(n_estimators=n_timed_rounds),
            round_fraction=round_fraction,
        )
        return
    if workload.adaboost == "samme":
        yield ModelSpec(
            "scikit-learn AdaBoost",
            lambda: ensemble.AdaBoostClassifier(
                tree.DecisionTreeClassifier(max_depth=workload.max_depth),
                n_estimators=n_timed_rounds,
            ),
            round_fraction=round_fraction,
        )
    if workload.loss == "exponential":
        exact_model = ensemble.GradientBoostingClassifier(
            loss="exponential", n_estimators=1, max_depth=workload.max_depth
        )
        yield ModelSpec(
            "scikit-learn exact", lambda: exact_model, round_fraction=1 / workload.n_estimators
        )
    if workload.loss in ("exponential", "huber", "tweedie") or scipy.sparse.issparse(split.X):
        return
    parameters: dict[str, Any] = {"loss": workload.loss} if workload.loss else {}
    parameters |= {"quantile": QUANTILE} if workload.loss == "quantile" else {}
    if not workload.use_defaults:
        parameters |= {
            "max_iter": workload.n_estimators,
            "learning_rate": _get_learning_rate(workload),
            "early_stopping": False,
            "max_depth": workload.max_depth,
            "max_leaf_nodes": workload.max_leaf_nodes,
            "l2_regularization": 1.0,
        }
    estimator_class = (
        ensemble.HistGradientBoostingClassifier
        if split.n_classes
        else ensemble.HistGradientBoostingRegressor
    )
    high_cardinality = [
        name
        for name in _get_categorical_columns(split.X)
        if len(split.X[name].cat.categories) > 255
    ]

    def encode_ordinal(X: Any) -> Any:
        codes = {name: X[name].cat.codes for name in high_cardinality}
        return X.assign(**codes) if codes else X

    yield ModelSpec("scikit-learn", lambda: estimator_class(**parameters), encode_ordinal)


def _get_categorical_columns(X: Any) -> list[str]:
    return list(X.select_dtypes("category")) if hasattr(X, "select_dtypes") else []


_SPEC_FACTORIES = {
    "xgboost": _iterate_xgboost_specs,
    "hessboost": _iterate_hessboost_specs,
    "daal4py": _iterate_onedal_specs,
    "lightgbm": _iterate_lightgbm_specs,
    "catboost": _iterate_catboost_specs,
    "sklearn": _iterate_sklearn_specs,
}
