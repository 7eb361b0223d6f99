"""Plots of a fitted model. Each function draws on `ax`, or a new figure, and returns the axes."""

from importlib.util import find_spec

if find_spec("matplotlib") is None:
    raise ModuleNotFoundError(
        "accelboost.plot requires matplotlib. Install accelboost[plot].", name="matplotlib"
    )

from .regions import decision_regions
from .regression import regression_fit, residuals
from .shapes import shape_function
from .summaries import importances, learning_curves
from .trees import tree

__all__ = [
    "decision_regions",
    "importances",
    "learning_curves",
    "regression_fit",
    "residuals",
    "shape_function",
    "tree",
]
