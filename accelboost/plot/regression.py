"""Plots a regressor's predictions and residuals after selected rounds."""

from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from sklearn.base import is_regressor

from ..docstrings import document_parameters
from ..kernels.layout import Array
from ..model.outputs import compute_predictions
from .data import (
    find_column,
    get_axis_label,
    make_truncated_predictor,
    read_axis_values,
    read_row_values,
    to_host_array,
)
from .style import COLORS, GRAY, add_legend, format_date_axis, prepare_axes

Rounds = int | Sequence[int] | None

_MARKER_STYLE = {
    "linestyle": "",
    "marker": "o",
    "markersize": 3.2,
    "markeredgewidth": 0,
    "alpha": 0.75,
}


@document_parameters
def regression_fit(
    model: Any,
    X: Any,
    y: Any,
    *,
    rounds: Rounds = None,
    column: str | int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a regressor's predictions after selected boosting rounds, with the targets.

    Parameters
    ----------
    rounds : int or list of int
        The numbers of rounds after which to predict. `None` uses all rounds.
    column : str or int
        The column on the x-axis. `None` uses the only column of `X`, or `y` if it has several.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    stages, target = _predict_stages(model, X, y, rounds)
    x_axis = _read_x_axis(model, X, column)
    if x_axis is None:
        x, ax = target, prepare_axes(ax, "target", "prediction")
        ax.axline((target.mean(), target.mean()), slope=1, color=GRAY, linewidth=0.8)
    else:
        x, ax = x_axis[1], prepare_axes(ax, x_axis[0], "target")
        ax.scatter(x, target, s=9, color=GRAY, alpha=0.45, linewidth=0)
    order = np.argsort(x)
    style: dict[str, Any] = (
        {"drawstyle": "steps-mid"} if model.n_features_in_ == 1 else _MARKER_STYLE
    )
    _draw_stages(ax, x[order], {name: values[order] for name, values in stages.items()}, style)
    return ax


@document_parameters
def residuals(
    model: Any,
    X: Any,
    y: Any,
    *,
    rounds: Rounds = None,
    column: str | int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a regressor's residuals, `y` minus the predictions, after selected boosting rounds.

    Parameters
    ----------
    rounds : int or list of int
        The numbers of rounds after which to predict. `None` uses all rounds.
    column : str or int
        The column on the x-axis. `None` uses the only column of `X` or, if it has several, the
        predictions for the last entry of `rounds`.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    stages, target = _predict_stages(model, X, y, rounds)
    label, x = _read_x_axis(model, X, column) or ("prediction", list(stages.values())[-1])
    ax = prepare_axes(ax, label, "residual")
    ax.axhline(0, color=GRAY, linewidth=0.8)
    _draw_stages(ax, x, {name: target - values for name, values in stages.items()}, _MARKER_STYLE)
    return ax


def _predict_stages(model: Any, X: Any, y: Any, rounds: Rounds) -> tuple[dict[str, Array], Array]:
    """Return the predictions after each of `rounds`, keyed by legend label, and the target."""
    if not is_regressor(model):
        raise ValueError(f"This plot needs a regressor, but model is a {type(model).__name__}.")
    if (n_outputs := len(model.model_.base)) > 1:
        raise ValueError(f"This plot needs a regressor with one output, but model has {n_outputs}.")
    round_counts = np.ravel(model.n_iter_ if rounds is None else rounds).tolist()
    if not round_counts:
        raise ValueError("rounds is empty. Pass at least one round, or None for the last.")
    stages = {
        f"round {n_rounds}": to_host_array(
            make_truncated_predictor(model, n_rounds, "rounds").predict(compute_predictions, X), "X"
        )
        for n_rounds in round_counts
    }
    n_rows = len(stages[f"round {round_counts[0]}"])
    return stages, read_row_values(y, "y", n_rows).astype(np.float64)


def _read_x_axis(model: Any, X: Any, column: Any) -> tuple[str, Array] | None:
    """Return the label and values of `column`, or None if it is None and `X` has several."""
    if column is None and model.n_features_in_ > 1:
        return None
    index = 0 if column is None else find_column(model, column)
    return get_axis_label(model, index), read_axis_values(model, X, index)


def _draw_stages(ax: Axes, x: Array, stages: dict[str, Array], style: dict[str, Any]) -> None:
    """Draw one series per stage. Later stages are darker."""
    stage_colors = matplotlib.colormaps["plasma"](np.linspace(0.85, 0.05, len(stages)))
    handles = [
        ax.plot(x, values, color=color if len(stages) > 1 else COLORS[0], **style)[0]
        for values, color in zip(stages.values(), stage_colors, strict=True)
    ]
    format_date_axis(ax, x)
    if len(stages) > 1:
        add_legend(ax, handles, list(stages), fontsize="small")
    else:
        ax.set_title(next(iter(stages)).capitalize(), size="medium")
