"""Plots the decision regions of a classifier with two input columns."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, to_rgb
from matplotlib.lines import Line2D
from sklearn.base import is_classifier

from ..backends.communicator import Communicator
from ..backends.cpu.backend import CpuBackend
from ..data.dataset import Dataset
from ..data.tables.opening import open_table
from ..data.targets import compute_class_weights
from ..docstrings import document_parameters
from ..explain.structure import get_tree_indices
from ..kernels.layout import Array
from ..model import outputs
from ..model.forest import Forest
from ..model.predictor import Predictor
from .data import make_truncated_predictor, read_axis_values, read_row_values, to_host_array
from .style import GRAY, add_legend, get_colors, prepare_axes

GRID_STEPS = 200
REGION_OPACITY = 0.17  # of a class's color over white, in its region
TOTAL_MARKER_AREA = 1500.0  # in square points; MIN_MEAN_MARKER_AREA takes precedence
MIN_MEAN_MARKER_AREA = 14.0
MIN_MARKER_AREA = 7.0  # added to every marker, so that all are visible


@document_parameters
def decision_regions(
    model: Any,
    X: Any,
    y: Any,
    *,
    n_rounds: int | None = None,
    sample_weight: Any = None,
    thresholds: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Plot the decision regions of a classifier fitted on two numeric columns, with the rows.

    A marker's area increases with the weight that its row would have in the next round. For
    gradient boosting and `"logit"`, that is the total probability of the incorrect classes.

    Parameters
    ----------
    n_rounds : int
        The number of boosting rounds to use. `None` uses all.
    thresholds : bool
        Whether to draw the trees' splits on the two columns as lines.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    _check_model(model)
    predictor = make_truncated_predictor(model, n_rounds, "n_rounds")
    schema = model.model_.encoding.schema
    points = np.column_stack([read_axis_values(model, X, column) for column in (0, 1)])
    labels = _encode_labels(model.classes_, read_row_values(y, "y", len(points)))
    initial_weights = np.ones(len(points))
    if sample_weight is not None:
        initial_weights *= read_row_values(sample_weight, "sample_weight", len(points))
    weights = _compute_row_weights(predictor, model.class_weight, points, labels, initial_weights)

    ax = prepare_axes(ax, schema.get_column_name(0), schema.get_column_name(1))
    palette = get_colors(len(model.classes_))
    limits = np.array([_compute_axis_limits(points[:, column]) for column in (0, 1)])
    segments = list(_iterate_split_segments(predictor.model.ensemble, limits))
    _fill_regions(ax, predictor, limits, segments, palette)
    if thresholds and segments:
        alpha = float(np.clip(2.5 / np.sqrt(len(segments)), 0.15, 0.9))
        ax.add_collection(LineCollection(segments, colors=GRAY, linewidths=0.7, alpha=alpha))
    areas = (
        MIN_MARKER_AREA
        + max(TOTAL_MARKER_AREA / len(points), MIN_MEAN_MARKER_AREA) * weights / weights.mean()
    )
    order, face_colors = np.argsort(-areas), np.array([to_rgb(color) for color in palette])[labels]
    x_values, y_values = points[order].T
    ax.scatter(
        x_values, y_values, s=areas[order], c=face_colors[order], ec="white", lw=0.4, zorder=3
    )
    ax.set(xlim=limits[0], ylim=limits[1])
    n_used_rounds = predictor.model.n_rounds
    ax.set_title(f"After {n_used_rounds} round{'s' * (n_used_rounds != 1)}", size="medium")
    handles = [Line2D([], [], marker="o", linestyle="", color=color) for color in palette]
    add_legend(ax, handles, model.classes_, handletextpad=0.1, fontsize="small")
    return ax


def _check_model(model: Any) -> None:
    """Raise ValueError unless `model` is a classifier fitted on two numeric columns."""
    schema = model.model_.encoding.schema
    if not is_classifier(model):
        raise ValueError(
            f"decision_regions needs a classifier, but model is a {type(model).__name__}. "
            "Use regression_fit."
        )
    if schema.n_columns != 2 or schema.column_types:
        raise ValueError(
            "decision_regions needs a model of two numeric columns, but this one has "
            f"{schema.n_columns}, of which {len(schema.column_types)} are not numeric. "
            "Refit it on two."
        )


def _encode_labels(classes: Array, y: Array) -> Array:
    """Return the index in `classes` of each label in `y`."""
    class_indices = {label: index for index, label in enumerate(classes.tolist())}
    if unknown := [label for label in y.tolist() if label not in class_indices]:
        raise ValueError(f"y has the label {unknown[0]!r}, which is not among classes_.")
    return np.array([class_indices[label] for label in y.tolist()], np.int32)


def _compute_row_weights(
    predictor: Predictor, class_weight: Any, points: Array, labels: Array, initial_weights: Array
) -> Array:
    """Return `initial_weights` times AdaBoost's exp(-margin), up to a constant factor.

    For a model that does not vote for classes, the multiplier is 1 - P(true class).
    """
    rows = np.arange(len(labels))
    if not predictor.model.has_class_votes:
        true_class_probabilities = predictor.predict(outputs.compute_probabilities, points)[
            rows, labels
        ]
        return initial_weights * (1 - true_class_probabilities + np.finfo(float).tiny)
    scores = predictor.predict(outputs.compute_raw_scores, points)
    margins = scores * (labels - 0.5) if scores.ndim == 1 else scores[rows, labels]
    if class_weight is not None:
        dataset = Dataset(
            CpuBackend(),
            Communicator(),
            open_table(points),
            np.empty(0),
            labels[None],
            initial_weights,
        )
        initial_weights = (
            initial_weights
            * compute_class_weights(dataset, predictor.model.classes, class_weight)[labels]
        )
    return initial_weights * np.exp(margins.min() - margins)


def _compute_axis_limits(values: Array) -> tuple[float, float]:
    """Return the range of the finite `values`, with a margin at each end."""
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
    margin = 0.08 * (high - low) or 1.0
    return low - margin, high + margin


def _iterate_split_segments(forest: Any, limits: Array) -> Iterator[Array]:
    """Yield each split as a segment `[endpoint, column]` across its node's region in `limits`."""
    if not isinstance(forest, Forest):
        return
    roots = forest.roots[get_tree_indices(forest)]
    stack = [(root, limits) for root in forest.roots[:-1]]
    while stack:
        node, bounds = stack.pop()
        if forest.left[node]:
            column, left_child = forest.feature[node], roots[node] + forest.left[node]
            if column >= len(limits):  # a derived feature, whose split is not axis-aligned
                stack += [(left_child, bounds), (left_child + 1, bounds)]
                continue
            left_bounds, right_bounds = bounds.copy(), bounds.copy()
            threshold = np.clip(forest.threshold[node], *bounds[column])
            left_bounds[column, 1] = right_bounds[column, 0] = threshold
            stack += [(left_child, left_bounds), (left_child + 1, right_bounds)]
            if bounds[column, 0] < threshold < bounds[column, 1]:
                yield np.array([right_bounds[:, 0], left_bounds[:, 1]])


