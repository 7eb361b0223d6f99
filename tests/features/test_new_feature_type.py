"""Tests that a new feature type requires only one class and one registry entry."""

import pickle
from dataclasses import dataclass

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import accelboost
from accelboost.features import registry
from accelboost.features.transform import FeatureTransform, FittedFeature
from accelboost.file_fields import get_integer


@dataclass(frozen=True)
class FractionFeature(FeatureTransform):
    """The fractional part of a number, such as the cents of a price."""

    section = "fractions"
    column: int

    @property
    def columns(self):
        return (self.column,)

    def get_name(self, schema):
        return f"{schema.get_column_name(self.column)} (fraction)"

    def evaluate(self, operations):
        values = operations.read_numbers(self.column)
        return values - operations.floor(values)

    @classmethod
    def fit(cls, context):
        schema = context.reader.schema
        return (
            FittedFeature(cls(column))
            for column in range(schema.n_columns)
            if column not in schema.column_types
        )

    def write(self, feature, arrays):
        return {"column": self.column}

    @classmethod
    def read(cls, record, schema, arrays):
        return cls(get_integer(record, "column", 0, schema.n_columns - 1))


def make_prices(seed):
    rng, row_count = np.random.default_rng(seed), 600
    X = pd.DataFrame({"price": rng.uniform(-500, 500, row_count), "size": rng.random(row_count)})
    X["shop"] = rng.choice(["a", "b", "c"], row_count)
    y = 4.0 * (X.price % 1 > 0.5) + X["size"] + (X.shop == "a")
    X.loc[::50, "price"] = np.nan
    return X, y


X_TEST, Y_TEST = make_prices(1)


@pytest.fixture(scope="module", params=[{}, {"derived_features": True}], ids=["default", "derived"])
def model(request):
    registry.FEATURE_TYPES.append(FractionFeature)
    request.addfinalizer(registry.FEATURE_TYPES.pop)
    return accelboost.GradientBoostingRegressor(**request.param).fit(*make_prices(0))


def test_fit_splits_on_the_new_feature(model):
    assert model.score(X_TEST, Y_TEST) > 0.9
    assert model.trees_to_frame().groupby("feature").gain.sum().idxmax() == "price (fraction)"


def test_single_row_predictions_match_batch(model):
    records = X_TEST[:60].to_dict("records")
    assert all(model.model_.row_scorer.compute_scores(record) is not None for record in records)
    assert_array_equal([model.predict(record)[0] for record in records], model.predict(X_TEST)[:60])


def test_saved_and_pickled_models_match(model, tmp_path):
    model.save(tmp_path / "model.abm")
    for restored in accelboost.load(tmp_path / "model.abm"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(restored.predict(X_TEST), model.predict(X_TEST))


def test_explanations_are_attributed_to_the_input_column(model):
    contributions = model.predict_contributions(X_TEST[:40])
    assert_allclose(contributions.sum(axis=1), model.predict(X_TEST[:40]))
    assert np.abs(contributions[:, :-1]).mean(axis=0).argmax() == 0
    assert model.feature_importances_[0] > 0.8


def test_onnx_export_matches_predictions(model):
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    inputs = {name: X_TEST[name].to_numpy() for name in X_TEST}
    assert_allclose(session.run(None, inputs)[0], model.predict(X_TEST), rtol=1e-12)


def test_warm_start_preserves_the_new_feature(model):
    resumed = pickle.loads(pickle.dumps(model))
    resumed.set_params(warm_start=True, n_estimators=model.n_iter_ + 2).fit(*make_prices(0))
    assert resumed.n_iter_ == model.n_iter_ + 2 and resumed.score(X_TEST, Y_TEST) > 0.9


def test_unsupported_export_error_names_the_feature(model):
    stump_model = accelboost.GradientBoostingRegressor(n_estimators=2, max_depth=1).fit(
        *make_prices(0)
    )
    for method in stump_model.to_treelite, stump_model.to_xgboost, stump_model.shape_functions:
        with pytest.raises(ValueError, match=r"cannot express .* 'price \(fraction\)'"):
            method()
