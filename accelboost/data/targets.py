"""Reads `y`. Each public `read_` function is a `TargetReader`, directly or through `partial`."""

from dataclasses import replace
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from ..kernels.layout import Array
from ..limits import MAX_CLASSES, MAX_MAGNITUDE, check_limit
from .dataset import Dataset
from .fit_data import factorize_labels, multiply_weights, ravel_column, read_numbers
from .tables.columns import ColumnType, make_array_column
from .tables.time_units import DAY


def read_targets(rows: Dataset, y: Array, name: str) -> Dataset:
    """Read numeric targets, with one output for each column of `y`."""
    return replace(rows, targets=read_numbers(rows, y, name))


def read_single_target(rows: Dataset, y: Array, name: str) -> Dataset:
    """Read a single numeric target."""
    return read_targets(rows, ravel_column(y, name), name)


def read_relevance(rows: Dataset, y: Array, name: str) -> Dataset:
    """Read the relevance grades of a ranking task, whose rows must have groups."""
    if rows.groups is None:
        raise ValueError(
            f"Ranking needs groups{name[1:]}, with a query id for each row. A search or a "
            "cross-validation passes them on only with metadata routing: call "
            "sklearn.set_config(enable_metadata_routing=True) first."
        )
    return read_single_target(rows, y, name)


def read_survival(rows: Dataset, y: Array, name: str) -> Dataset:
    """Read survival targets from two fields or columns of `y`: the event indicator and the time."""
    columns = [y[field] for field in y.dtype.names] if y.dtype.names else y.T
    if len(columns) != 2 or columns[0].ndim != 1:
        raise ValueError(
            f"{name} must have two columns, the event and then the time, but has shape {y.shape}."
        )
    events = read_numbers(rows, columns[0], f"The event column of {name}")[0, ...]
    days = convert_to_days(columns[1], f"The time column of {name}")
    times = read_numbers(rows, columns[1] if days is None else days, f"The time column of {name}")
    if (max_invalid := _find_max_non_binary(rows, events)) != 0:
        raise ValueError(
            f"The first column of {name} must be 1 or True for an event and 0 or False for a "
            f"censored row, but holds a value of size {max_invalid:g}. The time comes second."
        )
    if (min_time := rows.min(times[0, ...])) < 0:
        raise ValueError(f"{name} has a negative time, {min_time:g}.")
    if rows.max(events) == 0:
        raise ValueError(f"{name} has no events: every row is censored.")
    are_durations = any(rows.communicator.allgather(days is not None))
    return replace(rows, targets=times, events=events, has_durations=are_durations)


def convert_to_days(times: Array, name: str) -> Array | None:
    """Return a 1-D array of durations as days, or None if it holds something else."""
    if (
        times.dtype.kind not in "mO"
        or (column := make_array_column(times, name)).column_type != ColumnType.DURATION
    ):
        return None
    return column.read_numbers() / DAY


def read_classes(
    rows: Dataset, y: Array, name: str, class_weight: Any, allows_single_class: bool = False
) -> Dataset:
    """Read class labels, and multiply the row weights by the class weights.

    Validation rows already have the classes and the class weights of the training rows.
    """
    rows = _read_labels(rows, y, name)
    assert rows.classes is not None
    if rows.n_classes == 1 and not allows_single_class:
        raise ValueError(
            f"{name} has only one class, {rows.classes.tolist()[0]!r}; gradient boosting needs two."
        )
    if class_weight is None:
        return rows
    if rows.class_weights is None:
        rows = replace(rows, class_weights=compute_class_weights(rows, rows.classes, class_weight))
    weights = rows.backend.xp.take(rows.backend.asarray(rows.class_weights), rows.targets[0, ...])
    return multiply_weights(rows, weights, "class_weight")


def read_classes_or_multilabel(
    rows: Dataset, y: Array, name: str, class_weight: Any, allows_single_class: bool = False
) -> Dataset:
    """Read class labels or, from several columns, multilabel indicators as numeric targets."""
    if y.ndim == 1 or y.shape[1] == 1:
        return read_classes(rows, y, name, class_weight, allows_single_class)
    if class_weight is not None:
        raise ValueError("class_weight does not apply to a multilabel y. Use sample_weight.")
    rows = read_targets(replace(rows, classes=None), y, f"{name}, a matrix of labels,")
    if (max_invalid := _find_max_non_binary(rows, rows.targets)) != 0:
        raise ValueError(
            f"{name} has several columns, so each must be a label of 0 or 1, but it holds a value "
            f"of size {max_invalid:g}. For several targets of many classes, fit a model to each."
        )
    return rows


def _find_max_non_binary(rows: Dataset, values: Array) -> float:
    """Return the largest absolute value among those that are neither 0 nor 1, or 0 if none is."""
    return rows.max_abs(rows.backend.xp.where(values == 1, 0.0, values))


def _read_labels(rows: Dataset, y: Array, name: str) -> Dataset:
    """Encode the labels as indices into `rows.classes`, which are inferred if they are None."""
    local_classes, codes = factorize_labels(ravel_column(y, name), name)
    if local_classes.dtype.kind == "f" and np.any(local_classes != np.floor(local_classes)):
        raise ValueError(
            f"Unknown label type: {name} is continuous, with values such as "
            f"{local_classes[local_classes != np.floor(local_classes)][0]}. "
            "Use a regressor, or give the classes names."
        )
    limit_description = f"Classes in {name} (for a continuous target, use a regressor)"
    check_limit(len(local_classes), MAX_CLASSES, limit_description)
    if (classes := rows.classes) is None:
        classes = np.unique(
            np.concatenate(
                [labels for labels in rows.communicator.allgather(local_classes) if len(labels)]
            )
        )
        check_limit(len(classes), MAX_CLASSES, limit_description)
    class_indices = {label: index for index, label in enumerate(classes.tolist())}
    if unseen := [label for label in local_classes.tolist() if label not in class_indices]:
        raise ValueError(f"{name} has the label {unseen[0]!r}, which training has not seen.")
    if len(local_classes) < len(classes):
        global_codes = np.array(
            [class_indices[label] for label in local_classes.tolist()], np.int32
        )
        codes = array_namespace(codes).asarray(global_codes)[codes]
    return replace(rows, targets=rows.backend.asarray(codes[None, :]), classes=classes)


def compute_class_weights(rows: Dataset, classes: Array, class_weight: Any) -> Array:
    """Return the weight of each class. A string `class_weight` means "balanced"."""
    if isinstance(class_weight, str):
        totals = rows.sum_weights_by_group(rows.targets[0, ...], len(classes))
        return totals.mean() / np.where(totals > 0, totals, np.inf)
    labels = classes.tolist()
    unknown = [label for label in class_weight if label not in labels]
    if unknown and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight has the label {unknown[0]!r}, which is not in y.")
    weights = np.array([class_weight.get(label, 1.0) for label in labels], np.float64)
    if not np.all((weights >= 0) & (weights <= MAX_MAGNITUDE)):
        raise ValueError(f"class_weight must be finite and not negative, but is {class_weight}.")
    return weights
