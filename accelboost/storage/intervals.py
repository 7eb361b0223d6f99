"""Writes and reads the calibration of a regressor's prediction intervals."""

import math
from typing import Any

import numpy as np

from ..file_fields import get_array, get_field, require
from ..kernels.layout import Array
from ..model.intervals import CONSTANT_VARIANCE, Calibration, Variance
from ..model.links import Link
from ..model.model import Model
from .model import read_model, write_model

_ERROR_MODEL_PREFIX = "intervals.spread."  # prepended to the error model's array names


def write_calibration(calibration: Calibration, arrays: dict[str, Array]) -> dict[str, Any]:
    """Add the calibration's arrays to `arrays`, and return its header record."""
    model_arrays: dict[str, Array] = {}
    record = {
        "spread": write_model(calibration.error_model, model_arrays),
        "nonnegative": calibration.lower_bound == 0,
        "trial_error": calibration.trial_error,
    }
    arrays |= {_ERROR_MODEL_PREFIX + name: values for name, values in model_arrays.items()}
    arrays["intervals.features"] = np.asarray(calibration.features, "<i8")
    arrays["intervals.multipliers"] = np.asarray(calibration.multipliers, "<f8")
    return record | {"variance": list(map(float, calibration.variance))}


def read_calibration(record: Any, arrays: dict[str, Array], model: Model) -> Calibration:
    """Read a calibration, and validate it against `model`."""
    model_arrays = {
        name.removeprefix(_ERROR_MODEL_PREFIX): values
        for name, values in arrays.items()
        if name.startswith(_ERROR_MODEL_PREFIX)
    }
    error_model = read_model(get_field(record, "spread", dict), model_arrays)
    features = get_array(
        arrays, "intervals.features", "<i8", error_model.encoding.schema.n_columns - 1
    )
    require(
        len(error_model.base) == len(model.base) == 1 and error_model.link is Link.LOG,
        "its intervals require a single output and an error model with the 'log' link",
    )
    require(
        np.all((features >= 0) & (features < model.encoding.n_features)),
        "its intervals refer to a feature that does not exist",
    )
    lower_bound = 0.0 if get_field(record, "nonnegative", bool) else -math.inf
    variance = get_field({"variance": list(CONSTANT_VARIANCE)} | record, "variance", list)
    require(
        len(variance) == 3 and all(type(x) is float and 0 <= x < math.inf for x in variance),
        "the 'variance' of its intervals is not three non-negative numbers",
    )
    multipliers = _read_multipliers(arrays)
    trial_error = get_field(record, "trial_error", float, type(None))
    require(0 <= (trial_error or 0.0) < math.inf, "'trial_error' is negative or infinite")
    return Calibration(
        features, error_model, multipliers, lower_bound, Variance(*variance), trial_error
    )


def _read_multipliers(arrays: dict[str, Array]) -> Array:
    if "intervals.ratios" in arrays:  # up to format version 3, intervals were symmetric
        multipliers = get_array(arrays, "intervals.ratios", "<f8", None)[:, None] * [-1, 1]
    else:
        multipliers = get_array(arrays, "intervals.multipliers", "<f8", None, 2)
    is_nested = np.all(np.diff(multipliers * [-1, 1], axis=0, prepend=0) >= 0)
    require(is_nested, "the multipliers of its intervals have the wrong sign or are unsorted")
    return multipliers
