"""The style shared by all plots, and literal rendering of user-supplied text."""

from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from ..kernels.layout import Array

# Text options that stop matplotlib from parsing text between dollar signs as math.
LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}

GRAY = "#6b7280"
# The Okabe-Ito palette, which is colorblind-safe.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")


def get_colors(n_colors: int) -> list[Any]:
    """Return `n_colors` distinct colors: from `COLORS` if it has enough, else from a colormap."""
    if n_colors <= len(COLORS):
        return list(COLORS[:n_colors])
    return [matplotlib.colormaps["turbo"]((index + 0.5) / n_colors) for index in range(n_colors)]


def prepare_axes(ax: Axes | None, x_label: str = "", y_label: str = "") -> Axes:
    """Style and label `ax`, or the axes of a new figure if it is None, and return the axes."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_xlabel(x_label, **LITERAL_TEXT)
    ax.set_ylabel(y_label, **LITERAL_TEXT)
    return ax


def format_date_axis(ax: Axes, x: Array) -> None:
    """Use concise date ticks on the x-axis if `x` holds dates."""
    if x.dtype.kind == "M":
        ax.xaxis.set_major_locator(locator := AutoDateLocator())
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def add_legend(ax: Axes, handles: Sequence[Any], labels: Sequence[Any], **options: Any) -> None:
    """Add a legend. Labels are set afterwards, as matplotlib may hide those that start with "_"."""
    legend = ax.legend(handles, ["label"] * len(handles), **options)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=str(label), **LITERAL_TEXT)
