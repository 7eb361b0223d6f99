"""Plots learning curves and feature importances."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ..boosting.metrics import get_metric_names
from ..docstrings import document_parameters
from .data import check_integer
from .style import COLORS, GRAY, LITERAL_TEXT, add_legend, prepare_axes


@document_parameters
def learning_curves(model: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the training and validation scores by round, and mark the model's last round.

    A default fit without `X_val` has validation rows only in a shorter tuning trial, so its
    validation curve is labeled as the trial's.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    n_model_rounds = model.n_iter_
    training, validation = model.train_score_, model.validation_score_
    is_trial = len(validation) not in (0, len(training)) and model.n_estimators == "auto"
    curves = {
        "training": training,
        "validation of the trial" if is_trial else "validation": validation,
    }
    n_scored_rounds = max(map(len, curves.values()))
    if n_scored_rounds == 0:
        raise ValueError(
            "This model recorded no scores. Fit it with X_val and y_val, or set scoring."
        )
    metric = get_metric_names(getattr(model, "scoring", None) or model.default_scoring)[0]
    ax, handles = prepare_axes(ax, "round", metric), {}
    for (name, scores), color in zip(curves.items(), COLORS, strict=False):
        if len(scores):
            handles[name] = ax.plot(np.arange(1, len(scores) + 1), scores, color=color)[0]
    if is_trial:
        title = (
            f"A quicker trial chose the settings; the model itself has {n_model_rounds:,} rounds"
        )
        ax.set_title(title, size="medium")
    elif n_model_rounds < n_scored_rounds:
        handles[f"{n_model_rounds} rounds kept"] = ax.axvline(
            n_model_rounds, color=GRAY, linestyle="--", lw=1
        )
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    ax.grid(axis="y", alpha=0.25)
    add_legend(ax, list(handles.values()), list(handles))
    return ax


@document_parameters
def importances(model: Any, *, n_columns: int = 15, ax: Axes | None = None) -> Axes:
    """Plot the largest values of `feature_importances_` as a bar chart.

    Parameters
    ----------
    n_columns : int
        The maximum number of columns to show.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    fractions, schema = model.feature_importances_, model.model_.encoding.schema
    order = np.argsort(-fractions, kind="stable")[: check_integer(n_columns, "n_columns", 1)]
    ax, positions = prepare_axes(ax, "importance"), np.arange(len(order))
    bars = ax.barh(positions, fractions[order], color=COLORS[0])
    ax.bar_label(bars, fmt="{:.1%}", padding=3, size="small", color=GRAY)
    ax.set_yticks(positions, [schema.get_column_name(column) for column in order], **LITERAL_TEXT)
    ax.set_ylim(len(order) - 0.4, -0.6)
    ax.margins(x=0.12)
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter(PercentFormatter(1.0))
    return ax
