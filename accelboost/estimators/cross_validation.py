"""Cross-validation that bins the table once."""

import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sklearn
from sklearn.base import clone, is_classifier

from ..backends.cpu.backend import to_numpy
from ..binning.binned_table import BinnedTable
from ..data.fit_data import FitData, check_row_array
from ..data.tables.opening import drop_pandas_index, open_table, split_target
from ..data.tables.table import SparseTable, Table
from ..kernels.layout import HostArray
from ..model.result import Settings
from ..parameters import check_parameters
from ..tuning.cross_validation import boost_folds, inspect_table
from .additive import BaseAdditiveBoosting
from .base import BaseEnsemble


@dataclass(frozen=True)
class CrossValidation:
    """The result of `cross_validate`.

    Attributes
    ----------
    best_round : int
        The number of rounds with the best mean score over the folds.
    scores : dict of str to ndarray of shape (n_folds,)
        For each metric of the model's `scoring`, each fold's score at the best round.
    curves : dict of str to ndarray of shape (n_folds, n_rounds)
        For each metric, each fold's score after every round that was run.
    predictions : ndarray
        Each row's `predict`, or for a classifier `predict_proba`, from the model that was not
        trained on it. It is the mean for a row in several validation folds, and NaN for a row in
        none.
    settings : dict
        Parameters for the final fit on all rows, with the best round as `n_estimators`.
    estimators : list
        Each fold's fitted model, truncated at the best round.
    """

    __module__ = "accelboost"

    best_round: int
    scores: dict[str, HostArray]
    curves: dict[str, HostArray] = field(repr=False)
    predictions: HostArray = field(repr=False)
    settings: Settings = field(repr=False)
    estimators: list[Any] = field(repr=False)


def cross_validate(
    model: Any,
    X: Any,
    y: Any,
    cv: Any = 5,
    groups: Any = None,
    *,
    sample_weight: Any = None,
    offset: Any = None,
) -> CrossValidation:
    """Cross-validate a model, and find its best number of rounds.

    The table is binned once, and the folds are boosted in lockstep. With early stopping, they
    all stop when their mean score no longer improves.

    Parameters
    ----------
    model : estimator
        An accelboost boosting model or random forest, which is not modified. Its `scoring` selects
        the metrics. Its `callbacks`, `verbose` and `warm_start` are not used.
    X : table of shape (n_rows, n_columns)
        Any table that `fit` takes on one machine.
    y : array-like of shape (n_rows,) or (n_rows, n_targets)
        The target, or the name of its column in X.
    cv : int, splitter or iterable, default=5
        A number of folds, a scikit-learn splitter, or pairs of training and validation indices.
        With an integer, rows are not shuffled, classes are stratified, and each group in `groups`
        stays in one fold. Without `groups`, duplicate rows stay in one fold, and if the
        model has a `time_column`, the folds are later periods that are predicted from earlier rows.
    groups : array-like of shape (n_rows,), default=None
        A group id for each row, for the splitter and the fits. For a ranker, the query ids.
    sample_weight : array-like of shape (n_rows,), default=None
        Weights, for training and for the scores.
    offset : array-like of shape (n_rows,), default=None
        For gradient boosting: a value added to each row's score before the link function.

    Returns
    -------
    CrossValidation
        The best round, the scores, and the out-of-fold predictions.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from accelboost import GradientBoostingRegressor, cross_validate
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = GradientBoostingRegressor(n_estimators=100, scoring="rmse")
    >>> result = cross_validate(model, X, y)
    >>> result.scores["rmse"].shape
    (5,)
    >>> model = model.set_params(**result.settings).fit(X, y)
    """
    _check_arguments(model, y, offset)
    X, y = split_target(drop_pandas_index(X, y), y)
    model, table = clone(model).set_params(callbacks=None), open_table(X)
    row_arguments = FitData(None, y, sample_weight, offset, groups).get_provided_arguments()
    columns = {
        name: to_numpy(check_row_array(values, name, table.n_rows))
        for name, values in row_arguments.items()
    }
    makes_folds = groups is None and isinstance(cv, int | np.integer)
    summary = inspect_table(model._make_tuner(), FitData(table, **columns), makes_folds)
    fold_groups = columns.get("groups", summary.duplicate_groups)
    if summary.times is not None:
        cv = _split_by_time(summary.times, cv)
    splitter = _make_splitter(cv, columns["y"], is_classifier(model), fold_groups is not None)
    splitter_input = X if hasattr(X, "shape") else np.empty((table.n_rows, 0))
    splits = [
        (_normalize_indices(training, table.n_rows), _normalize_indices(validation, table.n_rows))
        for training, validation in splitter.split(splitter_input, columns["y"], fold_groups)
    ]
    if not splits:
        raise ValueError("cv produced no folds.")
    table = _bin_table(model, table)

    def take_rows(rows: HostArray, suffix: str) -> FitData:
        return FitData(
            table.take(rows),
            **{name: values[rows] for name, values in columns.items()},
            suffix=suffix,
        )

    data = [
        (take_rows(training, ""), take_rows(validation, "_val")) for training, validation in splits
    ]
    folds = boost_folds(model._make_tuner(), data, summary.classes)
    estimators = [model._copy_with_result(result) for result in folds.results]
    fold_predictions = [
        _predict_fold(estimator, validation)
        for estimator, (_, validation) in zip(estimators, data, strict=True)
    ]
    return CrossValidation(
        folds.best_round,
        {name: curves[:, folds.best_round - 1] for name, curves in folds.curves.items()},
        folds.curves,
        _average_by_row(fold_predictions, [validation for _, validation in splits], table.n_rows),
        {name: value for name, value in folds.settings.items() if name in model.get_params()},
        estimators,
    )


