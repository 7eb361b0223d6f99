"""Writes and reads the optional parts of a `FitResult`, each of which has a header record."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..file_fields import get_array, get_field, get_integer, require
from ..kernels.layout import Array
from ..model.model import Model
from ..model.result import FitResult, RowSummary
from ..model.survival import BaselineHazard
from .container import Contents
from .intervals import read_calibration, write_calibration

_NONE_TYPE = type(None)


class Extra(NamedTuple):
    """The storage of one field of `FitResult` that may be None."""

    field_name: str
    header_key: str
    write: Callable[[Any, dict[str, Array]], dict[str, Any]]  # adds arrays, and returns the record
    read: Callable[[dict[str, Any], dict[str, Array], Model], Any]


def write_extras(result: FitResult, arrays: dict[str, Array]) -> dict[str, Any]:
    """Add the arrays of the extras that `result` has, and return their header records."""
    return {
        extra.header_key: extra.write(value, arrays)
        for extra in EXTRAS
        if (value := getattr(result, extra.field_name)) is not None
    }


def read_extras(contents: Contents, model: Model) -> dict[str, Any]:
    """Return the extras in `contents`, by field of `FitResult`."""
    return {
        extra.field_name: extra.read(record, contents.arrays, model)
        for extra in EXTRAS
        if (record := get_field(contents.header, extra.header_key, dict, _NONE_TYPE)) is not None
    }


def _write_baseline(baseline: BaselineHazard, arrays: dict[str, Array]) -> dict[str, Any]:
    arrays["baseline.times"] = np.asarray(baseline.times, "<f8")
    arrays["baseline.log_hazards"] = np.asarray(baseline.log_hazards, "<f8")
    return {"accelerates": baseline.is_accelerated, "days": baseline.is_in_days}


def _read_baseline(record: Any, arrays: dict[str, Array], model: Model) -> BaselineHazard:
    times = get_array(arrays, "baseline.times", "<f8", None)
    log_hazards = get_array(arrays, "baseline.log_hazards", "<f8", len(times))
    require(
        all(np.array_equal(values, np.sort(values)) for values in (times, log_hazards)),
        "its baseline times or cumulative hazards are not in ascending order",
    )
    is_in_days = bool(get_field(record, "days", bool, _NONE_TYPE))
    return BaselineHazard(times, log_hazards, get_field(record, "accelerates", bool), is_in_days)


def _write_row_summary(summary: RowSummary, arrays: dict[str, Array]) -> dict[str, Any]:
    return summary._asdict()


def _read_row_summary(record: Any, arrays: dict[str, Array], model: Model) -> RowSummary:
    last_time = get_field(record, "last_time", float, _NONE_TYPE)
    require(math.isfinite(last_time or 0.0), "'last_time' is not finite")
    return RowSummary(get_integer(record, "checksum", 0, 2**32 - 1), last_time)


EXTRAS = (
    Extra("baseline", "baseline", _write_baseline, _read_baseline),
    Extra("calibration", "intervals", write_calibration, read_calibration),
    Extra("row_summary", "rows", _write_row_summary, _read_row_summary),
)
