"""Mixins and base classes that add the methods of a classifier or a regressor."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score

from .. import parameters as p
from ..backends.base import Backend
from ..backends.cpu.backend import to_numpy
from ..boosting.metrics import CLASSIFICATION_METRICS, REGRESSION_METRICS, make_scoring_rule
from ..data.fit_data import FitData
from ..data.tables.opening import as_array, as_dense_array, is_dask, split_target
from ..docstrings import document_parameters
from ..features.encoding import Features
from ..kernels.layout import Array
from ..model import outputs
from ..model.predictor import Predictor
from ..parameters import parameter
from ..tuning.recalibration import CalibrationTuner
from .base import BaseEnsemble, run_tuner

_CUSTOM_SCORING_HELP = (
    "a scikit-learn scorer or its name, or a function `(xp, y, prediction)` that returns each "
    "row's loss. With a list, all metrics are recorded and the first selects the best round."
)


class NoOffsetFitMixin(BaseEnsemble):
    """Mixin that provides `fit` for estimators that accept no `offset`."""

    @document_parameters
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit the model to the training data.

        Returns
        -------
        self
            The fitted estimator. If the fit fails, the estimator is unchanged.
        """
        validation = FitData(X_val, y_val, sample_weight_val, suffix="_val")
        return self._fit(FitData(X, y, sample_weight, groups=groups), validation)


