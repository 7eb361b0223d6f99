"""Numeric parameters accept NumPy scalars and fractions."""

from fractions import Fraction

import numpy as np
import pytest
from reference import assert_same_trees, make_table
from sklearn.base import clone
from sklearn.tree import DecisionTreeClassifier

from accelboost import AdaBoostClassifier, BinnedTable, Checkpoint, GradientBoostingRegressor, load


@pytest.mark.parametrize("real_type", [np.float16, np.float32, np.longdouble, Fraction])
@pytest.mark.parametrize(
    "make_parameters",
    [
        lambda real_type: {
            "max_features": real_type(0.5),
            "subsample": real_type(0.75),
            "learning_rate": real_type(1),
        },
        lambda real_type: {"loss": "huber", "quantile": real_type(0.75)},
        lambda real_type: {"loss": "quantile", "quantile": [real_type(0.25), real_type(0.5)]},
        lambda real_type: {"early_stopping": np.True_, "validation_fraction": real_type(0.25)},
    ],
)
def test_real_number_types_match_float_and_are_saved(tmp_path, real_type, make_parameters):
    X, y = make_table(200)
    expected = GradientBoostingRegressor(n_estimators=4, **make_parameters(float)).fit(X, y)
    model = GradientBoostingRegressor(n_estimators=4, **make_parameters(real_type)).fit(X, y)
    assert_same_trees(model, expected)
    model.save(tmp_path / "model")
    assert_same_trees(clone(load(tmp_path / "model")).fit(X, y), expected)


@pytest.mark.parametrize("integer_type", [np.int8, np.uint8, np.int64, np.uint64])
def test_numpy_integers_work_in_sklearn_tree_binned_table_and_checkpoint(tmp_path, integer_type):
    X, y = make_table(400, 6, 2)

    def fit_and_load(to_integer, to_float):
        tree = DecisionTreeClassifier(
            max_depth=to_integer(70),
            min_samples_split=to_integer(2),
            max_features=to_float(0.5),
            min_samples_leaf=to_float(0.125),
        )
        checkpoint = Checkpoint(tmp_path / "model", every=to_integer(100))
        model = AdaBoostClassifier(
            tree, n_estimators=260, callbacks=checkpoint, n_jobs=to_integer(1)
        )
        model.fit(BinnedTable(X, max_bins=to_integer(127), n_jobs=to_integer(2)), y)
        return model, load(tmp_path / "model")

    (model, saved), (expected, _) = fit_and_load(integer_type, np.float32), fit_and_load(int, float)
    assert_same_trees(model, expected)
    assert saved.n_iter_ == 200
    np.testing.assert_array_equal(model.predict(X), expected.predict(X))


def test_zero_dimensional_array_is_rejected_as_quantile():
    with pytest.raises(ValueError, match="'quantile' parameter"):
        GradientBoostingRegressor(loss="quantile", quantile=np.array(0.5)).fit(*make_table(20))
