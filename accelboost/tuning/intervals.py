"""Calibrates conformal prediction intervals on the residuals of validation rows.

A small spread model predicts the absolute residual from the most important features and the
prediction. It is cross-fitted: trained on each half of those rows and evaluated on the other.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import nnls

from ..backends.communicator import Communicator
from ..backends.cpu.backend import CpuBackend
from ..boosting.gradient import GradientBooster
from ..boosting.loop import TrainingContext
from ..boosting.losses.regression import Gamma
from ..boosting.metrics import Metric
from ..boosting.monitor import History, Monitor
from ..data.dataset import Dataset
from ..data.gathering import allgather_matrix
from ..data.holdout import subsample_rows
from ..data.privacy import average_neighbors
from ..data.tables.schema import Schema
from ..data.tables.table import ArrayTable
from ..features.encoding import Encoding
from ..kernels.layout import HostArray
from ..learners.gradient_tree import GradientTreeLearner
from ..learners.parameters import TreeSettings, make_baseline_parameters
from ..learners.quantizers import DerivativeProperties
from ..model.forest import Forest
from ..model.intervals import CONSTANT_VARIANCE, Calibration, Variance, build_error_model_input
from ..model.links import Link
from ..model.model import Model
from ..training.out_of_fold import FoldModel

MAX_FOLD_ROWS, MAX_SPREAD_FEATURES = 10_000, 12
ERROR_SAMPLE_ROWS, MIN_ERROR_RATIO, GENERALIZATION_EXPONENT = 4000, 0.1, 0.17
UNBIASED_ROWS = 1000
MIN_RELATIVE_ERROR = 0.05  # as a fraction of the mean error; the gamma loss requires y > 0
N_ROUNDS, LEARNING_RATE, N_ITER_NO_CHANGE, N_BINS = 40, 0.2, 4, 32
TREE_SETTINGS = TreeSettings(
    make_baseline_parameters(max_leaf_nodes=6, min_samples_leaf=20, l2_regularization=1.0)
)

type FeatureKey = tuple[str, int]  # a name, and its occurrence


def calibrate_intervals(
    encoding: Encoding,
    folds: Sequence[FoldModel],
    *,
    is_nonnegative: bool,
    seed: int,
    min_rows: int,
) -> Calibration | None:
    """Return the calibration of a model with this `encoding`, or None with too few rows.

    Each of `folds` has validation rows, and a similar model that was not trained on them.
    """
    if not folds:
        return None
    keys = _select_top_features(encoding, [fold.model for fold in folds])
    tables = [_tabulate_fold(fold, keys, seed) for fold in folds]
    if sum(table.shape[1] for table in tables) < 2:
        return None
    table = np.hstack(tables)
    predictions, residuals, in_first_half = table[-3:]
    is_log = folds[0].model.link is Link.LOG
    variance = _fit_variance(predictions, residuals) if is_log else CONSTANT_VARIANCE
    if is_nonnegative:  # every interval reaches zero
        residuals = np.where(residuals + predictions == 0, residuals.clip(max=0), residuals)
    residuals = residuals / variance.compute_scale(np, predictions)
    spread, errors = _fit_spread(table[:-2].T, np.abs(residuals), in_first_half == 1)
    ratios = np.split(residuals / errors, np.cumsum([table.shape[1] for table in tables[:-1]]))
    multipliers = _make_multipliers(ratios, min_rows, folds[0].rows.times is not None)
    features = _find_features(encoding, keys)
    return Calibration(
        features, spread, multipliers, 0.0 if is_nonnegative else -math.inf, variance
    )


def measure_training_error(model: Model, rows: Dataset, seed: int) -> float:
    """Return the mean absolute error of `model` on a sample of `rows`."""
    rows, xp = subsample_rows(rows, ERROR_SAMPLE_ROWS, 0, seed), rows.backend.xp
    predictions = _predict_on_host(model, rows)
    return rows.mean(xp.abs(rows.targets[0, ...] - rows.backend.asarray(predictions)))


def adjust_to_final_model(calibration: Calibration, training_error: float) -> Calibration:
    """Narrow intervals from trial models, as far as the final model fits the rows better.

    Only a small part of that gain carries over to unseen rows. With few validation rows, it is
    offset by the optimism of having stopped the trials on them.
    """
    ratio = min(training_error / calibration.trial_error, 1.0) if calibration.trial_error else 1.0
    exponent = GENERALIZATION_EXPONENT * min(len(calibration.multipliers) / UNBIASED_ROWS, 1) ** 2
    factor = round(max(ratio, MIN_ERROR_RATIO) ** exponent, 3)
    return replace(calibration, multipliers=calibration.multipliers * factor, trial_error=None)


def _predict_on_host(model: Model, rows: Dataset) -> HostArray:
    return model.link.invert(np, rows.backend.to_host(FoldModel(rows, model).compute_scores()))


def _tabulate_fold(fold: FoldModel, keys: list[FeatureKey], seed: int) -> HostArray:
    """Return `[column, row]`: the error model's inputs, the residual, and a random 0 or 1."""
    rows, model = subsample_rows(fold.rows, MAX_FOLD_ROWS, 0, seed), fold.model
    predictions = _predict_on_host(model, rows)
    features = _find_features(model.encoding, keys)
    inputs = build_error_model_input(
        CpuBackend(), model.encoding.read(rows.table), features, predictions
    )
    residuals = rows.backend.to_host(rows.targets)[0] - predictions
    return allgather_matrix(
        rows, [*inputs.array.T, residuals, rows.draw_uniform(seed, rows.groups) < 0.5]
    )


