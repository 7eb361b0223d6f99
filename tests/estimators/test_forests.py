"""Random forests: bootstrap samples, leaf values, out-of-bag estimates and exports."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse
import treelite
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_same_trees, get_forest, make_table
from sklearn import ensemble
from sklearn.base import clone
from sklearn.metrics import brier_score_loss, r2_score, roc_auc_score
from workers import fit_on_workers

from accelboost import RandomForestClassifier, RandomForestRegressor, load
from accelboost.backends.communicator import Communicator
from accelboost.backends.cpu.backend import CpuBackend
from accelboost.boosting.bagging import Bootstrap
from accelboost.data.dataset import Dataset
from accelboost.data.fit_data import FitData
from accelboost.data.tables.opening import open_table
from accelboost.kernels.ops.hashing import hash32

X, SIGNAL = make_table(900, missing=0.03)
CASES = {
    "numbers": (RandomForestRegressor, SIGNAL),
    "columns": (RandomForestRegressor, np.c_[SIGNAL, SIGNAL**2]),
    "binary": (RandomForestClassifier, (SIGNAL > 0) * 1),
    "classes": (RandomForestClassifier, np.digitize(SIGNAL, [-0.5, 0.5])),
}
parametrize_cases = pytest.mark.parametrize(("estimator_class", "y"), CASES.values(), ids=CASES)


def get_bootstrap_counts(model, mean_draws=1.0):
    """Return how often each tree's bootstrap sample has each row, as `(n_trees, n_rows)`."""
    with CpuBackend() as backend:
        rows = Dataset(backend, Communicator(), open_table(X), np.empty(0))
        seeds = [hash32(model._fitted_result.seed, tree) for tree in range(model.n_iter_)]
        return np.array([Bootstrap(mean_draws).draw_sample(rows, seed)[0] for seed in seeds])


def predict_matrix(model, table=X):
    """Return a classifier's probabilities or a regressor's predictions, as a 2-D array."""
    return getattr(model, "predict_proba", model.predict)(table).reshape(table.shape[0], -1)


@parametrize_cases
def test_leaf_values_and_oob_predictions_match_bootstrap_means(estimator_class, y):
    weights = np.linspace(1, 3, len(X))
    model = estimator_class(6, min_samples_leaf=3, oob_score=True).fit(X, y, weights)
    targets = (
        np.eye(y.max() + 1)[y]
        if estimator_class is RandomForestClassifier
        else y.reshape(len(X), -1)
    )
    counts, tree_predictions, forest = get_bootstrap_counts(model), [], get_forest(model)
    for root, tree_counts, leaves in zip(forest.roots, counts, model.apply(X).T, strict=False):
        same_leaf_weights = (leaves[:, None] == leaves) * tree_counts * weights
        tree_predictions.append(
            same_leaf_weights @ targets / same_leaf_weights.sum(axis=1, keepdims=True)
        )
        assert_array_equal(forest.count[root + leaves], np.count_nonzero(same_leaf_weights, axis=1))
    assert forest.count.min() == 3
    assert_allclose(predict_matrix(model), np.mean(tree_predictions, axis=0), atol=1e-6)

    is_oob, has_oob = (counts == 0)[..., None], (counts == 0).any(axis=0)
    expected = (is_oob * tree_predictions).sum(axis=0)[has_oob] / is_oob.sum(axis=0)[has_oob]
    if estimator_class is RandomForestClassifier:
        actual = model.oob_decision_function_
        assert model.oob_score_ == pytest.approx(
            np.mean(actual[has_oob].argmax(1) == y[has_oob]), abs=0.004
        )
    else:
        actual = model.oob_prediction_.reshape(len(X), -1)
        assert model.oob_score_ == pytest.approx(r2_score(y[has_oob], expected))
    assert_allclose(actual[has_oob], expected, atol=1e-6)
    assert np.isnan(actual[~has_oob]).all() and not has_oob.all()


@pytest.mark.parametrize(("max_samples", "expected_mean"), [(None, 1.0), (0.25, 0.25), (450, 0.5)])
def test_bootstrap_counts_have_poisson_mean_and_variance(max_samples, expected_mean):
    model = RandomForestRegressor(20, max_depth=1, max_samples=max_samples).fit(X, SIGNAL)
    counts, forest = get_bootstrap_counts(model, expected_mean), get_forest(model)
    assert (counts.mean(), counts.var()) == pytest.approx((expected_mean, expected_mean), rel=0.05)
    assert_array_equal(forest.count[forest.roots[:-1]], np.count_nonzero(counts, axis=1))


