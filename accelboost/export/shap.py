"""Exports SHAP values and the explained rows in the format of the shap package's plots."""

from typing import Any

import numpy as np

from ..backends.cpu.backend import to_numpy
from ..data.tables.columns import ColumnType
from ..data.tables.opening import as_array, open_table
from ..data.tables.time_units import DAYS_PER_YEAR
from ..explain.conditions import cast_to_column_type
from ..explain.contributions import predict_contributions
from ..features.calendar.components import DAY
from ..features.encoding import Features
from ..kernels.layout import HostArray
from ..model.predictor import Predictor
from .description import TimeLabel, import_extra


def to_explanation(predictor: Predictor, X: Any, offset: Any) -> Any:
    """Return the SHAP values of `X` as a `shap.Explanation`."""
    import_extra("shap")
    from .shap_explanation import Explanation

    model, table = predictor.model, open_table(X)
    values = to_numpy(as_array(predict_contributions(predictor, table, offset), "values"))
    features, schema = model.encoding.read(table), model.encoding.schema
    data, display_data = zip(
        *(_read_column(features, column) for column in range(schema.n_columns)), strict=True
    )
    output_names = None
    if values.ndim == 3:
        values = values.transpose(0, 2, 1)
        output_names = list(
            map(str, range(values.shape[2]) if model.classes is None else model.classes)
        )
    return Explanation(
        values[:, :-1],
        base_values=values[:, -1],
        data=np.column_stack(data),
        display_data=np.column_stack(display_data) if schema.column_types else None,
        feature_names=[schema.get_column_name(column) for column in range(schema.n_columns)],
        output_names=output_names,
    )


def _read_column(features: Features, column: int) -> tuple[HostArray, HostArray]:
    """Return a column's numeric values, for positions and colors in plots, and display labels."""
    schema = features.encoding.schema
    if column in schema.categories:
        codes = to_numpy(features.reader.read_codes(column))
        category_labels = ["missing or unseen", *map(str, schema.categories[column])]
        labels = np.array(category_labels, object)[codes]
        if column in schema.vocabularies:
            factors = features.table.get_column(features.reader.get_position(column)).factorize()
            texts = [*map(str, factors.categories), "missing"]
            labels = np.array(texts, object)[to_numpy(factors.codes)]
        return np.where(codes, codes - 1.0, np.nan), labels
    values = to_numpy(features.reader.read_numbers(column))
    if (column_type := schema.column_types.get(column, ColumnType.NUMBER)) is ColumnType.NUMBER:
        return values, values
    return _convert_times(schema.localize(column, values), column_type)


def _convert_times(microseconds: HostArray, column_type: ColumnType) -> tuple[HostArray, HostArray]:
    """Return dates as fractional years or durations as seconds, and a label for each."""
    times = cast_to_column_type(np.nan_to_num(microseconds), column_type).tolist()
    pairs = zip(times, np.isnan(microseconds), strict=True)
    labels = [TimeLabel("missing" if is_missing else time) for time, is_missing in pairs]
    values = (
        1970 + microseconds / (DAYS_PER_YEAR * DAY)
        if column_type is ColumnType.DATE
        else microseconds / 1e6
    )
    return values, np.fromiter(labels, object, len(labels))
