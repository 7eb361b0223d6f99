"""AdaBoost classifiers and regressors, compared with scikit-learn and the published algorithms."""

import pickle

import numpy as np
import pytest
from reference import assert_same_trees, make_table
from sklearn import ensemble
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.datasets import make_friedman1, make_hastie_10_2
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeRegressor

from accelboost import AdaBoostClassifier, AdaBoostRegressor, load
from accelboost.model.forest import Forest

ALGORITHMS = ["samme", "real", "gentle", "logit"]


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    ("depth", "criterion", "learning_rate"),
    [(1, "gini", 1.0), (1, "entropy", 0.5), (2, "gini", 1.0)],
)
def test_samme_reproduces_scikit_learn(n_classes, depth, criterion, learning_rate):
    X, y = make_table(1500, 4, n_classes)
    X, X_test = X.astype(np.float32), make_table(2000, 4, seed=1)[0].astype(np.float32)
    weights = np.random.default_rng(0).random(len(y)) + 0.5
    tree = DecisionTreeClassifier(max_depth=depth, criterion=criterion)
    parameters = {"n_estimators": 25, "learning_rate": learning_rate}
    sklearn_model = ensemble.AdaBoostClassifier(tree, **parameters, random_state=0).fit(
        X, y, weights
    )
    model = AdaBoostClassifier(max_depth=depth, criterion=criterion, **parameters).fit(
        X, y, weights
    )
    np.testing.assert_allclose(
        model.estimator_weights_, sklearn_model.estimator_weights_, rtol=1e-7
    )
    np.testing.assert_allclose(model.estimator_errors_, sklearn_model.estimator_errors_, rtol=1e-7)
    np.testing.assert_allclose(
        model.decision_function(X_test), sklearn_model.decision_function(X_test), atol=1e-7
    )
    np.testing.assert_array_equal(model.predict(X_test), sklearn_model.predict(X_test))
    assert_same_trees(model, AdaBoostClassifier(tree, **parameters).fit(X, y, weights))


def test_probabilities_follow_the_logistic_link():
    X, y = make_table(300, 3, 2)
    model = AdaBoostClassifier().fit(X, y)
    log_odds = model.decision_function(X) / 2 * model.estimator_weights_.sum()
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], 1 / (1 + np.exp(-log_odds)))


def test_row_weights_are_normalized_exponential_losses():
    X, y = make_table(200, 3, 2)
    model = AdaBoostClassifier(n_estimators=7).fit(X, y, np.r_[0, np.ones(199)])
    weights = np.exp(-(2 * y - 1) * model.decision_function(X) / 4 * model.estimator_weights_.sum())
    weights[0] = 0
    np.testing.assert_allclose(model.row_weights_, weights / weights.sum())


@pytest.mark.parametrize("algorithm", ALGORITHMS[1:])
def test_real_valued_algorithms_have_low_error_on_hastie_10_2(algorithm):
    X, y = make_hastie_10_2(12_000, random_state=1)
    model = AdaBoostClassifier(n_estimators=400, algorithm=algorithm).fit(X[:2000], y[:2000])
    assert 1 - model.score(X[2000:], y[2000:]) < 0.07


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("learning_rate", [1.0, 1000.0])
def test_every_algorithm_fits_multiclass_with_finite_outputs(algorithm, learning_rate):
    X, y = make_table(1000, 3, 4)
    model = AdaBoostClassifier(algorithm=algorithm, max_depth=3, learning_rate=learning_rate).fit(
        X, y
    )
    for values in (
        model.predict_proba(X),
        model.decision_function(X),
        model.estimator_weights_,
        model.row_weights_,
    ):
        assert np.isfinite(values).all()
    assert model.score(X, y) > 0.6 or learning_rate > 1


def test_perfect_learner_stops_fit_with_large_finite_weight():
    X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]] * 3)
    model = AdaBoostClassifier(max_depth=2).fit(X, y := X[:, 0] ^ X[:, 1])
    assert model.estimator_errors_.tolist() == [0] and model.score(X, y) == 1
    assert 20 < model.estimator_weights_[0] < np.inf


