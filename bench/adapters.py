"""Adapters that give the scikit-learn estimator interface to libraries that lack it."""

from typing import Any, Self

import numpy as np


class HessboostAdapter:
    """Estimator that trains a hessboost model with XGBoost-style `parameters`."""

    def __init__(self, parameters: dict[str, Any], n_rounds: int):
        self._parameters, self._n_rounds = parameters, n_rounds

    def fit(self, X: Any, y: Any) -> Self:
        import hessboost

        self.booster = hessboost.train(self._parameters, hessboost.DMatrix(X, y), self._n_rounds)
        return self

    def predict(self, X: Any) -> Any:
        return self.booster.predict(X)

    def predict_proba(self, X: Any) -> Any:
        probabilities = self.predict(X)
        return (
            probabilities
            if probabilities.ndim == 2
            else np.column_stack([1 - probabilities, probabilities])
        )


class OneDalAdapter:
    """Classifier that trains with XGBoost and predicts with Intel oneDAL."""

    def __init__(self, xgboost_model: Any):
        self._xgboost_model = xgboost_model

    def fit(self, X: Any, y: Any) -> Self:
        from daal4py.mb import convert_model

        self.predict_proba = convert_model(
            self._xgboost_model.fit(X, y).get_booster()
        ).predict_proba
        return self
