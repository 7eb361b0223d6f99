"""Validation rows, with models that were not trained on them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..data.dataset import Dataset
from ..kernels.layout import Array
from ..model.model import Model


class FoldModel(NamedTuple):
    """A model, and rows that were excluded from its training."""

    rows: Dataset
    model: Model

    def compute_scores(self) -> Array:
        """Return the model's scores of the rows, as `[output, row]`."""
        rows, model = self
        return model.compute_scores(rows.backend, model.encoding.read(rows.table), rows.offsets)


def collect_scores(rows: Dataset, folds: Sequence[FoldModel]) -> tuple[Dataset, Array]:
    """Return those of `rows` that the disjoint `folds` hold, and their scores `[output, row]`."""
    backend = rows.backend
    indices = np.concatenate([rows.locate_subset(fold.rows) for fold in folds])
    fold_scores = [fold.compute_scores() for fold in folds]
    order, xp = np.argsort(indices), backend.xp
    scores = xp.take(xp.concat(fold_scores, axis=1), backend.asarray(order), axis=1)
    return rows.take(indices[order]), scores
