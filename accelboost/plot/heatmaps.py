"""Plots a pairwise interaction of an additive model as a heatmap."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.ticker import FuncFormatter

from ..data.tables.columns import ColumnType
from ..explain.shapes import CategoricalAxis, NumericAxis, PairFunction
from ..kernels.layout import Array
from .style import LITERAL_TEXT, prepare_axes

MAX_CATEGORIES, N_TICKS = 20, 5
MIN_BIN_WIDTH = 0.04  # for a category or the missing-value bin, so that its label fits


def draw_heatmap(
    pair: PairFunction,
    row_bins: list[Array] | None,
    factors: bool,
    value_label: str,
    ax: Axes | None,
) -> Axes:
    """Draw `pair` as a heatmap, and return the axes.

    `row_bins`, if given, holds each row's bin on each axis. A bin's width is then its fraction of
    the rows. If `factors`, the colorbar is labeled with the exponential of the values.
    """
    if pair.values.ndim > 2:
        raise ValueError(
            f"A heatmap shows one output, but this model has {pair.values.shape[2]}. "
            f"Read them from shape_functions()[{pair.name!r}].values."
        )
    ax = prepare_axes(ax, *(axis.name for axis in pair.axes))
    displayed_bins, boundaries = [], []
    for dimension, (axis, plot_axis) in enumerate(
        zip(pair.axes, (ax.xaxis, ax.yaxis), strict=True)
    ):
        n_bins = pair.values.shape[dimension]
        counts = (
            np.ones(n_bins)
            if row_bins is None
            else np.bincount(row_bins[dimension] % n_bins, minlength=n_bins)
        )
        bins, widths = _select_bins(axis, counts / counts.sum())
        displayed_bins.append(bins)
        boundaries.append(np.r_[0, np.cumsum(widths)])
        plot_axis.set_ticks(*_make_ticks(axis, bins, boundaries[-1]), size="small", **LITERAL_TEXT)
    if isinstance(pair.axes[0], CategoricalAxis):
        ax.tick_params("x", labelrotation=90)
    mesh = ax.pcolormesh(
        *boundaries, pair.values[np.ix_(*displayed_bins)].T, cmap="RdBu_r", norm=CenteredNorm()
    )
    factor_formatter = FuncFormatter(lambda value, _: f"{np.exp(value):.3g}")
    ax.figure.colorbar(mesh, ax=ax, label=value_label, format=factor_formatter if factors else None)
    return ax


def _select_bins(axis: NumericAxis | CategoricalAxis, row_fractions: Array) -> tuple[Array, Array]:
    """Return the indices and widths of the bins to draw. Empty bins are omitted."""
    if isinstance(axis, CategoricalAxis):
        bins = np.sort(np.argsort(-row_fractions, kind="stable")[:MAX_CATEGORIES])
        bins = bins[row_fractions[bins] > 0]
        return bins, np.maximum(row_fractions[bins], MIN_BIN_WIDTH)
    widths = np.append(row_fractions[:-1], max(row_fractions[-1], MIN_BIN_WIDTH))
    bins = np.flatnonzero(row_fractions)
    return bins, widths[bins]


def _make_ticks(
    axis: NumericAxis | CategoricalAxis, bins: Array, boundaries: Array
) -> tuple[Any, list[str]]:
    """Return the tick positions and labels for `bins`, which are drawn between `boundaries`."""
    centers = (boundaries[1:] + boundaries[:-1]) / 2
    if isinstance(axis, CategoricalAxis):
        return centers, [str([*axis.levels, "(missing)"][bin_index]) for bin_index in bins]
    n_edges = int(np.sum(bins < len(axis.thresholds)))
    target_positions = np.arange(1, N_TICKS + 1) / (N_TICKS + 1) * boundaries[-1]
    nearest = (
        np.abs(boundaries[1 : n_edges + 1, None] - target_positions).argmin(axis=0)
        if n_edges
        else bins[:0]
    )
    edges = axis.edges[bins[tick_indices := np.unique(nearest)]]
    labels = [
        f"{edge:.4g}" if axis.column_type is ColumnType.NUMBER else str(edge.item())[:16]
        for edge in edges
    ]
    if bins[-1] > len(axis.thresholds):
        return np.append(boundaries[tick_indices + 1], centers[-1]), [*labels, "missing"]
    return boundaries[tick_indices + 1], labels