@pytest.mark.parametrize("n_classes", [0, 2])
def test_forest_is_as_accurate_as_scikit_learn(n_classes):
    table, y = make_table(4000, 5, n_classes)
    estimator_class = RandomForestClassifier if n_classes else RandomForestRegressor
    actual_mse, sklearn_mse = (
        np.mean(
            (predict_matrix(model.fit(table[:600], y[:600]), table[600:])[:, -1] - y[600:]) ** 2
        )
        for model in (
            estimator_class(300),
            getattr(ensemble, estimator_class.__name__)(300, random_state=0),
        )
    )
    assert actual_mse**0.5 < 1.015 * sklearn_mse**0.5


@pytest.mark.parametrize("max_leaf_nodes", [None, 500])
@pytest.mark.parametrize(("min_samples_split", "min_row_count"), [(7, 7), (150, 150), (0.05, 45)])
def test_nodes_below_min_samples_split_are_not_split(
    min_samples_split, min_row_count, max_leaf_nodes
):
    def get_split_node_sizes(**parameters):
        model = RandomForestRegressor(3, max_leaf_nodes=max_leaf_nodes, **parameters)
        nodes = model.fit(X, SIGNAL).trees_to_frame()
        return np.sort(nodes["count"][nodes["feature"].notna()])

    unconstrained_sizes = get_split_node_sizes()
    assert_array_equal(
        get_split_node_sizes(min_samples_split=min_samples_split),
        unconstrained_sizes[unconstrained_sizes >= min_row_count],
    )


def test_pure_nodes_are_not_split():
    y = np.where(np.nan_to_num(X[:, 0]) > 0.3, 0.1, 1e3 / 3)
    model = RandomForestRegressor(3).fit(np.c_[y, X], y)
    assert len(get_forest(model).left) == 9


@parametrize_cases
def test_save_warm_start_contributions_and_exports_match_predictions(estimator_class, y, tmp_path):
    model = estimator_class(5, oob_score=True, min_category_rows=1).fit(X, y)
    model.save(tmp_path / "model")
    resumed = (
        estimator_class(2, oob_score=True, warm_start=True).fit(X, y).set_params(n_estimators=5)
    )
    saved, pickled = load(tmp_path / "model"), pickle.loads(pickle.dumps(model))
    for restored in (saved, pickled, resumed.fit(X, y)):
        assert_array_equal(predict_matrix(restored), predict_matrix(model))
        assert restored.oob_score_ == model.oob_score_
    oob_attribute = (
        "oob_prediction_" if estimator_class is RandomForestRegressor else "oob_decision_function_"
    )
    assert_array_equal(getattr(pickled, oob_attribute), getattr(model, oob_attribute))
    assert not hasattr(saved, oob_attribute)
    assert_array_equal(predict_matrix(model, X[:1]), predict_matrix(model)[:1])
    scores = getattr(model, "decision_function", model.predict)(X[:20])
    assert_allclose(model.predict_contributions(X[:20]).sum(axis=-1), scores, atol=1e-10)
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    exported = session.run(None, {session.get_inputs()[0].name: X})[
        estimator_class is RandomForestClassifier
    ]
    assert_allclose(exported.reshape(len(X), -1), predict_matrix(model), atol=1e-12)
    exported = treelite.gtil.predict(model.to_treelite(), X).reshape(len(X), -1)
    assert_allclose(exported, predict_matrix(model)[:, -exported.shape[1] :], atol=1e-12)


@parametrize_cases
def test_distributed_fit_matches_local_fit(estimator_class, y):
    model = estimator_class(2, max_depth=5, oob_score=True)
    expected = clone(model).fit(X, y)
    for actual in fit_on_workers(model, FitData(X, y)):
        assert_same_trees(actual, expected)
        assert actual.oob_score_ == expected.oob_score_


