"""Tests of monotonic and interaction constraints."""

import itertools

import numpy as np
import pandas as pd
import pytest
from reference import assert_same_trees, get_forest, make_table
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor

from accelboost import GradientBoostingClassifier, GradientBoostingRegressor

LOSSES = ["squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"]


@pytest.mark.parametrize(
    "model",
    [
        *(GradientBoostingRegressor(loss=loss, quantile=0.8) for loss in LOSSES),
        GradientBoostingRegressor(loss="quantile", quantile=[0.2, 0.7], l1_regularization=1),
        GradientBoostingClassifier(),
        GradientBoostingClassifier(loss="exponential", max_depth=6),
    ],
    ids=repr,
)
def test_predictions_are_monotonic_in_constrained_columns(model):
    X, y = make_table(1500, 3, missing=0.05)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"kind": rng.choice(list("abc"), 1500), "id": rng.integers(50, size=1500).astype(str)}
    )
    frame[["up", "free", "down"]] = X
    is_classifier = hasattr(model, "predict_proba")
    model.set_params(
        n_estimators=30,
        learning_rate=0.3,
        min_samples_leaf=3,
        subsample=0.7,
        monotonic_cst={"up": 1, 4: -1},
    )
    model.fit(frame, y > 0 if is_classifier else np.exp(y / 2))
    predict = model.decision_function if is_classifier else model.predict
    for name, direction in (("up", 1), ("down", -1)):
        curves = np.array(
            [predict(frame[:150].assign(**{name: x})) for x in np.linspace(-3, 3, 25)]
        )
        assert (direction * np.diff(curves, axis=0) >= 0).all()
    assert np.ptp(predict(frame)) > 0.3


def test_monotonic_model_is_as_accurate_as_sklearn():
    X, y = make_table(6000, 3)
    parameters = {"monotonic_cst": [0, 0, 1], "l2_regularization": 1.0}
    score, sklearn_score = (
        model.fit(X[:2000], y[:2000]).score(X[2000:], y[2000:])
        for model in (
            GradientBoostingRegressor(n_estimators=100, **parameters),
            HistGradientBoostingRegressor(**parameters),
        )
    )
    assert score > sklearn_score - 0.002


def collect_path_features(forest, node, root, used=frozenset()):
    """Return the set of features on each path from `node` to a leaf, including those in `used`."""
    if not forest.left[node]:
        return {used}
    left, used = root + forest.left[node], used | {int(forest.feature[node])}
    return collect_path_features(forest, left, root, used) | collect_path_features(
        forest, left + 1, root, used
    )


@pytest.mark.parametrize(
    ("interaction_cst", "is_allowed"),
    [
        ([["a", "c"], [2, 4]], lambda path: path <= {0, 2} or path <= {2, 4} or path <= {1, 3}),
        ([[0]] * 70 + [[2, 4]], lambda path: path == {0} or path <= {2, 4} or path <= {1, 3}),
        ("pairwise", lambda path: len(path) <= 2),
        ("no_interactions", lambda path: len(path) <= 1),
    ],
)
def test_each_path_uses_one_interaction_group(interaction_cst, is_allowed):
    X, y = make_table(1000, 5)
    model = GradientBoostingRegressor(n_estimators=30, interaction_cst=interaction_cst)
    forest = get_forest(model.fit(pd.DataFrame(X, columns=list("abcde")), y))
    path_features = set().union(
        *(collect_path_features(forest, root, root) for root in forest.roots[:-1])
    )
    assert all(map(is_allowed, path_features))
    assert max(map(len, path_features)) == (1 if interaction_cst == "no_interactions" else 2)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"monotonic_cst": {"size": 1}}, "'size', which is not a column"),
        ({"monotonic_cst": {"kind": 1}}, "'kind', whose categories have no order"),
        ({"monotonic_cst": [1]}, "1 items, but X has 2"),
        ({"monotonic_cst": [2, 0]}, "must be -1, 0 or 1"),
        ({"interaction_cst": [[0, 7]]}, "interaction_cst refers to 7"),
    ],
)
def test_invalid_constraints_raise_descriptive_errors(parameters, message):
    frame = pd.DataFrame({"x": range(6), "kind": list("ababab")})
    with pytest.raises(ValueError, match=message):
        GradientBoostingRegressor(**parameters).fit(frame, frame["x"])


@pytest.mark.parametrize("random_thresholds", [False, True])
@pytest.mark.parametrize("missing_effect", [-3, 3])
def test_train_score_matches_predictions_with_missing_values_in_monotonic_columns(
    missing_effect, random_thresholds
):
    X, y = make_table(2000, 2, missing=0.3)
    y += missing_effect * np.isnan(X[:, 1])
    model = GradientBoostingRegressor(
        n_estimators=30, monotonic_cst=[1, 1], random_thresholds=random_thresholds, scoring="rmse"
    ).fit(X, y)
    assert model.train_score_[-1] == pytest.approx(np.sqrt(np.mean((model.predict(X) - y) ** 2)))


def test_pairwise_constraint_equals_explicit_list_of_pairs():
    X, y = make_table(800, 6)
    X[:, 1] = np.arange(800) % 50
    model = GradientBoostingRegressor(n_estimators=10, categorical_features=[1])
    pairs = list(itertools.combinations(range(6), 2))
    pairwise = clone(model).set_params(interaction_cst="pairwise").fit(X, y)
    assert_same_trees(pairwise, model.set_params(interaction_cst=pairs).fit(X, y))


@pytest.mark.parametrize(
    ("interaction_cst", "max_path_features"), [("pairwise", 2), ("no_interactions", 1)]
)
def test_interaction_presets_hold_on_a_wide_table(interaction_cst, max_path_features):
    X, y = make_table(60, 20_000, levels=4)
    forest = get_forest(
        GradientBoostingRegressor(n_estimators=2, interaction_cst=interaction_cst).fit(X, y)
    )
    assert (
        max(
            len(path)
            for root in forest.roots[:-1]
            for path in collect_path_features(forest, root, root)
        )
        == max_path_features
    )