def _make_multipliers(ratios: list[HostArray], min_rows: int, are_windows: bool) -> HostArray:
    """Return the nested ranges of the folds' signed `ratios`. Their two sides grow in proportion.

    If the folds `are_windows` of time, a window's bias is as likely to have the other sign next.
    """
    if are_windows:
        mirrored = [x - 2 * np.mean(x) for x in ratios if len(x)]
        both = np.sort(np.concatenate([*ratios, *mirrored]))
        values = average_neighbors(both, 2 * min_rows - 1).reshape(-1, 2).mean(axis=1)
    else:
        values = average_neighbors(np.sort(np.concatenate(ratios)), min_rows)
    sides = values[values < 0][::-1], values[values >= 0]
    levels = np.concatenate([np.arange(1, len(side) + 1) / (len(side) + 1) for side in sides])
    ordered = np.concatenate(sides)[np.argsort(levels, kind="stable")]
    return np.c_[np.minimum.accumulate(ordered.clip(max=0)), np.maximum.accumulate(ordered.clip(0))]


def _fit_variance(means: HostArray, errors: HostArray) -> Variance:
    """Fit the squared errors as `linear * mean + quadratic * mean²`, as for a negative binomial.

    Trees cannot extrapolate, and an offset can move the mean far outside the training range.
    """
    typical_mean = float(means.mean())
    if not 1e-100 < typical_mean < 1e100:
        return CONSTANT_VARIANCE
    relative_means = means / typical_mean
    weights = 1 / (relative_means + relative_means**2 + MIN_RELATIVE_ERROR)
    design = np.c_[relative_means, relative_means**2] * weights[:, None]
    coefficients = nnls(design, (errors / typical_mean) ** 2 * weights)[0]
    # Rounded, so that the last bits of the solver do not differ between machines.
    quadratic_fraction = round(float(coefficients[1] / (coefficients.sum() or 1.0)), 3)
    return Variance(
        0.0, (1 - quadratic_fraction) / typical_mean, quadratic_fraction / typical_mean**2
    )


def _index_features(encoding: Encoding) -> dict[FeatureKey, int]:
    """Return each feature's index, by a key that is the same in the encodings of other folds."""
    indices, counts = {}, Counter[str]()
    for feature in range(encoding.n_features):
        counts[name := encoding.get_name(feature)] += 1
        indices[name, counts[name]] = feature
    return indices


def _find_features(encoding: Encoding, keys: list[FeatureKey]) -> HostArray:
    indices = _index_features(encoding)
    return np.array([indices[key] for key in keys], np.int64)


def _select_top_features(encoding: Encoding, models: list[Model]) -> list[FeatureKey]:
    """Return the features with the highest positive gain, of those that all the encodings have."""
    gains = dict.fromkeys(_index_features(encoding), 0.0)
    for model in models:
        if not isinstance(forest := model.ensemble, Forest):
            return []
        own = np.bincount(forest.feature, forest.gain, model.encoding.n_features)
        indices = _index_features(model.encoding)
        gains = {key: gain + own[indices[key]] for key, gain in gains.items() if key in indices}
    return [key for key, gain in Counter(gains).most_common(MAX_SPREAD_FEATURES) if gain > 0]


def _fit_spread(
    matrix: HostArray, errors: HostArray, in_first_half: HostArray
) -> tuple[Model, HostArray]:
    """Cross-fit the spread model on the two halves of the rows.

    Return the mean of the two models, and each row's estimate by the model that was fitted to the
    other half.
    """
    if in_first_half.all() or not in_first_half.any():
        in_first_half = np.arange(len(in_first_half)) % 2 == 0
    targets, estimates = errors / (errors.mean() or 1.0) + MIN_RELATIVE_ERROR, np.empty(len(errors))
    with CpuBackend() as backend:
        rows = Dataset(
            backend,
            Communicator(),
            ArrayTable(np.ascontiguousarray(matrix)),
            np.empty(0, np.uint32),
            targets[None],
        )
        first_half, second_half = (
            rows.take(np.flatnonzero(mask)) for mask in (in_first_half, ~in_first_half)
        )
        first_model = _fit_gamma_model(first_half, second_half)
        second_model = _fit_gamma_model(second_half, first_half)
        for model, validation in ((first_model, second_half), (second_model, first_half)):
            estimates[validation.source_indices] = _predict_on_host(model, validation)
    combined = first_model.concatenate(
        second_model.ensemble, second_model.votes.tolist(), second_model.errors.tolist()
    )
    forest = combined.get_forest("predict_interval")
    halved = replace(forest, values=forest.values / 2)
    base = (first_model.base + second_model.base) / 2
    return replace(combined, ensemble=halved, base=base), estimates


def _fit_gamma_model(rows: Dataset, validation: Dataset) -> Model:
    """Fit a gamma regression to `rows`, with early stopping on `validation`."""
    loss, encoding = Gamma(), Encoding(Schema(rows.table.n_columns, None, {}, {}))
    features, derivatives = encoding.read(rows.table), DerivativeProperties(max_step=loss.max_step)
    booster = GradientBooster(
        TrainingContext(rows, features, N_ROUNDS, LEARNING_RATE),
        GradientTreeLearner(rows, features, TREE_SETTINGS, N_BINS, derivatives),
        Model(encoding, Forest.empty(), loss.compute_base_scores(rows), loss.link),
        loss,
    )
    return Monitor(Metric("loss", loss.compute_mean), validation, N_ITER_NO_CHANGE).run(
        booster, 0, History(), booster.get_model
    )
