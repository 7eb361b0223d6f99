"""Wraps any scikit-learn estimator as a weak learner, run on the host on the encoded features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import sklearn  # imports its submodules lazily
from sklearn.base import clone, is_regressor
from sklearn.utils.validation import has_fit_parameter

from ..backends.base import Backend
from ..data.dataset import Dataset
from ..features.encoding import Features
from ..kernels.layout import Array
from ..model.aggregation import AddRounds
from .base import ClassLearner, FittedLearner, GradientLearner, Learner
from .leaf_outputs import Transform, apply_transform


def _get_feature_matrix(features: Features) -> Any:
    """Return the encoded features as a host matrix. Raise TypeError if they are already binned."""
    if features.table.edges:
        raise TypeError(
            "A scikit-learn `estimator` needs the original values, but X is a BinnedTable. "
            "Pass the unbinned table as X."
        )
    return features.compute_matrix()


class Member(NamedTuple):
    """A fitted estimator, and the transforms that convert its predictions to scores."""

    estimator: Any
    method: str
    n_classes: int = 0  # nonzero if predictions are converted to class probabilities
    output: int = 0
    transforms: Sequence[Transform] = ()

    def predict_values(self, matrix: Any) -> Array:
        """Return the transformed predictions for `matrix`, as `[row, width]`."""
        values = np.asarray(getattr(self.estimator, self.method)(matrix))
        values = (
            self._to_probabilities(values)
            if self.n_classes
            else values.astype(np.float64).reshape(-1, 1)
        )
        for transform in self.transforms:
            values = apply_transform(values, transform)
        return values

    def _to_probabilities(self, predictions: Array) -> Array:
        """Convert labels, regression outputs or probabilities to `[row, class]` probabilities."""
        if is_regressor(self.estimator):
            probabilities = np.clip(predictions, 0, 1)
            return (
                np.column_stack([1 - probabilities, probabilities])
                if probabilities.ndim == 1
                else probabilities
            )
        probabilities = np.zeros((len(predictions), self.n_classes))
        if self.method == "predict":
            probabilities[np.arange(len(predictions)), predictions] = 1
        else:
            probabilities[:, self.estimator.classes_] = predictions
        return probabilities

    def add_predictions(self, backend: Backend, matrix: Any, scores: Array) -> None:
        """Add the predictions for `matrix` to `scores[output, row]`."""
        values = self.predict_values(matrix).T
        scores[self.output : self.output + len(values), ...] += backend.asarray(values)


@dataclass(frozen=True)
class ExternalEnsemble:
    """An `Ensemble` of fitted scikit-learn estimators, grouped by round."""

    rounds: list[list[Member]]

    @property
    def n_rounds(self) -> int:
        return len(self.rounds)

    def truncate(self, n_rounds: int) -> Self:
        """Return the ensemble truncated to `n_rounds` rounds."""
        return replace(self, rounds=self.rounds[:n_rounds])

    def concatenate(self, other: Self) -> Self:
        """Return the ensemble with the rounds of `other` appended."""
        return replace(self, rounds=self.rounds + other.rounds)

    def bind_add_rounds(self, backend: Backend, features: Features) -> AddRounds:
        """Return a function that adds a range of rounds' predictions for `features` to scores."""
        matrix = _get_feature_matrix(features)

        def add_rounds(rounds: range, scores: Array) -> None:
            for index in rounds:
                for member in self.rounds[index]:
                    member.add_predictions(backend, matrix, scores)

        return add_rounds


class ExternalLearner(Learner):
    """Base class for learners that fit a clone of the estimator `template` in each round."""

    def __init__(self, rows: Dataset, features: Features, template: Any):
        super().__init__(rows)
        self._template, self._matrix = template, _get_feature_matrix(features)
        self.leaves = rows.backend.asarray(np.arange(len(rows), dtype=np.int32))

    def bind_update_scores(self, features: Features) -> Callable[[FittedLearner, Array], None]:
        matrix = _get_feature_matrix(features)
        return lambda fitted, scores: _to_member(fitted).add_predictions(
            self.rows.backend, matrix, scores
        )

    def build_ensemble(self, rounds: Sequence[Sequence[FittedLearner]]) -> ExternalEnsemble:
        return ExternalEnsemble(
            [[_to_member(fitted) for fitted in fitted_learners] for fitted_learners in rounds]
        )

    def _fit_estimator(self, target: Array, weights: Array, seed: int) -> Any:
        """Fit a seeded clone of the template to `target`.

        If it does not accept `sample_weight`, rows are resampled in proportion to `weights`.
        """
        estimator = clone(self._template)
        seed_parameters = [
            name for name in estimator.get_params() if name.split("__")[-1] == "random_state"
        ]
        estimator.set_params(**dict.fromkeys(seed_parameters, seed))
        supports_weights = has_fit_parameter(estimator, "sample_weight")
        if target.ndim == 2:
            estimator = sklearn.multioutput.MultiOutputRegressor(estimator)
        if supports_weights:
            return estimator.fit(self._matrix, target, sample_weight=weights / weights.mean())
        sampled_rows = np.random.default_rng(seed).choice(
            len(target), len(target), p=weights / weights.sum()
        )
        return estimator.fit(self._matrix[sampled_rows], target[sampled_rows])


def _to_member(fitted: FittedLearner) -> Member:
    """Return the `Member` of `fitted`, with the transforms applied so far."""
    return fitted.structure._replace(transforms=fitted.transforms)


class ExternalClassLearner(ExternalLearner, ClassLearner):
    """Fits a classifier, or a regressor on class indicators, to weighted labels."""

    def __init__(
        self, rows: Dataset, features: Features, template: Any, n_classes: int, discrete: bool
    ):
        super().__init__(rows, features, template)
        self._n_classes, self._labels = n_classes, rows.backend.to_host(rows.targets)[0]
        self._method = "predict" if discrete or is_regressor(template) else "predict_proba"

    def fit(self, weights: Array, seed: int) -> FittedLearner:
        weights, target = self.rows.backend.to_host(weights), self._labels
        if is_regressor(self._template) and self._n_classes > 2:
            target = np.eye(self._n_classes)[target]
        member = Member(self._fit_estimator(target, weights, seed), self._method, self._n_classes)
        probabilities = member.predict_values(self._matrix)
        error = np.average(probabilities.argmax(axis=1) != self._labels, weights=weights)
        return FittedLearner(member, probabilities, float(error))


class ExternalGradientLearner(ExternalLearner, GradientLearner):
    """Fits a regressor to `-gradients / hessians`, weighted by the hessians."""

    def fit(
        self, gradients: Array, hessians: Array, output: int, seed: int, refit: Any = None
    ) -> FittedLearner:
        gradient, weights = (
            array[0].astype(np.float64)
            for array in self.rows.backend.fetch_arrays(gradients, hessians)
        )
        weights = np.maximum(weights, np.finfo(np.float32).tiny)
        member = Member(
            self._fit_estimator(-gradient / weights, weights, seed), "predict", output=output
        )
        values = member.predict_values(self._matrix)
        error = np.abs(gradient)[values[:, 0] * gradient > 0].sum() / (
            np.abs(gradient).sum() or 1.0
        )
        return FittedLearner(member, values, float(error), output)
