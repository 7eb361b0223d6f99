"""One case for each model type, on a table with every column type.

Run this file to add a stored model for each case that has none. Never overwrite a stored model:
they verify that files from earlier releases still load.
"""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from reference import make_pair_feature, replace_model_fields
from sklearn.tree import DecisionTreeClassifier

from accelboost import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
)

DIRECTORY = Path(__file__).parent
PRICE, CITY = 'price, "$"', "都市 <b>"
CITIES = ["Zürich", "東京", "القاهرة", "a,b", "'\"\\", "🙂"]
LABELS = np.array(['ä,"$', "<i>", "猫"], object)
PREDICTION_METHODS = ("predict", "predict_proba", "decision_function")


def make_mixed_table(n_rows=400, seed=0):
    """Return a frame, and a continuous score that depends on each of its columns."""
    rng = np.random.default_rng(seed)
    price, size = rng.normal(size=(2, n_rows))
    city, shop, grade, day = (rng.integers(n, size=n_rows) for n in (6, 45, 4, 300))
    missing = rng.random((3, n_rows)) < 0.1
    score = price + (size > 0) + city % 2 + np.sin(shop) + grade % 2 + day / 200 + 2 * missing[0]
    size[:10], size[10:20] = np.inf, -np.inf
    score[:20] += np.sign(size[:20]) * 3
    columns = {
        PRICE: np.where(missing[0], np.nan, price),
        "label": size,
        CITY: np.where(missing[1], None, np.array(CITIES, object)[city]),
        "shop": np.where(missing[2], None, [f"shop {shop_id}" for shop_id in shop]),
        "grade": pd.Categorical(np.array([0, 2.5, -3, np.inf])[grade]),
        "day": np.datetime64("2020-01-01", "us") + day.astype("m8[D]"),
    }
    return pd.DataFrame(columns), score


def make_label_function(n_classes):
    """Return a function that converts scores to `n_classes` equally frequent string labels."""

    def make_labels(score):
        edges = np.quantile(score, np.arange(1, n_classes) / n_classes)
        return LABELS[np.searchsorted(edges, score)]

    return make_labels


def make_two_targets(score):
    return np.column_stack([score, np.cos(score)])


def make_relevance_grades(score):
    return np.clip(score, 0, 3).round()


def make_gradient_boosting(estimator_class, **parameters):
    return estimator_class(
        **{"n_estimators": 4, "max_leaf_nodes": 8, "learning_rate": 0.5} | parameters
    )


def make_adaboost(**parameters):
    return AdaBoostClassifier(n_estimators=5, max_depth=3, **parameters)


CASES = {
    "samme": (make_adaboost(), make_label_function(2)),
    "samme-multiclass": (make_adaboost(), make_label_function(3)),
    "real": (make_adaboost(algorithm="real"), make_label_function(3)),
    "gentle": (make_adaboost(algorithm="gentle"), make_label_function(2)),
    "logit": (make_adaboost(algorithm="logit"), make_label_function(3)),
    "sklearn-tree": (
        make_adaboost(estimator=DecisionTreeClassifier(max_depth=2)),
        make_label_function(2),
    ),
    "r2": (AdaBoostRegressor(n_estimators=6), np.asarray),
    "binary": (
        make_gradient_boosting(GradientBoostingClassifier, class_weight="balanced"),
        make_label_function(2),
    ),
    "multiclass": (make_gradient_boosting(GradientBoostingClassifier), make_label_function(3)),
    "multiclass-shared": (
        make_gradient_boosting(GradientBoostingClassifier, multi_strategy="shared"),
        make_label_function(3),
    ),
    "regression": (
        make_gradient_boosting(GradientBoostingRegressor, monotonic_cst={0: 1}),
        np.asarray,
    ),
    "poisson": (make_gradient_boosting(GradientBoostingRegressor, loss="poisson"), np.abs),
    "quantile": (
        make_gradient_boosting(GradientBoostingRegressor, loss="quantile", quantile=0.8),
        np.asarray,
    ),
    "quantiles": (
        make_gradient_boosting(
            GradientBoostingRegressor, loss="quantile", quantile=[0.4, 0.5, 0.6]
        ),
        np.asarray,
    ),
    "outputs": (make_gradient_boosting(GradientBoostingRegressor), make_two_targets),
    "outputs-shared": (
        make_gradient_boosting(GradientBoostingRegressor, multi_strategy="shared"),
        make_two_targets,
    ),
    "ranker": (make_gradient_boosting(GradientBoostingRanker), make_relevance_grades),
    "pairs": (make_gradient_boosting(GradientBoostingRegressor, scoring="loss"), np.asarray),
}


def fit_case(name, X, score, **parameters):
    """Fit a new estimator for case `name`, with `parameters` overriding those of the case."""
    template, make_target = CASES[name]
    estimator = type(template)(**template.get_params(deep=False) | parameters)
    groups = {"groups": np.arange(len(score)) % 20} if name == "ranker" else {}
    return estimator.fit(X, make_target(score), **groups)


@cache
def get_fitted_case(name):
    """Return the cached estimator for case `name`, fitted on the default table."""
    estimator = fit_case(name, *make_mixed_table())
    return add_category_pair(estimator) if name == "pairs" else estimator


def add_category_pair(estimator):
    """Return a copy whose price splits use a lookup on the (city, shop) pair instead.

    The result has a category pair whether or not fitting selected one.
    """
    model, rng = estimator.model_, np.random.default_rng(0)
    encoding, forest = model.encoding, model.ensemble
    pair = make_pair_feature((2, 3), [rng.integers(n, size=200) for n in (7, 46)], rng)
    transforms = encoding.transforms | {encoding.n_features: pair}
    is_price_split = (forest.feature == 0) & (forest.left != 0)
    assert is_price_split.any()
    forest = replace(forest, feature=np.where(is_price_split, encoding.n_features, forest.feature))
    return replace_model_fields(
        estimator, encoding=replace(encoding, transforms=transforms), ensemble=forest
    )


def collect_predictions(estimator, X):
    """Return the output of each prediction method that `estimator` has, by method name."""
    return {
        name: getattr(estimator, name)(X) for name in PREDICTION_METHODS if hasattr(estimator, name)
    }


def load_stored_inputs():
    columns = json.loads((DIRECTORY / "inputs.json").read_text())
    return pd.DataFrame(columns | {"day": np.array(columns["day"], "M8[us]")})


if __name__ == "__main__":
    for name in CASES:
        if not (path := DIRECTORY / f"{name}.abm").exists():
            get_fitted_case(name).save(path)
            expected = collect_predictions(get_fitted_case(name), load_stored_inputs())
            text = json.dumps({method: values.tolist() for method, values in expected.items()})
            path.with_suffix(".json").write_text(text + "\n")
