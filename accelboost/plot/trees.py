"""Plots one tree, from left to right so that long conditions fit."""

import textwrap
from typing import Any

from matplotlib.axes import Axes

from ..docstrings import document_parameters
from ..explain.trees import Tree, make_tree_views
from ..model.predictor import Predictor
from .data import check_integer
from .style import GRAY, LITERAL_TEXT, prepare_axes

SPLIT_COLOR, LEAF_COLOR, TRUNCATED_COLOR = "#e3eff7", "#fcebd5", "#eceef1"
LINE_LENGTH, MAX_LINES = 20, 3  # of a node's text, excluding its row count


@document_parameters
def tree(model: Any, index: int = 0, *, max_depth: int = 3, ax: Axes | None = None) -> Axes:
    """Plot one tree, from left to right.

    Parameters
    ----------
    index : int
        The tree's index, as in the `tree` column of `trees_to_frame`.
    max_depth : int
        The maximum number of split levels to show.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    trees = make_tree_views(Predictor.from_estimator(model), "plot.tree")
    view = trees[check_integer(index, "index", 0, len(trees) - 1)]
    positions: dict[int, tuple[int, float]] = {}
    n_terminals = _lay_out_subtree(
        view, 0, (0, 0), check_integer(max_depth, "max_depth", 1), positions
    )
    depth, ax = max(x for x, _ in positions.values()), prepare_axes(ax)
    count_unit = "sampled rows" if _is_subsampled(model) else "rows"
    labels = {node: _label_node(view, node, positions, count_unit) for node in positions}
    font_size = _choose_font_size(
        ax, n_terminals, depth, max(text.count("\n") + 1 for text, _ in labels.values())
    )
    for node, position in positions.items():
        _draw_node(ax, position, *labels[node], font_size)
        left = int(view.nodes.left[node])
        if left and left in positions:
            for is_right in (False, True):
                receives_missing = view.conditions[node].missing_right == is_right
                label = ("no" if is_right else "yes") + ", missing" * receives_missing
                _draw_edge(ax, position, positions[left + is_right], label, font_size)
    ax.set(xlim=(-0.5, depth + 0.4), ylim=(n_terminals - 0.4, -0.6))
    ax.set_title(f"Tree {index}, vote {view.vote:.3g}", size="medium")
    ax.set_axis_off()
    return ax


def _is_subsampled(model: Any) -> bool:
    """Return whether each tree is grown on a sample of the rows."""
    settings = model.get_params() | getattr(model, "settings_", {})
    return bool(settings.get("bootstrap") or settings.get("subsample", 1) != 1)


def _lay_out_subtree(
    view: Tree,
    node: int,
    origin: tuple[int, int],
    max_depth: int,
    positions: dict[int, tuple[int, float]],
) -> int:
    """Write the `(depth, y)` of each displayed node of a subtree to `positions`.

    `origin` is the depth of `node` and the first unused `y`. Return the next unused `y`.
    """
    (depth, y), left = origin, int(view.nodes.left[node])
    if not left or depth == max_depth:
        positions[node] = (depth, y)
        return y + 1
    for child in (left, left + 1):
        y = _lay_out_subtree(view, child, (depth + 1, y), max_depth, positions)
    positions[node] = (depth, (positions[left][1] + positions[left + 1][1]) / 2)
    return y


def _choose_font_size(ax: Axes, n_terminals: int, depth: int, line_count: int) -> float:
    """Return a font size at which the labels do not overlap.

    A terminal node (a leaf or a truncated subtree) needs two lines, an internal node `line_count`
    lines, and each depth the width of a line and an edge label. Internal nodes are at least 1.5
    terminal spacings apart.
    """
    width, height = (side * 72 / ax.figure.dpi for side in ax.bbox.size)
    terminal_height = max(3.2, (1.2 * line_count + 1) / 1.5)
    return float(
        min(9.0, height / n_terminals / terminal_height, width / (depth + 1) / (0.7 * LINE_LENGTH))
    )


def _wrap_condition(text: str) -> list[str]:
    """Wrap a node's text. If it exceeds `MAX_LINES`, elide the middle and keep the threshold."""
    lines = textwrap.wrap(text, LINE_LENGTH)
    if len(lines) <= MAX_LINES:
        return lines
    name, separator, value = text.rpartition(" <= ")
    if not separator:
        return textwrap.wrap(text, LINE_LENGTH, max_lines=MAX_LINES, placeholder=" …")
    name_lines = textwrap.wrap(name, LINE_LENGTH, max_lines=MAX_LINES - 1, placeholder=" …")
    return [*name_lines, f"<= {value}"]


def _label_node(
    view: Tree, node: int, positions: dict[int, tuple[int, float]], count_unit: str
) -> tuple[str, str]:
    """Return a node's text and its color."""
    left, count_text = int(view.nodes.left[node]), f"{view.nodes.count[node]:,} {count_unit}"
    if not left:
        text, color = view.format_prediction(node), LEAF_COLOR
    elif left in positions:
        text, color = str(view.conditions[node]), SPLIT_COLOR
    else:
        text, color = "more splits", TRUNCATED_COLOR
    return "\n".join([*_wrap_condition(text), count_text]), color


def _draw_node(
    ax: Axes, position: tuple[int, float], text: str, color: str, font_size: float
) -> None:
    box = {"boxstyle": "round,pad=0.35", "facecolor": color, "edgecolor": GRAY, "linewidth": 0.6}
    ax.text(*position, text, ha="center", va="center", size=font_size, bbox=box, **LITERAL_TEXT)


def _draw_edge(
    ax: Axes, start: tuple[int, float], end: tuple[int, float], label: str, font_size: float
) -> None:
    ax.plot([start[0], start[0], end[0]], [start[1], end[1], end[1]], color=GRAY, linewidth=0.8)
    is_upper = end[1] < start[1]
    ax.annotate(
        label,
        (start[0], end[1]),
        (2, 2 if is_upper else -2),
        textcoords="offset points",
        va="bottom" if is_upper else "top",
        size=0.85 * font_size,
        color=GRAY,
    )