def test_chance_level_first_learner_gives_constant_model():
    with pytest.warns(UserWarning, match="no better than chance"):
        model = AdaBoostClassifier().fit(np.zeros((4, 1)), [0, 1, 0, 1])
    assert model.n_iter_ == 0 and model.predict_proba([[3]]).tolist() == [[0.5, 0.5]]
    assert (
        model.decision_function([[3]]).tolist() == [0] and list(model.staged_predict([[3]])) == []
    )


class InvertedClassifier(ClassifierMixin, BaseEstimator):
    """A classifier that is fitted to inverted labels, so it is worse than chance."""

    def fit(self, X, y, sample_weight=None):
        self.inner_ = LogisticRegression().fit(X, 1 - y, sample_weight)
        return self

    def predict(self, X):
        return self.inner_.predict(X)


def test_learner_worse_than_chance_gets_negative_weight():
    X, y = make_table(300, 3, 2)
    model = AdaBoostClassifier(InvertedClassifier(), n_estimators=1).fit(X, y)
    assert model.estimator_weights_[0] < 0 and model.score(X, y) > 0.65


def test_external_estimator_reproduces_scikit_learn():
    X, y = make_table(400, 3, 3)
    model = AdaBoostClassifier(GaussianNB(), n_estimators=5).fit(X, y)
    sklearn_model = ensemble.AdaBoostClassifier(GaussianNB(), n_estimators=5).fit(X, y)
    np.testing.assert_allclose(model.estimator_weights_, sklearn_model.estimator_weights_)
    np.testing.assert_allclose(
        model.decision_function(X), sklearn_model.decision_function(X), atol=1e-9
    )


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    ("algorithm", "learner"),
    [
        ("samme", KNeighborsClassifier(15)),
        ("real", GaussianNB()),
        ("gentle", ExtraTreeRegressor(max_depth=5)),
        ("logit", KNeighborsRegressor(15)),
    ],
)
def test_every_algorithm_boosts_external_estimator(algorithm, learner, n_classes):
    X, y = make_table(600, 3, n_classes)
    model = AdaBoostClassifier(learner, algorithm=algorithm, n_estimators=4, learning_rate=0.5)
    model.fit(X[:400], y[:400], X_val=X[400:], y_val=y[400:])
    assert model.score(X[400:], y[400:]) == pytest.approx(1 - model.validation_score_[-1])
    assert model.score(X[400:], y[400:]) > 1 / n_classes + 0.15
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X)
    )


@pytest.mark.parametrize(
    ("tree", "is_native"),
    [
        (DecisionTreeRegressor(max_leaf_nodes=6, min_samples_leaf=0.1, max_features="sqrt"), True),
        (DecisionTreeRegressor(max_depth=2, ccp_alpha=0.01), False),
        (DecisionTreeRegressor(max_depth=2, criterion="absolute_error"), False),
    ],
)
def test_only_supported_sklearn_trees_use_native_kernels(tree, is_native):
    model = AdaBoostRegressor(tree, n_estimators=2).fit(*make_table(200))
    assert isinstance(model.model_.ensemble, Forest) == is_native


@pytest.mark.parametrize("loss", ["linear", "square", "exponential"])
def test_adaboost_r2_is_as_accurate_as_scikit_learn(loss):
    actual_scores, sklearn_scores = [], []
    for seed in range(3):
        X, y = make_friedman1(3000, noise=1, random_state=seed)
        for scores, estimator_class in (
            (actual_scores, AdaBoostRegressor),
            (sklearn_scores, ensemble.AdaBoostRegressor),
        ):
            scores.append(
                estimator_class(loss=loss, random_state=0)
                .fit(X[:1000], y[:1000])
                .score(X[1000:], y[1000:])
            )
    assert np.mean(actual_scores) > np.mean(sklearn_scores) - 0.01


