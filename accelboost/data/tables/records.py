"""A table given as one dict per row, as in a request to a web service."""

import datetime
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import chain
from types import NoneType
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse

from .columns import Column, ColumnType, factorize_numbers, factorize_objects, make_object_column
from .table import Table


def as_records(X: Any, name: str) -> Sequence[Mapping[Any, Any]] | None:
    """Return `X` as a sequence of records if it is one record or a list of them; else None."""
    if isinstance(X, Mapping) and not issparse(X):  # SciPy's `dok_array` is a dict
        if X and all(
            isinstance(value, list | tuple) or getattr(value, "ndim", 0) for value in X.values()
        ):
            raise ValueError(
                f"{name} must be a 2D table, but is a dict of columns. Convert it to a data "
                "frame, or pass one dict per row."
            )
        return [X]
    if not (isinstance(X, list | tuple) and X and isinstance(X[0], Mapping)):
        return None
    if other_types := [cls for cls in set(map(type, X)) if not issubclass(cls, Mapping)]:
        raise TypeError(f"{name} is a list of dicts, but also holds a {other_types[0].__name__}.")
    return X


def series_as_records(X: Any, name: str) -> list[dict[Any, Any]] | None:
    """Return a pandas row such as `frame.iloc[i]`, or a list of them, as records; else None.

    A Series with the default index has no column names. A single Series whose index is not text is
    more likely a column than a row.
    """
    is_series = nw.dependencies.is_pandas_series
    if is_series(X):
        rows = [X] if X.index.inferred_type == "string" else []
    else:
        rows = list(X) if isinstance(X, list | tuple) and all(map(is_series, X)) else []
    if all(row.index.tolist() == list(range(len(row))) for row in rows):
        return None
    if not all(row.index.is_unique for row in rows):
        raise ValueError(f"{name} is a row with more than one column of the same name.")
    return [row.to_dict() for row in rows]


class RecordTable(Table):
    """A table that reads like a data frame of the records, but raises if a key is absent."""

    def __init__(
        self, records: Sequence[Mapping[Any, Any]], name: str, has_column_order: bool = False
    ):
        names = list(dict.fromkeys(chain.from_iterable(records)))
        super().__init__(len(records), len(names), names)
        self.has_column_order = has_column_order
        self._records, self._name = records, name

    def _read_column(self, index: int) -> Column:
        values, name = self._get_values(index), self.describe_column(index)
        types = set(map(type, values))
        read_objects = cache(lambda: make_object_column(factorize_objects(values, name), name))
        if types <= {float, int, bool, NoneType}:
            with suppress(OverflowError):  # `read_objects` reports the oversized integer
                numbers = np.array(values, float)
                return Column(
                    ColumnType.NUMBER, lambda: numbers, lambda: read_objects().factorize()
                )
        column = read_objects()
        # A pandas frame would store these types as objects, not in a datetime dtype.
        object_types = types & {str, datetime.date, datetime.time}
        if column.column_type in (ColumnType.DATE, ColumnType.DURATION) and not object_types:
            return replace(column, factorize=lambda: factorize_numbers(column.read_numbers()))
        return column

    def _get_values(self, index: int) -> list[Any]:
        """Return the values of column `index`. Raise `ValueError` if a record lacks its key."""
        assert self.names is not None
        key = self.names[index]
        values = [record[key] for record in self._records if key in record]
        if len(values) < len(self._records):
            record_index = [key in record for record in self._records].index(False)
            raise ValueError(
                f"{self._name} lacks columns in record {record_index}: {[key]}. Pass None for a "
                "missing value."
            )
        return values
