"""Attributes a linear base model to the input columns.

A term's deviation from its mean is divided equally among its columns. For one column, or a product
of two centered factors, that is its exact SHAP value with independent columns.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from ..backends.base import Backend
from ..features.encoding import Features
from ..features.linear.terms import LinearModel
from ..features.operations import TableOperations
from ..kernels.layout import Array, HostArray
from ..model.model import Model


def add_linear_values(
    backend: Backend, linear: LinearModel, features: Features, values: Array
) -> None:
    """Add to SHAP values `[row, output, column]`, or to interaction values with one more axis."""
    for columns, output, mean, deviations in _iterate_deviations(backend, linear, features):
        if values.ndim == 3:
            indices: list[tuple[int, ...]] = [(column,) for column in columns]
        else:
            indices = list(itertools.permutations(columns, 2)) or [(columns[0], columns[0])]
        for index in indices:
            values[(slice(None), output, *index)] += deviations / len(indices)
        values[(slice(None), output, *[-1] * (values.ndim - 2))] += mean


def _iterate_deviations(
    backend: Backend, linear: LinearModel, features: Features
) -> Iterator[tuple[list[int], int, float, Array]]:
    operations = TableOperations(features.reader)
    for term in linear.terms:
        for output, values in enumerate(term.evaluate(operations)):
            mean = float(term.means[output])
            yield term.columns, output, mean, backend.asarray(values - mean)


def compute_linear_gains(model: Model) -> HostArray:
    """Return the gain by column that trees would have accumulated in place of the linear model."""
    gains = np.zeros(model.encoding.schema.n_columns)
    if model.linear is not None:
        # A round realizes this fraction of its splits' gain.
        rate = min(float(model.votes[0]), 1.0) if model.n_rounds else 1.0
        for term in model.linear.terms:
            gains[term.columns] += term.gain / len(term.columns) / (rate * (2 - rate))
    return gains
