"""A table that is binned once, for many fits."""

from typing import Any, Self

import numpy as np
from array_api_compat import array_namespace

from .. import parameters as p
from ..backends.communicator import Communicator
from ..backends.cpu.backend import to_numpy
from ..backends.devices import open_backend
from ..data.dataset import Dataset
from ..data.tables.columns import Column, ColumnType, Factorization, factorize_numbers
from ..data.tables.inference import infer_schema
from ..data.tables.opening import as_array, drop_pandas_index, open_table
from ..data.tables.table import SparseTable, Table
from ..data.tables.time_zones import TimeZone
from ..features.encoding import Encoding
from ..kernels.layout import Array
from .binner import Binner
from .edges import choose_edges, join_edges


class BinnedTable(Table):
    """A table quantized to one byte per value, which `fit` and `predict` accept in place of X.

    It contains nothing derived from a target, so `table[rows]` splits it into folds without
    leakage. Its bins, not the estimator's `max_bins`, apply to its numeric columns. Dates are
    kept exact, for their calendar features.

    Parameters
    ----------
    X : dense array or frame of shape (n_rows, n_columns)
        The table. Its bins stay on its device.
    max_bins : int, default=255
        The maximum number of bins for a numeric column.
    categorical_features : "from_dtype", None or list, default="from_dtype"
        Which columns are categorical, as for the estimators.
    n_jobs : int, default=None
        The number of threads, as for the estimators.
    """

    __module__ = "accelboost"

    def __init__(
        self,
        X: Any,
        *,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
    ):
        self.max_bins = max_bins
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs
        rules = {"max_bins": p.BINS, "categorical_features": p.COLUMNS, "n_jobs": p.NONE | p.N_JOBS}
        p.check_parameters(self, rules)
        max_bins = int(max_bins)
        source = open_table(drop_pandas_index(X))
        if isinstance(source, SparseTable):
            raise TypeError(
                "X is sparse, and a BinnedTable is dense. Pass the matrix itself to fit."
            )
        super().__init__(source.n_rows, source.n_columns, source.names)
        self.gpu = source.gpu
        schema, _ = infer_schema(source, categorical_features, Communicator())
        self._kinds = schema.column_types
        self._factors = {index: source.get_column(index).factorize() for index in schema.categories}
        self._orders = {
            index: source.get_column(index).get_category_order() for index in schema.ordered
        }
        self._text_formats = schema.text_formats
        self._zones = {
            index: zone for index, zone in schema.zones.items() if isinstance(zone, TimeZone)
        }
        self._dates = {
            index: schema.read_numbers(source, None, index).copy() for index in schema.date_columns
        }

        numeric = np.setdiff1d(np.arange(self.n_columns), [*self._factors, *self._dates]).astype(
            np.int64
        )
        features = Encoding(schema).read(source)
        with open_backend(
            "cpu" if self.gpu is None else "cuda", n_jobs, source.n_elements, self.gpu
        ) as backend:
            rows = Dataset(backend, Communicator(), source, np.empty(0, np.uint32))
            edges = choose_edges(rows, features, numeric, max_bins)
            self._bins = (
                Binner(backend, numeric, join_edges(edges)).bin_features(backend, features).columns
            )
        self.edges = dict(zip(numeric.tolist(), edges, strict=True))
        self._bin_rows = {index: bin_row for bin_row, index in enumerate(self.edges)}

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return self.n_rows, self.n_columns

    def __len__(self) -> int:
        return self.n_rows

    def __repr__(self) -> str:
        return f"BinnedTable({self.n_rows:,} rows, {self.n_columns:,} columns)"

    def __getitem__(self, rows: Any) -> Self:
        """Return the rows selected by indices, a mask or a slice. The bins are not copied."""
        if isinstance(rows, tuple) and rows[1:] in ((...,), (slice(None),)):
            rows = rows[0]
        indices = None
        if not isinstance(rows, tuple):
            indices = np.arange(self.n_rows)[
                rows if isinstance(rows, slice) else to_numpy(as_array(rows, "rows"))
            ]
        if indices is None or indices.ndim != 1:
            raise IndexError(
                "A BinnedTable is indexed by rows only. Pass indices, a mask or a slice."
            )
        return self.take(indices)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_columns": {}, "_parsed": {}, "_bags": {}}

    def read_bins(self, index: int) -> Array:
        bins = self._bins[self._bin_rows[index]]
        return bins if self.selected is None else bins[self.selected]

    def _read_column(self, index: int) -> Column:
        if index in self._factors:
            factors: Factorization = self._factors[index]
            order = self._orders.get(index)
            return Column(
                ColumnType.CATEGORY,
                lambda: factors.codes,
                lambda: factors,
                get_category_order=lambda: order,
            )
        return Column(
            self._kinds.get(index, ColumnType.NUMBER),
            lambda: self._read_values(index),
            lambda: factorize_numbers(self._read_values(index)),
            text_format=self._text_formats.get(index),
            get_time_zone=lambda: self._zones.get(index),
        )

    def _read_values(self, index: int) -> Array:
        """Return a column as floats. A bin is represented by its upper edge.

        A split at any edge routes that value like the original one. Dates are exact.
        """
        if index in self._dates:
            return self._dates[index]
        bins, values = self._bins[self._bin_rows[index]], np.r_[np.nan, self.edges[index], np.inf]
        return array_namespace(bins).asarray(values)[bins]