def test_train_score_uses_mean_probabilities():
    y = CASES["classes"][1]
    model = RandomForestClassifier(4, max_depth=3, scoring="roc_auc").fit(X, y)
    assert model.train_score_[-1] == pytest.approx(
        roc_auc_score(y, predict_matrix(model), multi_class="ovr")
    )
    model.set_params(scoring="loss").fit(X, y > 0)
    assert model.train_score_[-1] == pytest.approx(
        brier_score_loss(y > 0, predict_matrix(model)[:, 1])
    )
    assert_allclose(np.exp(model.predict_log_proba(X)), predict_matrix(model))


def test_forest_fits_frames_sparse_matrices_and_minimal_inputs():
    frame = pd.DataFrame({"city": [f"c{row % 50}" for row in range(900)], "size": X[:, 0]})
    labels = np.where(np.arange(900) % 50 % 3 == 0, "yes", "no")
    assert RandomForestClassifier(10).fit(frame, labels).score(frame, labels) > 0.99
    dense = np.nan_to_num(X).clip(0)
    models = [
        RandomForestRegressor(2).fit(matrix, SIGNAL)
        for matrix in (dense, scipy.sparse.csr_array(dense))
    ]
    assert_same_trees(*models)
    assert RandomForestRegressor(oob_score=True).fit([[0]], [3.5]).predict([[1]]) == 3.5
    assert RandomForestClassifier().fit([[0], [1]], ["a", "a"]).predict_proba([[1]]) == 1


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"bootstrap": False, "oob_score": True}, "oob_score needs bootstrap"),
        ({"bootstrap": False, "max_samples": 0.5}, "max_samples needs bootstrap"),
        ({"max_samples": 901}, "more than the 900 rows"),
    ],
)
def test_invalid_bootstrap_parameters_raise(parameters, message):
    with pytest.raises(ValueError, match=message):
        RandomForestRegressor(**parameters).fit(X, SIGNAL)


def test_multilabel_probabilities_match_after_save_export_and_distributed_fit(tmp_path):
    labels = np.c_[SIGNAL > 0, np.nan_to_num(X[:, 0]) > 0.5].astype(int)
    model = RandomForestClassifier(10, oob_score=True, scoring="roc_auc").fit(X, labels)
    means = RandomForestRegressor(10, max_features="sqrt").fit(X, labels).predict(X)
    expected = model.predict_proba(X)
    assert np.abs(expected - means).mean() < 0.02 and model.train_score_[-1] > 0.99
    assert_array_equal(model.predict(X), model.decision_function(X) > 0)
    assert 0.6 < model.oob_score_ < model.score(X, labels)
    assert model.oob_decision_function_.shape == labels.shape
    model.save(tmp_path / "model.abm")
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    for actual in (
        load(tmp_path / "model.abm").predict_proba(X),
        session.run(["probabilities"], {"X": X})[0],
        treelite.gtil.predict(model.to_treelite(), X)[..., 0],
        model.predict_contributions(X).sum(axis=-1) + 0.5,
        fit_on_workers(model, FitData(X, labels))[0].predict_proba(X),
    ):
        assert_allclose(actual, expected, atol=1e-12)
    with pytest.raises(ValueError, match="multilabel y needs criterion='gini'"):
        model.set_params(criterion="entropy").fit(X, labels)


@pytest.mark.parametrize("leak", ["target statistics", "copies", "groups"])
def test_out_of_bag_score_of_random_labels_is_chance(leak):
    rng = np.random.default_rng(0)
    table, y, groups = rng.normal(size=(2000, 3)), rng.integers(2, size=2000), None
    if leak == "target statistics":
        table = pd.DataFrame({"branch": [f"b{index}" for index in rng.integers(100, size=2000)]})
    else:
        indices = rng.permutation(2000) // 2
        groups = indices if leak == "groups" else None
        table, y = table[indices] + (leak == "groups") * table / 100, y[indices]
    model = RandomForestClassifier(30, oob_score=True).fit(table, y, groups=groups)
    assert model.oob_score_ == pytest.approx(0.5, abs=0.04)
    assert np.isfinite(model.oob_decision_function_).all()
    worker_models = fit_on_workers(
        model, FitData(table, y, groups=groups), [(0, 700), (1, 2000)], None, 2
    )
    assert worker_models[0].oob_score_ == model.oob_score_
