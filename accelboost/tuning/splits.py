"""Splits the training rows of a fit into training and validation rows."""

import itertools
from dataclasses import replace
from typing import Any

from ..data.dataset import Dataset
from ..data.holdout import generate_time_splits, is_usable, split_holdout
from ..training.seeds import make_split_seed
from ..training.trainer import Trainer

INTERLEAVED_FRACTION = 0.06
MAX_WINDOWS = 5  # of the latest times, that are examined for usable splits


def list_time_splits(
    trainer: Trainer[Any, Any], rows: Dataset, max_count: int
) -> list[tuple[Dataset, Dataset]]:
    """Return the usable splits on the latest times. There are none without a time column."""
    splits = generate_time_splits(rows, trainer.parameters.validation_fraction)
    usable = (split for split in itertools.islice(splits, MAX_WINDOWS) if is_usable(*split))
    return list(itertools.islice(usable, max_count))


def split_interleaved_rows(
    trainer: Trainer[Any, Any], rows: Dataset, index: int
) -> tuple[Dataset, Dataset]:
    """Split off random rows of all times and series."""
    rows, seed = replace(rows, entities=None), make_split_seed(trainer.seed, index)
    return split_holdout(rows, INTERLEAVED_FRACTION, rows.n_classes, seed)


def split_rows(
    trainer: Trainer[Any, Any], rows: Dataset, index: int, is_trial: bool
) -> tuple[Dataset, Dataset]:
    """Return the split with this index. That of a trial has at least one validation row."""
    fraction = trainer.parameters.validation_fraction
    if is_trial:
        fraction = max(fraction, min(1.01 / rows.n_total, 0.5))
    return split_holdout(
        rows, fraction, rows.n_classes, make_split_seed(trainer.seed, index), index
    )
