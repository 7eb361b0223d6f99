"""Split conditions in terms of the input: feature names, dates and categories."""

import datetime
from typing import Any, NamedTuple

import numpy as np

from ..data.tables.columns import ColumnType
from ..data.tables.schema import MISSING_CATEGORY
from ..features.encoding import Encoding
from ..kernels.layout import Array
from ..kernels.ops.routing import values_go_right
from ..model.forest import Forest

_TIME_DTYPES = {ColumnType.DATE: "M8[us]", ColumnType.DURATION: "m8[us]"}
_MAX_MICROSECONDS = 2.0**62
_MAX_DISPLAYED_CATEGORIES = 4


class Condition(NamedTuple):
    """The test that routes a row left: its value is at most `threshold`, or is in `categories`."""

    feature: str
    threshold: Any
    categories: tuple[Any, ...] | None
    missing_right: bool

    def __str__(self) -> str:
        if self.categories is not None:
            labels = [str(category) for category in self.categories[:_MAX_DISPLAYED_CATEGORIES]]
            if len(self.categories) > _MAX_DISPLAYED_CATEGORIES:
                labels.append(f"and {len(self.categories) - _MAX_DISPLAYED_CATEGORIES} more")
            return f"{self.feature} in {{{', '.join(labels)}}}"
        if self.threshold == np.inf:
            return f"{self.feature} is not missing"
        if isinstance(self.threshold, datetime.date | datetime.timedelta):
            return f"{self.feature} <= {self.threshold}"
        # Large values are often IDs or timestamps, whose last digits are significant.
        return f"{self.feature} <= {self.threshold:.{6 if abs(self.threshold) < 1e5 else 15}g}"


def make_condition(encoding: Encoding, forest: Forest, node: int) -> Condition:
    """Return the split condition of the internal node at index `node`."""
    feature = int(forest.feature[node])
    name, tabulation = encoding.get_name(feature), encoding.tabulate(feature)
    if tabulation is None:
        column_type = encoding.schema.column_types.get(feature, ColumnType.NUMBER)
        threshold = forest.threshold[node]
        typed_threshold = (
            cast_to_column_type(threshold, column_type) if np.isfinite(threshold) else threshold
        )
        return Condition(name, typed_threshold.item(), None, bool(forest.missing_right[node]))
    if tabulation.is_statistic:
        missing_right = goes_right(forest, node, tabulation.values[MISSING_CATEGORY])
        return Condition(name, float(forest.threshold[node]), None, bool(missing_right))
    missing_right, *is_right_by_category = goes_right(forest, node, tabulation.values).tolist()
    categories = zip(tabulation.list_categories(encoding.schema), is_right_by_category, strict=True)
    left_categories = tuple(category for category, is_right in categories if not is_right)
    return Condition(name, None, left_categories, missing_right)


def goes_right(forest: Forest, node: int, values: Array) -> Array:
    """Return a mask of the feature `values` that the split at `node` routes to the right."""
    bitset = forest.category_bitset[node] if forest.categorical[node] else None
    split = forest.threshold[node], forest.missing_right[node], bitset
    return values_go_right(np.asarray(values, np.float64), *split)


def cast_to_column_type(values: Array, column_type: ColumnType) -> Array:
    """Convert microseconds to the dtype of a date or duration column. Leave other types as is."""
    if column_type not in _TIME_DTYPES:
        return values
    microseconds = np.floor(np.clip(values, -_MAX_MICROSECONDS, _MAX_MICROSECONDS)).astype(np.int64)
    return microseconds.astype(_TIME_DTYPES[column_type])
