"""Prediction from a list of dicts on the GPU."""

import numpy as np
import pandas as pd
from numpy.testing import assert_array_equal

import accelboost as ab


def test_record_predictions_match_cpu():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"size": rng.normal(size=200), "colour": rng.choice(list("rgb"), 200)})
    model = ab.GradientBoostingRegressor(n_estimators=3, device="cpu")
    model.fit(X, X["size"] + (X["colour"] == "g"))
    records = X[:5].to_dict("records")
    expected = model.predict(records)
    assert_array_equal(model.set_params(device="cuda").predict(records), expected)
    assert "cuda" in "".join(model.model_.ensemble._on_devices)