def _fill_regions(
    ax: Axes, predictor: Predictor, limits: Array, segments: list[Array], palette: list[Any]
) -> None:
    """Color a grid by predicted class. It includes the thresholds, so region borders are exact."""
    endpoints = np.reshape(segments, (-1, 2))
    grid_edges = []
    for column in (0, 1):
        thresholds = np.unique(endpoints[:, column])
        thresholds = thresholds[:: len(thresholds) // (2 * GRID_STEPS) + 1]
        grid_edges.append(
            np.union1d(np.linspace(limits[column, 0], limits[column, 1], GRID_STEPS), thresholds)
        )
    x_values, y_values = np.meshgrid(*((edges[1:] + edges[:-1]) / 2 for edges in grid_edges))
    centers = np.column_stack([x_values.ravel(), y_values.ravel()])
    predicted = to_host_array(predictor.predict(outputs.compute_labels, centers), "labels")
    colormap = ListedColormap(
        [1 - REGION_OPACITY * (1 - np.array(to_rgb(color))) for color in palette]
    )
    class_indices = _encode_labels(predictor.model.classes, predicted).reshape(x_values.shape)
    ax.pcolormesh(
        *grid_edges,
        class_indices,
        cmap=colormap,
        vmin=-0.5,
        vmax=len(palette) - 0.5,
        rasterized=True,
    )