def test_adaboost_r2_matches_drucker_algorithm():
    X, y = make_table(300, 3)
    model = AdaBoostRegressor(Ridge(alpha=0), n_estimators=3).fit(X, y)
    weights, predictions, votes = np.ones(len(y)), [], []
    for _ in range(3):
        predictions.append(Ridge(alpha=0).fit(X, y, weights).predict(X))
        losses = np.abs(predictions[-1] - y) / np.abs(predictions[-1] - y).max()
        error = np.average(losses, weights=weights)
        votes.append(np.log((1 - error) / error))
        weights = weights * (error / (1 - error)) ** (1 - losses)
    np.testing.assert_allclose(model.estimator_weights_, votes, rtol=1e-5)
    median = np.quantile(predictions, 0.5, axis=0, weights=np.array(votes), method="inverted_cdf")
    np.testing.assert_allclose(model.predict(X), median, atol=1e-5)


@pytest.mark.parametrize("estimator_class", [AdaBoostClassifier, AdaBoostRegressor])
def test_perfect_learner_stops_warm_start_unless_data_changes(estimator_class):
    X = np.arange(40.0)[:, None]
    y, model = (X[:, 0] > 19) * 1.0, estimator_class(n_estimators=3, warm_start=True)
    assert model.fit(X, y).n_iter_ == model.set_params(n_estimators=9).fit(X, y).n_iter_ == 1
    assert model.fit(X, (X[:, 0] > 25) * 1.0).n_iter_ > 1


def test_uninformative_first_learner_stops_warm_start():
    X, y = np.zeros((40, 1)), np.arange(40.0) % 5 // 3
    model = AdaBoostRegressor(n_estimators=3, warm_start=True)
    assert model.fit(X, y).n_iter_ == model.set_params(n_estimators=9).fit(X, y).n_iter_ == 1


@pytest.mark.parametrize("median_cells", [1, 2**22])
def test_offset_is_added_to_weighted_median(monkeypatch, median_cells):
    monkeypatch.setattr("accelboost.model.model.MAX_MEDIAN_ELEMENTS", median_cells)
    X, y = make_table(2500)
    model, offset = AdaBoostRegressor(n_estimators=5).fit(X, y), X[:, 1]
    np.testing.assert_array_equal(model.predict(X, offset=offset), model.predict(X) + offset)
    np.testing.assert_array_equal(
        list(model.staged_predict(X, offset=offset)), list(model.staged_predict(X)) + offset
    )


@pytest.mark.parametrize(("sklearn_name", "native_name"), [("SAMME", "samme"), ("SAMME.R", "real")])
def test_sklearn_algorithm_names_are_aliases(tmp_path, sklearn_name, native_name):
    X, y = make_table(200, 3, 3)
    AdaBoostClassifier(algorithm=sklearn_name).fit(X, y).save(tmp_path / "model")
    loaded, expected = load(tmp_path / "model"), AdaBoostClassifier(algorithm=native_name).fit(X, y)
    assert (loaded.algorithm, loaded.algorithm_, loaded.n_classes_) == (
        sklearn_name,
        native_name,
        3,
    )
    np.testing.assert_array_equal(loaded.decision_function(X), expected.decision_function(X))


@pytest.mark.parametrize("estimator_class", [AdaBoostClassifier, AdaBoostRegressor])
def test_public_attributes_include_those_of_scikit_learn(estimator_class):
    X, y = make_table(200, 3, 3)
    sklearn_model = getattr(ensemble, estimator_class.__name__)(n_estimators=4).fit(X, y)
    model = estimator_class(n_estimators=4)
    assert model and not hasattr(model, "estimator_") and not hasattr(model, "n_classes_")
    model.fit(X, y)
    public_names = {member for member in dir(sklearn_model) if not member.startswith("_")}
    assert public_names - set(dir(model)) <= {"estimator_params"}
    assert repr(model.estimator_) == repr(sklearn_model.estimator_)
    assert len(model) == len(list(model)) == 4
    np.testing.assert_array_equal(model[-1].predict(X), model.estimators_[3].predict(X))
