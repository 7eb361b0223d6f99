"""Offset columns, calibrated quantiles and rare categories match on GPU and CPU."""

import numpy as np
import pytest
from gpu_helpers import check_against_cpu, make_float32_table, make_regressor

from accelboost import GradientBoostingRegressor
from accelboost.tuning import trials


def test_offset_column_with_high_cardinality_feature_matches_cpu():
    (X, y), rng = make_float32_table(), np.random.default_rng(0)
    X[:, 1], X[:, 2] = rng.normal(size=len(X)) / 4, rng.integers(60, size=len(X))
    model = make_regressor(loss="poisson", offset_column=1, categorical_features=[2])
    check_against_cpu(model, X, y * np.exp(X[:, 1] + X[:, 2] % 2))


def test_quantile_calibration_matches_cpu(monkeypatch):
    monkeypatch.setattr(trials, "MAX_SPLITS", 2)  # each split is slow on the emulator
    X, y = (array[:300] for array in make_float32_table())
    settings = {"learning_rate": 1.0, "max_depth": 2}
    model = GradientBoostingRegressor(loss="quantile", quantile=[0.1, 0.9], **settings)
    shift = check_against_cpu(model, X, y).settings_["quantile_shift"]
    assert np.any(shift) and model.settings_["quantile_shift"] == pytest.approx(shift)


@pytest.mark.parametrize("min_category_rows", [1, 3])
def test_rare_categories_match_cpu(min_category_rows):
    X, y = make_float32_table()
    X[:, 2] = np.minimum(np.arange(len(X)), 100 + np.arange(len(X)) % 40)
    model = make_regressor(categorical_features=[2], min_category_rows=min_category_rows)
    check_against_cpu(model, X, y)
    assert (0 in model.model_.encoding.schema.categories[2]) == (min_category_rows == 1)
