"""Plots the shape functions of an additive model."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import StepPatch
from matplotlib.ticker import PercentFormatter

from ..data.tables.columns import ColumnType
from ..docstrings import document_parameters
from ..explain.shapes import LevelFunction, PairFunction, StepFunction
from ..kernels.layout import Array
from ..model.links import Link
from .data import (
    find_column,
    get_axis_label,
    read_axis_values,
    read_bins,
    read_numeric_column,
    to_axis_values,
)
from .heatmaps import draw_heatmap
from .style import GRAY, LITERAL_TEXT, add_legend, format_date_axis, get_colors, prepare_axes

MAX_CATEGORIES = 20  # above this, only the highest and lowest values are drawn
HISTOGRAM_BINS, HISTOGRAM_HEIGHT = 40, 0.15
MARGIN = 0.1  # beyond the outermost edges, as a fraction of the distance between them


@document_parameters
def shape_function(
    model: Any,
    column: str | int,
    X: Any = None,
    *,
    shares: bool = False,
    factors: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the shape function of a column, or of a pair of columns, in an additive model.

    Parameters
    ----------
    column : str or int
        A column's name or index. A date column's name plots its trend, and a name such as
        `"sold (weekday)"` one of its calendar features. A pair's name, such as `"age & income"`,
        plots a heatmap.
    X : table
        If given, the plot spans the column's values and shows their distribution.
    shares : bool
        For SAMME, whether to plot the fraction of the total vote instead of the score.
    factors : bool
        Whether to plot the column's multiplicative effect on the prediction or the odds. `None`
        does so for a log link.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    encoding, functions = model.model_.encoding, model.shape_functions(shares=shares)
    value_label = "share of the vote" if shares else "added to the score"
    factors = model.model_.link is Link.LOG if factors is None else bool(factors)
    if factors:
        if shares or model.model_.link not in (Link.LOG, Link.LOGIT):
            raise ValueError(
                "factors=True needs shares=False and a log or logit link, as for loss='poisson'."
            )
        value_label = "factor"
    if isinstance(pair := functions.get(column), PairFunction):
        pair_bins = None if X is None else [read_bins(model, X, axis) for axis in pair.axes]
        return draw_heatmap(pair, pair_bins, factors, value_label, ax)
    components = {
        encoding.get_name(feature): feature
        for feature in encoding.transforms
        if encoding.get_component(feature)
    }
    feature = components.get(str(column))
    index = find_column(model, column) if feature is None else int(encoding.columns[feature])
    function = functions[encoding.schema.get_column_name(index)]
    if feature is not None:
        function = function.calendar[encoding.get_component(feature)]
    if factors:
        function = replace(
            function, values=np.exp(function.values), missing=np.exp(function.missing)
        )
    if isinstance(function, LevelFunction):
        ax = prepare_axes(ax, value_label, function.name)
        row_bins = None if X is None else read_bins(model, X, function)
        handles = _draw_categories(ax, function, row_bins, baseline=float(factors))
    elif feature is not None:
        ax = prepare_axes(ax, str(column), value_label)
        values = (
            None
            if X is None
            else encoding.evaluate_column(feature, read_numeric_column(model, X, index))
        )
        handles = _draw_steps(ax, function, values)
    else:
        ax = prepare_axes(ax, get_axis_label(model, index), value_label)
        handles = _draw_steps(
            ax, function, None if X is None else read_axis_values(model, X, index)
        )
    if shares:
        value_axis = ax.xaxis if isinstance(function, LevelFunction) else ax.yaxis
        value_axis.set_major_formatter(PercentFormatter(1.0))
    if len(handles) > 1:
        add_legend(ax, handles, getattr(model, "classes_", range(len(handles))))
    return ax


def _draw_steps(ax: Axes, function: StepFunction, column_values: Array | None) -> list[Any]:
    """Draw `function` over the distribution of `column_values`. Return a handle per output."""
    is_finite = np.isfinite(function.thresholds)
    step_values = function.values.reshape(len(is_finite) + 1, -1)[np.append(is_finite, True)]
    edges = to_axis_values(function.thresholds[is_finite], function.column_type)
    limits = to_axis_values(
        _compute_axis_limits(function.thresholds[is_finite], function.column_type),
        function.column_type,
    )
    sorted_values = (
        edges[:0] if column_values is None else np.sort(column_values[np.isfinite(column_values)])
    )
    if len(sorted_values):
        extent = np.concatenate([edges, sorted_values[[0, -1]]])
        limits = np.array([extent.min(), extent.max()])
        deciles = sorted_values[np.arange(1, 10) * len(sorted_values) // 10]
        ax.plot(deciles, [0.015] * 9, "|", color=GRAY, transform=ax.get_xaxis_transform())
        _draw_histogram(ax, sorted_values)

    x, handles = np.concatenate([limits[:1], edges, limits[1:]]), []
    for output_values, color in zip(step_values.T, get_colors(step_values.shape[1]), strict=True):
        handles += ax.step(
            x, np.append(output_values, output_values[-1]), where="post", color=color, linewidth=2
        )
    if column_values is not None and np.isnan(column_values).any():
        _mark_missing(ax, np.atleast_1d(function.missing))
    format_date_axis(ax, x)
    ax.grid(axis="y", alpha=0.25)
    return handles


def _draw_histogram(ax: Axes, sorted_values: Array) -> None:
    """Draw a histogram of `sorted_values` along the bottom of the axes."""
    ax.xaxis.update_units(sorted_values)
    counts, edges = np.histogram(ax.convert_xunits(sorted_values), HISTOGRAM_BINS)
    heights, transform = HISTOGRAM_HEIGHT * counts / counts.max(), ax.get_xaxis_transform()
    ax.add_artist(
        StepPatch(heights, edges, color=GRAY, alpha=0.2, linewidth=0, transform=transform)
    )


def _compute_axis_limits(edges: Array, column_type: ColumnType) -> Array:
    """Return the range of `edges`, with a margin at each end."""
    low, high = (edges[0], edges[-1]) if len(edges) else (0.0, 0.0)
    margin = MARGIN * (high - low) or (
        86_400e6 if column_type is ColumnType.DATE else max(abs(low) * MARGIN, 1)
    )
    return np.array([low - margin, high + margin])


def _mark_missing(ax: Axes, values: Array) -> None:
    """Draw a dotted horizontal line at each output's value for missing data."""
    for value, color in zip(values, get_colors(len(values)), strict=True):
        ax.axhline(value, color=color, linestyle=":", linewidth=1)
        transform = ax.get_yaxis_transform()
        ax.text(1, value, "missing", color=color, ha="right", va="bottom", transform=transform)


