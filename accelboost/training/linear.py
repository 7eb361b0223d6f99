"""Fits the linear base model to any loss, by Newton's method on a sample of the rows."""

import math
from collections.abc import Mapping

import numpy as np

from ..boosting.losses.base import Loss, make_constant_scores
from ..data.dataset import Dataset
from ..data.dependence.time_column import Timeline
from ..data.gathering import allgather_matrix
from ..data.holdout import subsample_rows
from ..features.encoding import Encoding
from ..features.linear.design import DesignBuilder, Trend, is_regressor
from ..features.linear.ridge import RidgeProblem
from ..features.linear.terms import LinearModel
from ..kernels.layout import Array, HostArray
from ..limits import MAX_LINEAR_COLUMNS, check_limit
from ..model.model import Model
from .config import GradientConfig
from .constraints import parse_monotonic_cst
from .parameters import GradientParameters

SAMPLE_ELEMENTS, MIN_SAMPLE_ROWS = 2**22, 2**14
MAX_ITERATIONS, MAX_HALVINGS, TOLERANCE = 8, 6, 2e-3
MIN_LOG_PENALTY = 0.3  # on a log scale, where an effect with no positive row would diverge


def fit_linear_model(
    rows: Dataset,
    encoding: Encoding,
    timeline: Timeline | None,
    loss: Loss,
    config: GradientConfig,
    parameters: GradientParameters,
    seed: int,
    min_rows: int,
) -> LinearModel | None:
    """Return the linear model that minimizes `loss`, or None if no column can have a term."""
    directions = parse_monotonic_cst(parameters.monotonic_cst, encoding.schema)
    series_columns, trend = _constrain_series(timeline, Trend(config.trend), parameters, directions)
    columns = [x for x in range(encoding.schema.n_columns) if is_regressor(encoding, x)]
    columns = sorted({*columns, *series_columns, *([timeline.column] if timeline else [])})
    check_limit(len(columns), MAX_LINEAR_COLUMNS, "Columns of X with linear_base=True")
    width = len(columns) + 2 * loss.count_outputs(rows)
    max_rows = max(SAMPLE_ELEMENTS // width, MIN_SAMPLE_ROWS)
    rows = subsample_rows(rows, max_rows, rows.n_classes, seed)
    reader = encoding.read(rows.table).reader
    targets, *operands = allgather_matrix(
        rows, [rows.targets[0, ...], *map(reader.read_operand, columns)]
    )
    builder = DesignBuilder(
        encoding,
        dict(zip(columns, operands, strict=True)),
        targets,
        timeline,
        series_columns,
        min_rows,
        extrapolates=config.linear_base == 1 or bool(timeline and timeline.series.is_panel),
    )
    if not (blocks := list(builder.generate_blocks(trend))):
        return None
    if timeline and config.half_life is not None:
        recency = builder.compute_recency_weights(config.half_life)
        recency = rows.backend.asarray((recency / recency.mean())[rows.get_global_indices()])
        rows = rows.with_weights(rows.apply_weights(recency))
    problem = RidgeProblem(blocks, directions)
    coefficients, hessians = _minimize_loss(problem, rows, loss)
    time_column = timeline.column if timeline else None
    coefficients = problem.shrink(coefficients, config.linear_base, time_column)
    return rows.communicator.broadcast(problem.make_model(coefficients, hessians))


def check_resumable(model: Model, config: GradientConfig, parameters: GradientParameters) -> None:
    """Raise `ValueError` if a warm start asks for another linear base than `model` has."""
    if model.linear is None:
        return
    if not config.linear_base:
        raise ValueError("warm_start cannot remove the linear base. Fit with warm_start=False.")
    schema = model.encoding.schema
    directions = parse_monotonic_cst(parameters.monotonic_cst, schema)
    for term in model.linear.terms:
        for column in directions.keys() & term.columns:
            if term.key or np.any(term.coefficients * directions[column] < 0):
                raise ValueError(
                    f"warm_start cannot add monotonic_cst for {schema.get_column_name(column)!r}, "
                    "which the linear base would break. Fit with warm_start=False."
                )


def _constrain_series(
    timeline: Timeline | None,
    trend: Trend,
    parameters: GradientParameters,
    directions: Mapping[int, int],
) -> tuple[tuple[int, ...], Trend]:
    """Return the series key and the trend, without the terms that would break a constraint."""
    if timeline is None:
        return (), trend
    columns, limits_interactions = timeline.series.columns, parameters.interaction_cst is not None
    if directions.keys() & columns or (limits_interactions and len(columns) > 1):
        columns = ()
    is_constrained = limits_interactions or timeline.column in directions
    return columns, Trend.GLOBAL if is_constrained and trend is Trend.SERIES else trend


def _minimize_loss(problem: RidgeProblem, rows: Dataset, loss: Loss) -> tuple[HostArray, HostArray]:
    """Return the coefficients `[output, index]`, and the last hessians `[output, row]`."""
    initial_scores = make_constant_scores(rows, loss.compute_base_scores(rows))
    coefficients = np.zeros((initial_scores.shape[0], problem.n_coefficients))
    scores, mean_loss = initial_scores, loss.compute_mean(rows, initial_scores)
    for _ in range(1 if loss.is_quadratic else MAX_ITERATIONS):
        gradients, hessians = _allgather_derivatives(rows, loss, scores)
        targets = hessians * problem.predict(coefficients) - gradients
        solutions = [
            _solve_output(problem, loss, *pair) for pair in zip(hessians, targets, strict=True)
        ]
        # The root's, because matrix products vary by machine and every worker must branch alike.
        step, previous_loss = rows.communicator.broadcast(solutions - coefficients), mean_loss
        for _ in range(MAX_HALVINGS):
            linear_scores = problem.predict(coefficients + step)[:, rows.get_global_indices()]
            new_scores = initial_scores + rows.backend.asarray(np.ascontiguousarray(linear_scores))
            if (new_loss := loss.compute_mean(rows, new_scores)) < mean_loss:
                coefficients, scores, mean_loss = coefficients + step, new_scores, new_loss
                break
            step /= 2
        if previous_loss - mean_loss <= TOLERANCE * abs(mean_loss):
            break
    return coefficients, hessians


def _allgather_derivatives(rows: Dataset, loss: Loss, scores: Array) -> list[HostArray]:
    """Return the gradients and the curvatures of all workers' rows, each as `[output, row]`."""
    write_derivatives, n_outputs = loss.make_newton_writer(rows, scores), scores.shape[0]
    buffers = [rows.backend.empty(len(rows), "float32") for _ in range(2 * n_outputs)]
    for output in range(n_outputs):
        write_derivatives(output, buffers[output], buffers[n_outputs + output])
    return np.split(allgather_matrix(rows, buffers), 2)


def _solve_output(
    problem: RidgeProblem, loss: Loss, hessians: HostArray, weighted_targets: HostArray
) -> HostArray:
    mean_hessian = float(hessians.mean())
    if not (0 < mean_hessian < math.inf and np.isfinite(weighted_targets).all()):
        return np.zeros(problem.n_coefficients)
    min_penalty = MIN_LOG_PENALTY / mean_hessian if math.isfinite(loss.max_step) else 0.0
    return problem.solve(hessians / mean_hessian, weighted_targets / mean_hessian, min_penalty)