def _check_arguments(model: Any, y: Any, offset: Any) -> None:
    if not isinstance(model, BaseEnsemble) or isinstance(model, BaseAdditiveBoosting):
        raise TypeError(
            f"model must be an accelboost gradient boosting, AdaBoost or random forest estimator, "
            f"but is {type(model).__name__}. Use sklearn.model_selection.cross_validate."
        )
    check_parameters(model)
    if y is None:
        raise ValueError("cross_validate needs y, but it is None.")
    if offset is not None and not hasattr(model, "offset_column"):
        raise ValueError(f"{type(model).__name__} takes no offset. Pass offset=None.")


def _make_splitter(cv: Any, y: HostArray, is_classification: bool, has_groups: bool) -> Any:
    """Return the splitter for `cv`. Only single-output classification is stratified."""
    selection, is_stratified = sklearn.model_selection, is_classification and y.size == len(y)
    if not isinstance(cv, int | np.integer):
        return selection.check_cv(cv, y, classifier=is_classification)
    if has_groups:
        return (selection.StratifiedGroupKFold if is_stratified else selection.GroupKFold)(cv)
    return (selection.StratifiedKFold if is_stratified else selection.KFold)(cv)


def _split_by_time(times: HostArray, n_folds: int) -> list[tuple[HostArray, HostArray]]:
    """Return up to `n_folds` consecutive windows of whole times, each after its training rows.

    The windows have about equal numbers of rows, and cover the later half of them.
    """
    if n_folds < 2:
        raise ValueError(f"cv must be at least 2 folds, but is {n_folds}.")
    present = times[times >= 0]
    starts = np.quantile(present, np.linspace(0.5, 1, n_folds, endpoint=False), method="higher")
    starts = np.unique(np.maximum(starts, present[present > present.min()].min()))
    return [
        (times < start, (times >= start) & (times < stop))
        for start, stop in itertools.pairwise([*starts, np.inf])
    ]


def _normalize_indices(indices: Any, n_rows: int) -> HostArray:
    """Convert a fold's indices or boolean mask to sorted indices. Raise ValueError if empty."""
    if not len(indices) or not len(rows := np.arange(n_rows)[indices]):
        raise ValueError("cv produced a fold with no training rows, or with no held-out rows.")
    return np.sort(rows)


def _bin_table(model: Any, table: Table) -> Table:
    """Return `table` binned, unless it is sparse or already binned or the fits need raw values.

    An offset column, an external estimator, exact splits, derived features and a linear base need
    raw values.
    """
    computed = [getattr(model, name, False) for name in ("derived_features", "linear_base")]
    needs_values = (
        getattr(model, "offset_column", None) is not None
        or getattr(model, "estimator", None) is not None
        or model.max_bins == "auto"
        or any(model.n_estimators == "auto" if value == "auto" else value for value in computed)
    )
    if needs_values or isinstance(table, SparseTable | BinnedTable):
        return table
    names = ("max_bins", "categorical_features", "n_jobs")
    return BinnedTable(table, **{name: getattr(model, name) for name in names})


def _predict_fold(estimator: Any, data: FitData) -> HostArray:
    predict = estimator.predict_proba if is_classifier(estimator) else estimator.predict
    return to_numpy(predict(data.X, offset=data.offset))


def _average_by_row(
    fold_predictions: list[HostArray], fold_indices: list[HostArray], n_rows: int
) -> HostArray:
    """Return each row's mean prediction over the folds that contain it, or NaN if none does."""
    rows, totals = np.concatenate(fold_indices), np.zeros((n_rows, *fold_predictions[0].shape[1:]))
    np.add.at(totals, rows, np.concatenate(fold_predictions))
    counts = np.bincount(rows, minlength=n_rows)
    return (totals.T / np.where(counts, counts, np.nan)).T