def _draw_categories(
    ax: Axes, function: LevelFunction, row_bins: Array | None, baseline: float
) -> list[Any]:
    """Draw a bar from `baseline` for each category and output. Return a handle per output.

    If `row_bins` is given, each label includes the category's percentage of the rows.
    """
    values = np.concatenate([function.values, [function.missing]])
    values = values.reshape(len(values), -1)
    order = np.argsort(-values[:-1, 0], kind="stable")
    if len(order) > MAX_CATEGORIES:
        ax.set_title(f"The highest and lowest of {len(order):,} categories", size="medium")
        order = np.concatenate([order[: MAX_CATEGORIES // 2], order[-MAX_CATEGORIES // 2 :]])
    labels = [*(str(function.levels[category]) for category in order), "(missing)"]
    if row_bins is not None:
        labels = [
            f"{label}  {np.mean(row_bins == bin_index):.0%}"
            for label, bin_index in zip(labels, [*order, -1], strict=True)
        ]
    positions, height = np.arange(len(labels)), 0.8 / values.shape[1]
    handles = [
        ax.barh(
            positions - 0.4 + (output + 0.5) * height,
            output_values - baseline,
            height,
            baseline,
            color=color,
        )
        for output, (output_values, color) in enumerate(
            zip(values[np.append(order, -1)].T, get_colors(values.shape[1]), strict=True)
        )
    ]
    ax.set_yticks(positions, labels, size="small", **LITERAL_TEXT)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.axvline(baseline, color=GRAY, linewidth=0.8)
    return handles
