"""Compatibility checks and JSON metadata shared by the exporters."""

import importlib
import math
from typing import Any

import numpy as np

from ..data.tables.columns import ColumnType
from ..data.tables.schema import Schema
from ..data.tables.time_zones import TimeZone
from ..features.transform import Consumer
from ..kernels.layout import Array
from ..model.links import Link
from ..model.model import Model
from ..release import VERSION
from ..storage.text_formats import write_text_format

_UNITS = {ColumnType.DATE: "microseconds since 1970 UTC", ColumnType.DURATION: "microseconds"}


class TimeLabel(str):
    """The display text of a date or a duration, distinguished by its type from a category."""


def import_extra(name: str, module: str | None = None) -> Any:
    """Import the optional dependency `name`, or another `module` that the extra `name` installs."""
    try:
        return importlib.import_module(module or name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error.name} is required: pip install 'accelboost[{name}]'.", name=error.name
        ) from None


def check_additive_trees(model: Model, library: str) -> None:
    """Raise ValueError unless `model` is a sum of trees on input columns, as `library` requires."""
    model.get_forest(f"{library} export")
    model.encoding.check_support(Consumer.COLUMN_TREES, f"{library} export")
    if not model.is_additive:
        unsupported = f"the {model.aggregation} of trees"
    elif model.link is Link.SORTED and len(model.base) > 1:
        unsupported = "the sorting that prevents several quantiles from crossing"
    elif model.encoding.schema.offset_column is not None:
        unsupported = "an offset_column"
    else:
        model.check_support(Consumer.COLUMN_TREES, library)
        return
    raise ValueError(f"{library} cannot express {unsupported}. Use to_onnx instead.")


def make_metadata(schema: Schema, labels: Array | None) -> dict[str, Any]:
    """Return the version, columns and class `labels` as JSON-serializable export metadata."""
    metadata: dict[str, Any] = {"accelboost_version": VERSION}
    if schema.names is not None or schema.column_types or schema.text_formats:
        metadata["columns"] = [_describe_column(schema, index) for index in range(schema.n_columns)]
    if labels is not None:
        metadata["classes"] = to_json_labels(labels)
    return metadata


def to_json_labels(labels: Array) -> list[Any]:
    return [_to_json_value(label) for label in labels]


def _describe_column(schema: Schema, index: int) -> dict[str, Any]:
    metadata: dict[str, Any] = {"name": schema.get_column_name(index)}
    if index in schema.categories:
        metadata["levels"] = [_to_json_value(category) for category in schema.categories[index]]
    elif index in schema.column_types:
        metadata["unit"] = _UNITS[schema.column_types[index]]
    if isinstance(zone := schema.zones.get(index), TimeZone):
        metadata["time_zone"] = zone.name
    elif zone is not None:
        metadata["unit"] = "microseconds since 1970 in local time"
    if index in schema.text_formats:
        metadata["spelling"] = write_text_format(schema.text_formats[index])
    return metadata


def _to_json_value(value: Any) -> Any:
    """Return a finite number or a boolean as a Python scalar, and any other value as a string."""
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        value = value.item()
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
