"""The base class of all estimators. Each method delegates to a lower layer."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from ..backends.communicator import Communicator
from ..backends.fallback import with_cpu_fallback
from ..boosting.metrics import get_metric_names
from ..boosting.monitor import Progress
from ..data.fit_data import FitData, TargetReader
from ..data.tables.opening import drop_pandas_index, is_dask
from ..docstrings import document_parameters
from ..explain.contributions import predict_contributions, predict_interactions
from ..explain.frame import to_frame
from ..explain.importances import compute_importances
from ..explain.leaves import predict_leaves
from ..explain.shapes import ShapeFunctions, make_shape_functions
from ..export.shap import to_explanation
from ..kernels.layout import Array
from ..kernels.ops.hashing import HASH_RANGE, hash32
from ..model.model import Model
from ..model.outputs import Output
from ..model.predictor import Predictor
from ..model.result import FitResult
from ..model.row_scorer import HOST_BACKEND
from ..parameters import check_parameters, get_declarations, to_python_scalar
from ..storage import pickling
from ..storage.atomic import write_atomically
from ..storage.container import FilePath
from ..storage.estimator import EstimatorSpec, write_estimator
from ..storage.values import UnstorableError
from ..training.parameters import EnsembleParameters
from ..tuning.tuner import Tuner


class BaseEnsemble(EnsembleParameters, BaseEstimator, ABC):
    """Base class for all estimators.

    An estimator's only state is its parameters and, once it is fitted, `_result`.
    """

    _result: FitResult | None = None
    _spec: ClassVar[EstimatorSpec]
    default_scoring: ClassVar[str] = "loss"

    # With scikit-learn's metadata routing, these are requested by default.
    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__score: ClassVar = {"offset": True}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return self._result is not None

    # Fitting

    def _fit(self, data: FitData, validation: FitData) -> Self:
        """Validate the arguments and train. The estimator is modified only on success."""
        check_parameters(self)
        validation_names = list(validation.get_provided_arguments())
        if validation_names and (validation.X is None or validation.y is None):
            raise ValueError(f"{validation_names[0]}_val needs both X_val and y_val.")
        if validation_names and (data.offset is None) != (validation.offset is None):
            raise ValueError("offset and offset_val must both be passed, or neither.")
        if not (self.warm_start and self._result):  # a fitted model selects its columns by name
            data = data._replace(X=drop_pandas_index(data.X, data.y))
        validation_data = validation.extract_target() if validation_names else None
        self._result = run_tuner(self._make_tuner(), data.extract_target(), validation_data)
        return self

    @abstractmethod
    def _make_tuner(self) -> Tuner[Any, Any]:
        """Return the tuner, with its trainer, that the parameters specify."""

    def _get_trainer_arguments(self, read_targets: TargetReader) -> dict[str, Any]:
        """Return the keyword arguments that are common to every `Trainer`."""
        parameters = self._copy_with_result(None)
        previous = self._result if self.warm_start else None
        for name in get_declarations(self):
            setattr(parameters, name, to_python_scalar(getattr(self, name)))
        parameters.callbacks = None  # they run on the Dask client, and need not be picklable
        callbacks = [self.callbacks] if callable(self.callbacks) else self.callbacks or []
        return {
            "name": type(self).__name__,
            "parameters": parameters,
            "read_targets": read_targets,
            "scoring": self._scoring,
            "has_explicit_scoring": getattr(self, "scoring", None) is not None,
            "callbacks": [partial(self._invoke_callback, callback) for callback in callbacks],
            "device": parameters.device,
            "n_jobs": parameters.n_jobs,
            "seed": previous.seed if previous else _make_seed(self.random_state),
            "previous": previous,
        }

    @property
    def _scoring(self) -> Any:
        """The `scoring` parameter, or the estimator's default if it is None."""
        return getattr(self, "scoring", None) or self.default_scoring

    def _invoke_callback(self, callback: Callable[[Progress], Any], progress: Progress) -> Any:
        """Call `callback`, with a `snapshot()` that returns a fitted estimator."""
        return callback(
            replace(progress, snapshot=lambda: self._copy_with_result(progress.snapshot()))
        )

    def _copy_with_result(self, result: FitResult | None) -> Self:
        """Return a shallow copy of the estimator that has `result` as its fitted state."""
        estimator = copy.copy(self)
        estimator._result = result
        return estimator

    # Fitted attributes

    @property
    def _fitted_result(self) -> FitResult:
        """The result of the fit. Raises `NotFittedError` if there is none."""
        if self._result is None:
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first."
            )
        return self._result

    @property
    def model_(self) -> Model:
        """The fitted model, as arrays on the host. Its fields may change between releases."""
        return self._fitted_result.model

    @property
    def n_features_in_(self) -> int:
        """The number of columns seen in `fit`."""
        return self.model_.encoding.schema.n_columns

    @property
    def feature_names_in_(self) -> Array:
        """The names of the columns seen in `fit`. Defined only if they were all strings."""
        names = self.model_.encoding.schema.names
        if names is None or not all(isinstance(name, str) for name in names):
            raise AttributeError("feature_names_in_ is defined only if X had string column names.")
        return np.array(names, object)

    @property
    def n_iter_(self) -> int:
        """The number of rounds in the model."""
        return self.model_.n_rounds

    @property
    def train_score_(self) -> Array:
        """The score on the training rows after each round.

        Computing it slows the fit, so it is empty unless `X_val`, `scoring`, `verbose` or
        `callbacks` is set.
        """
        return self._fitted_result.train_scores

    @property
    def validation_score_(self) -> Array:
        """The score on the validation rows after each round that was run.

        With `n_estimators="auto"` and no `X_val`, these are the rounds of the trial fit.
        """
        return self._fitted_result.validation_scores

    @property
    def scores_(self) -> dict[str, Array]:
        """Every recorded metric after each round, with keys such as `"validation f1"`.

        It contains `train_score_`, `validation_score_` and, if `scoring` is a list, the additional
        metrics.
        """
        name = get_metric_names(self._scoring)[0]
        primary = {f"train {name}": self.train_score_, f"validation {name}": self.validation_score_}
        recorded = primary | self._fitted_result.additional_scores
        return {key: scores for key, scores in recorded.items() if len(scores)}

    @property
    def device_(self) -> str:
        """The device that the model was trained on: `"cpu"` or `"cuda:N"`."""
        return self._fitted_result.device

    # Prediction and explanation

    def _predict(self, output: Output, X: Any, offset: Any) -> Array:
        """Return `output` for `X`: by the fast path for a few rows, and lazily for Dask input."""
        model = self._fitted_result.model
        if offset is None and self.device in ("auto", "cpu") and model.row_scorer:
            scores = model.row_scorer.compute_scores(X)
            if scores is not None:
                return output(model, HOST_BACKEND, scores, model.n_rounds)
        if is_dask(X):
            from ..distributed.prediction import predict_lazily

            return predict_lazily(Predictor.from_estimator(self), output, X, offset)
        return Predictor.from_estimator(self).predict(output, X, offset)

    def _check_scoring_offset(self, offset: Any, method: str = "score") -> None:
        """Raise `ValueError` if the model was fitted with an offset and `offset` is None."""
        if offset is None and self._fitted_result.had_offset:
            raise ValueError(
                f"This model was fitted with an offset, so {method} needs offset= too. In a "
                "parameter search or cross-validation, add the offset to X and set "
                "offset_column=."
            )

    @property
    def feature_importances_(self) -> Array:
        """Each column's fraction of the total gain. AdaBoost weights each tree by its vote."""
        return compute_importances(self.model_)

    @document_parameters
    def apply(self, X: Any) -> Array:
        """Return the index of the leaf that each row reaches in each tree.

        Returns
        -------
        array of shape (n_rows, n_trees)
            The leaf indices, which match the node indices of `trees_to_frame`.
        """
        return predict_leaves(Predictor.from_estimator(self), X)

    def trees_to_frame(self) -> Any:
        """Return the nodes of all trees as a data frame.

        Returns
        -------
        pandas.DataFrame
            One row per node, with its tree, children, split, row count and value.
        """
        return to_frame(self.model_)

    @document_parameters
    def shape_functions(self, *, shares: bool = False) -> ShapeFunctions:
        """Decompose an additive model into functions of single columns and of column pairs.

        It supports any sum of trees with at most two columns on each root-to-leaf path.

        Parameters
        ----------
        shares : bool
            For SAMME, return each class's share of the vote instead of the score.

        Returns
        -------
        dict
            The functions by name, such as `"age"` or `"age & power"`. Call one with the values of
            its columns. With the dict's `intercept`, they sum to `decision_function`, or to the raw
            prediction before the link function.
        """
        return make_shape_functions(self.model_, shares)

    @document_parameters
    def predict_contributions(self, X: Any, *, offset: Any = None) -> Array:
        """Compute SHAP values: the contribution of each column to each row's score.

        They are exact, except in a model with derived features, where they are estimated from a
        fixed sample of permutations.

        Returns
        -------
        array of shape (n_rows, n_columns + 1) or (n_rows, n_outputs, n_columns + 1)
            One value per column, followed by the base value. They sum to `decision_function`, or to
            the raw prediction before the link function.
        """
        return predict_contributions(Predictor.from_estimator(self), X, offset)

    @document_parameters
    def predict_interactions(self, X: Any, *, offset: Any = None) -> Array:
        """Compute SHAP interaction values, which divide each contribution among column pairs.

        A pair's interaction effect is split equally between its two columns, and the diagonal holds
        the remainder of each contribution: the main effects.

        Returns
        -------
        array of shape (n_rows, n_columns + 1, n_columns + 1)
            With multiple outputs, an output axis follows the row axis. The last axis sums to
            `predict_contributions`, so element `[..., -1, -1]` is the base value.
        """
        return predict_interactions(Predictor.from_estimator(self), X, offset)

    @document_parameters
    def explain(self, X: Any, *, offset: Any = None) -> Any:
        """Compute SHAP values in the format of shap's plots. Requires `accelboost[shap]`.

        Returns
        -------
        shap.Explanation
            The values of `predict_contributions`, with the column names and the data. Its shape is
            (n_rows, n_columns), or (n_rows, n_columns, n_outputs) with multiple outputs.
        """
        return to_explanation(Predictor.from_estimator(self), X, offset)

    # Serialization and export

    @document_parameters
    def save(self, path: FilePath) -> None:
        """Save the model to a single data-only file, for `accelboost.load`.

        Parameters
        ----------
        path : str or path-like
            The file to write. The write is atomic: if it fails, an existing file is unchanged.

        Raises
        ------
        TypeError
            If prediction requires a user-supplied object, such as a scikit-learn base estimator.
            Use `pickle` for such a model.
        """
        result = self._fitted_result
        if "_spec" not in vars(type(self)):
            raise UnstorableError(f"the code of its class, {type(self).__name__}")
        write_atomically(
            path, write_estimator(type(self), self._spec, self.get_params(deep=False), result)
        )

    @document_parameters
    def to_onnx(self, *, dtype: Any = "float64") -> Any:
        """Export the model to ONNX. Requires `accelboost[onnx]`.

        Parameters
        ----------
        dtype : "float64" or "float32"
            The dtype of the exported model's numeric inputs.

        Returns
        -------
        onnx.ModelProto
            A model that routes every row to the same leaves as `predict`.

        Raises
        ------
        ValueError
            If ONNX cannot represent some part of the model.
        """
        from ..export.onnx import to_onnx

        return to_onnx(self.model_, dtype)

    def to_treelite(self) -> Any:
        """Export the model to Treelite. Requires `accelboost[treelite]`.

        Returns
        -------
        treelite.Model
            A model that routes every row to the same leaves as `predict`.

        Raises
        ------
        ValueError
            If Treelite cannot represent some part of the model.
        """
        from ..export.treelite import to_treelite

        return to_treelite(self.model_, self._spec.is_ranker)

    def to_xgboost(self) -> Any:
        """Export the model to XGBoost. Requires `accelboost[xgboost]`.

        Returns
        -------
        xgboost.Booster
            A model that gives the same predictions or probabilities, in float32.

        Raises
        ------
        ValueError
            If XGBoost cannot represent some part of the model.
        """
        from ..export.xgboost import to_xgboost

        return to_xgboost(self.model_, self._spec.is_ranker)

    def __getstate__(self) -> dict[str, Any]:
        attributes = {name: value for name, value in vars(self).items() if name != "_result"}
        return pickling.write_state(attributes, self._result, self.min_category_rows == 1)

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes, result = pickling.read_state(state)
        self.__dict__.update(attributes if result is None else attributes | {"_result": result})

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Return a deep copy, including the per-row results that a pickle omits."""
        attributes = {name: value for name, value in vars(self).items() if name != "_result"}
        estimator = object.__new__(type(self))
        estimator.__setstate__(
            copy.deepcopy(pickling.write_state(attributes, self._result, True), memo)
        )
        return estimator

    def __copy__(self) -> Self:
        estimator = object.__new__(type(self))
        estimator.__dict__.update(vars(self))
        return estimator


@with_cpu_fallback
def run_tuner(tuner: Tuner[Any, Any], data: FitData, validation: FitData | None) -> FitResult:
    """Run the fit locally, or on the cluster if `data.X` is a Dask collection."""
    if is_dask(data.X):
        from ..distributed.fitting import train_on_cluster

        return train_on_cluster(tuner, data, validation)
    return tuner.fit(data, validation, Communicator())


def _make_seed(random_state: Any) -> int:
    """Return a 32-bit seed for `random_state`. None is equivalent to 0."""
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        random_state = int.from_bytes(random_state.bytes(4))
    return hash32(0, int(random_state or 0) % (HASH_RANGE - 1))
