"""A weak learner whose pickles do not depend on scikit-learn's version.

`0.3.0.pickle.gz` refers to this module and its class by name, so neither can be renamed.
"""

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin


class TwoMeans(RegressorMixin, BaseEstimator):
    """Regressor that predicts the weighted mean target on each side of zero in column 1."""

    def fit(self, X, y, sample_weight=None):
        sides = (X[:, 1] > 0).astype(int)
        self.means_ = np.bincount(sides, y * sample_weight) / np.bincount(sides, sample_weight)
        return self

    def predict(self, X):
        return self.means_[(X[:, 1] > 0).astype(int)]