class ScoreMixin:
    """Mixin that provides `score` and `staged_score`.

    It must precede scikit-learn's mixins in the MRO, because their `score` takes no `offset`.
    """

    predict: Callable[..., Array]
    staged_predict: Callable[..., Iterator[Array]]
    _check_scoring_offset: Callable[..., None]

    @document_parameters
    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Return the score of the predictions for `X` against `y`.

        Returns
        -------
        float
            Accuracy for a classifier, R² for a regressor, or the mean pinball D² for multiple
            quantiles.
        """
        self._check_scoring_offset(offset)
        X, y = split_target(X, y)
        return self._compute_score(self.predict(X, offset=offset), y, sample_weight)

    @document_parameters
    def staged_score(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None
    ) -> Iterator[float]:
        """Yield `score` after each round, in one pass over the trees.

        Yields
        ------
        float
            The score after the current round.
        """
        self._check_scoring_offset(offset)
        X, y = split_target(X, y)
        stages = self.staged_predict(X, offset=offset)
        return (self._compute_score(stage, y, sample_weight) for stage in stages)

    def _compute_score(self, predictions: Any, y: Any, weights: Any) -> float:
        """Apply the metric of `score` to `predictions`, on the cluster if they are lazy."""
        if is_dask(predictions):
            from ..distributed.scoring import score_lazily

            return score_lazily(self._get_score_function(), predictions, y, weights)
        weights = None if weights is None else to_numpy(as_array(weights, "sample_weight"))
        host_arrays = (to_numpy(as_dense_array(values, "y")) for values in (y, predictions))
        return float(self._get_score_function()(*host_arrays, sample_weight=weights))

    @abstractmethod
    def _get_score_function(self) -> Callable[..., float]:
        """Return the metric of `score`, with the signature of those in `sklearn.metrics`."""


@dataclass(kw_only=True, eq=False, repr=False)
class BaseClassifier(ScoreMixin, ClassifierMixin, BaseEnsemble):
    """Base class for classifiers."""

    class_weight: Any = parameter(
        None,
        p.NONE | p.one_of("balanced") | p.DICT,
        'Class weights, as a dict from label to weight. `"balanced"` gives every class the same '
        "total weight. Predicted probabilities then reflect the weighted class frequencies, not "
        "the true ones.",
    )
    scoring: Any = parameter(
        None,
        make_scoring_rule(*CLASSIFICATION_METRICS),
        "The metric to evaluate after each round: "
        f"{p.format_options('loss', *CLASSIFICATION_METRICS)}, {_CUSTOM_SCORING_HELP}",
    )

    @property
    def classes_(self) -> Array:
        """The class labels, in ascending order. For a multilabel target, the column indices."""
        classes = self.model_.classes
        return np.arange(len(self.model_.base)) if classes is None else classes

    @classes_.setter
    def classes_(self, labels: Any) -> None:
        """Rename the classes."""
        if self.model_.classes is None:
            raise ValueError("classes_ cannot be set on a multilabel model.")
        if np.shape(labels) != (self.model_.n_classes,):
            raise ValueError(f"classes_ needs {self.model_.n_classes} labels, but is {labels!r}.")
        self._result = replace(
            self._fitted_result, model=replace(self.model_, classes=np.array(labels))
        )

    @document_parameters
    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """Predict the class of each row.

        Returns
        -------
        array of shape (n_rows,) or (n_rows, n_labels)
            The most probable class or, for a multilabel target, a 0 or 1 for each label.
        """
        return self._predict(outputs.compute_labels, X, offset)

    @document_parameters
    def predict_proba(self, X: Any, *, offset: Any = None) -> Array:
        """Predict the probability of each class.

        Returns
        -------
        array of shape (n_rows, n_classes)
            The probabilities, in the order of `classes_`.
        """
        return self._predict(outputs.compute_probabilities, X, offset)

    @document_parameters
    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Array:
        """Predict the log-probability of each class.

        Returns
        -------
        array of shape (n_rows, n_classes)
            The log-probabilities, which remain accurate where `predict_proba` rounds to 0 or 1.
        """
        return self._predict(outputs.compute_log_probabilities, X, offset)

    @document_parameters
    def decision_function(self, X: Any, *, offset: Any = None) -> Array:
        """Compute the raw scores from which the probabilities are derived.

        Returns
        -------
        array of shape (n_rows,) or (n_rows, n_classes)
            The score of `classes_[1]` or, with more than two classes, of each class.
        """
        return self._predict(outputs.compute_decision_values, X, offset)

    @document_parameters
    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """Yield `predict` after each round, in one pass over the trees.

        Yields
        ------
        array of shape (n_rows,) or (n_rows, n_labels)
            The predicted classes after the current round.
        """
        return Predictor.from_estimator(self).iterate_stages(outputs.compute_labels, X, offset)

    @document_parameters
    def staged_predict_proba(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """Yield `predict_proba` after each round, in one pass over the trees.

        Yields
        ------
        array of shape (n_rows, n_classes)
            The predicted probabilities after the current round.
        """
        return Predictor.from_estimator(self).iterate_stages(
            outputs.compute_probabilities, X, offset
        )

    @document_parameters
    def staged_decision_function(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """Yield `decision_function` after each round, in one pass over the trees.

        Yields
        ------
        array of shape (n_rows,) or (n_rows, n_classes)
            The raw scores after the current round.
        """
        return Predictor.from_estimator(self).iterate_stages(
            outputs.compute_decision_values, X, offset
        )

    def _get_score_function(self) -> Callable[..., float]:
        return accuracy_score


class NumericPredictMixin(BaseEnsemble):
    """Mixin for estimators that predict one or more numeric values per row."""

    @document_parameters
    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """Predict a value for each row.

        Returns
        -------
        array of shape (n_rows,) or (n_rows, n_outputs)
            A regressor's predictions, with one column per target or quantile if there are several.
            A ranker returns scores to sort in descending order, and a survival model returns risk
            scores.
        """
        return self._predict(outputs.compute_predictions, X, offset)

    @document_parameters
    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """Yield `predict` after each round, in one pass over the trees.

        Yields
        ------
        array of shape (n_rows,) or (n_rows, n_outputs)
            The predictions after the current round.
        """
        return Predictor.from_estimator(self).iterate_stages(outputs.compute_predictions, X, offset)


@dataclass(kw_only=True, eq=False, repr=False)
class BaseRegressor(ScoreMixin, RegressorMixin, NumericPredictMixin):
    """Base class for regressors."""

    scoring: Any = parameter(
        None,
        make_scoring_rule(*REGRESSION_METRICS),
        "The metric to evaluate after each round: "
        f"{p.format_options('loss', *REGRESSION_METRICS)}, {_CUSTOM_SCORING_HELP}",
    )
    intervals: bool | None = parameter(
        None,
        p.NONE | p.BOOLEAN,
        "Whether to calibrate `predict_interval`. `None` does so with an automatic number of "
        "rounds, on the validation rows of the trial fits. `True` refits on up to five folds, "
        "which is slower and can give tighter intervals. Both use `X_val` if it is passed.",
    )

    @document_parameters
    def predict_interval(self, X: Any, coverage: float = 0.9, *, offset: Any = None) -> Array:
        """Compute a prediction interval for each row's target.

        The intervals are conformal, so they assume only that new rows are exchangeable with the
        calibration rows. They require a fit with `n_estimators="auto"` or `intervals=True`, or a
        call of `calibrate_intervals`.

        Parameters
        ----------
        coverage : float
            The expected fraction of rows whose target lies in its interval.

        Returns
        -------
        array of shape (n_rows, 2)
            The lower and upper bound for each row.
        """
        if (calibration := self._fitted_result.calibration) is None:
            raise ValueError(
                "predict_interval requires residuals of validation rows, and this model has none. "
                "Fit a single target with intervals=True, or call calibrate_intervals."
            )
        predictor = Predictor.from_estimator(self)
        multipliers = calibration.get_multipliers(coverage)

        def compute_intervals(backend: Backend, features: Features) -> Array:
            scores = self.model_.compute_scores(
                backend, features, predictor.resolve_offsets(backend, features, offset)
            )
            predictions = self.model_.link.invert(backend.xp, scores)
            return calibration.compute_intervals(backend, features, predictions, multipliers)

        return predictor.run(compute_intervals, X)

    @document_parameters
    def calibrate_intervals(self, X: Any, y: Any, *, offset: Any = None) -> Self:
        """Replace the calibration of `predict_interval`, from rows that the model has not seen.

        Use recent rows to keep the coverage as the data drifts. The predictions do not change.

        Returns
        -------
        self
            The estimator. If the calibration fails, it is unchanged.
        """
        result = self._fitted_result
        self._check_scoring_offset(offset, "calibrate_intervals")
        data = FitData(X, y, offset=offset).extract_target()
        p.check_parameters(self, {"device": p.DEVICE, "n_jobs": p.NONE | p.N_JOBS})
        trainer = replace(self._make_tuner().trainer, previous=result, callbacks=[])
        calibrated = run_tuner(CalibrationTuner(trainer=trainer), data, None)
        self._result = replace(result, calibration=calibrated.calibration)
        return self

    def _get_score_function(self) -> Callable[..., float]:
        return r2_score
