"""Tests of pickling through the versioned format, and of migrating pickles from 0.3.0."""

import copy
import gzip
import io
import pickle

import numpy as np
import pytest
from models.cases import (
    CASES,
    DIRECTORY,
    collect_predictions,
    fit_case,
    get_fitted_case,
    load_stored_inputs,
    make_mixed_table,
)
from models.learner import TwoMeans
from numpy.testing import assert_allclose, assert_array_equal

import accelboost
from accelboost import Checkpoint, GradientBoostingRegressor

LEGACY_PICKLES = pickle.loads(gzip.decompress((DIRECTORY / "0.3.0.pickle.gz").read_bytes()))


class PublicApiUnpickler(pickle.Unpickler):
    """An unpickler that fails on any reference to a submodule of `accelboost`."""

    def find_class(self, module, name):
        assert not module.startswith("accelboost."), f"{module}.{name} is not a public name"
        return super().find_class(module, name)


def round_trip_pickle(estimator):
    """Pickle and unpickle `estimator`, asserting that the pickle names no private module."""
    return PublicApiUnpickler(io.BytesIO(pickle.dumps(estimator))).load()


def assert_predictions_match(estimator, expected):
    """Assert that each prediction method returns `expected[method]` on the stored inputs."""
    for method, actual in collect_predictions(estimator, load_stored_inputs()).items():
        if actual.dtype == object:
            assert_array_equal(actual, expected[method])
        else:
            assert_allclose(actual, expected[method], rtol=1e-13)


@pytest.mark.parametrize("name", CASES)
def test_pickle_round_trips_and_names_no_private_module(name):
    # With min_category_rows=1, the pickle includes row_weights_.
    estimator = copy.copy(get_fitted_case(name)).set_params(min_category_rows=1)
    restored = round_trip_pickle(estimator)
    assert_predictions_match(restored, collect_predictions(estimator, load_stored_inputs()))
    assert repr(restored) == repr(estimator)
    for attribute in ("train_score_", "row_weights_", "settings_", "device_"):
        assert_array_equal(getattr(restored, attribute, 0), getattr(estimator, attribute, 0))


@pytest.mark.parametrize("name", ["gentle", "logit", "r2"])
def test_pickle_with_external_estimator_names_no_private_module(name):
    estimator = fit_case(
        name, *make_mixed_table(), estimator=TwoMeans(), callbacks=Checkpoint("unused", 1000)
    )
    assert_predictions_match(
        round_trip_pickle(estimator), collect_predictions(estimator, load_stored_inputs())
    )


def test_pickle_preserves_array_parameters_and_user_attributes():
    estimator = fit_case(
        "quantiles", *make_mixed_table(), quantile_shift=np.array([-0.1, 0.0, 0.1])
    )
    estimator.note = "mine"
    restored = round_trip_pickle(estimator)
    assert (restored.note, restored.settings_["quantile_shift"]) == ("mine", [-0.1, 0.0, 0.1])


@pytest.mark.parametrize("name", LEGACY_PICKLES["models"])
def test_pickle_from_0_3_0_gives_the_same_predictions(name, tmp_path):
    estimator, expected = LEGACY_PICKLES["models"][name]
    assert_predictions_match(estimator, expected)
    assert_predictions_match(round_trip_pickle(estimator), expected)
    if not name.startswith("external"):
        estimator.save(tmp_path / "model")
        assert_predictions_match(accelboost.load(tmp_path / "model"), expected)


@pytest.mark.parametrize("name", ["samme", "r2", "binary", "quantiles"])
def test_pickle_from_0_3_0_supports_warm_start(name):
    (X, score), estimator = make_mixed_table(), round_trip_pickle(LEGACY_PICKLES["models"][name][0])
    initial_n_iter = estimator.n_iter_
    estimator.set_params(warm_start=True, n_estimators=initial_n_iter + 2).fit(
        X, CASES[name][1](score)
    )
    assert estimator.n_iter_ == initial_n_iter + 2


def test_unfitted_pickle_from_0_3_0_can_be_fitted():
    X, score = make_mixed_table()
    actual = round_trip_pickle(LEGACY_PICKLES["unfitted"]).fit(X, score)
    expected = GradientBoostingRegressor(n_estimators=3, max_depth=2).fit(X, score)
    assert actual.get_params() == expected.get_params()
    assert actual.score(X, score) == expected.score(X, score)


def test_pickled_ensemble_excludes_the_prediction_cache():
    estimator = round_trip_pickle(get_fitted_case("binary"))
    initial_size = len(pickle.dumps(estimator.model_.ensemble))
    estimator.predict(load_stored_inputs())
    assert len(pickle.dumps(estimator.model_.ensemble)) == initial_size


@pytest.mark.parametrize("learning_rate", [1e-100, 1e6])
@pytest.mark.parametrize("name", ["samme", "real", "r2", "regression"])
def test_pickle_round_trips_with_extreme_learning_rates(name, learning_rate):
    estimator = fit_case(name, *make_mixed_table(), learning_rate=learning_rate, n_estimators=2)
    assert_predictions_match(
        round_trip_pickle(estimator), collect_predictions(estimator, load_stored_inputs())
    )
