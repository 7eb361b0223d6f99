"""Derived features produce the same model and contributions on GPU and CPU."""

import numpy as np
from gpu_helpers import check_against_cpu, cupy, make_float32_table, make_regressor

from accelboost.tuning import derived_features


def test_derived_features_and_contributions_match_cpu(monkeypatch):
    monkeypatch.setitem(derived_features.SHORT_FIT, "n_estimators", 2)
    monkeypatch.setattr(derived_features, "SAMPLE_ROWS", 300)
    X, y = (array[:600] for array in make_float32_table())
    X[:, 1], X[:, 3] = np.arange(len(X)) % 3, X[:, 3].round()
    model = make_regressor(derived_features=True, n_estimators=5, categorical_features=[1])
    expected = check_against_cpu(model, X, y + X[:, 1], X_val=X[:100], y_val=y[:100])
    assert model.model_.ensemble.feature.max() >= X.shape[1]
    actual = model.predict_contributions(cupy.asarray(X[:20]))
    np.testing.assert_allclose(actual.get(), expected.predict_contributions(X[:20]), atol=1e-10)
