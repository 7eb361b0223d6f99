"""Low-latency prediction: scores a few rows on the CPU with one kernel call."""

from functools import cached_property
from operator import call
from typing import Any

import numpy as np

from ..backends.cpu.backend import CpuBackend
from ..data.tables.small_batches import MAX_SMALL_BATCH_ROWS, extract_small_batch
from ..data.tables.value_readers import FallbackRequiredError, ValueReader, make_value_readers
from ..features.encoding import Encoding
from ..features.linear.terms import LinearModel
from ..features.operations import UnsupportedOperationError
from ..features.row_encoder import RowEncoder, compile_row_encoder
from ..kernels.cpu.jit.direct import compile_direct_call, make_matrix_type
from ..kernels.cpu.single_rows import RowModel, score_rows
from ..kernels.jit.compiler import Function
from ..kernels.layout import HostArray
from ..limits import MAX_MAGNITUDE
from .forest import Forest

HOST_BACKEND = CpuBackend()  # has no thread pool, so it needs no `with` block
_FLOAT_DTYPES = (np.dtype(np.float32), np.dtype(np.float64))


class RowScorer:
    """Scores a sum of trees or, if `n_averaged` is nonzero, their mean over that many rounds.

    It is thread-safe: a call mutates nothing that another thread could be using.
    """

    def __init__(
        self,
        encoding: Encoding,
        forest: Forest,
        base: HostArray,
        linear: LinearModel | None,
        n_averaged: int,
    ):
        compiled = forest.get_compiled(HOST_BACKEND)
        assert compiled.layouts is not None
        self._encoding, self._base = encoding, np.array(base[:, None], np.float64)
        self._model = RowModel(
            compiled.features, *compiled.edges, compiled.trees, compiled.layouts.compact_trees
        )
        self._linear, self._n_averaged = linear, n_averaged
        self._bins_shape = (len(compiled.features), 1)
        # The shapes of the input arrays that can be scored without encoding.
        is_identity = encoding.is_identity and linear is None
        row_counts = range(1, MAX_SMALL_BATCH_ROWS + 1) if is_identity else ()
        self._shapes = {(n_rows, encoding.schema.n_columns) for n_rows in row_counts}
        self._kernels: dict[np.dtype[Any], Function] = {}

    def compute_scores(self, X: Any) -> HostArray | None:
        """Return the scores `[output, row]` of `X`.

        Return None if `X` is too large, unsupported or invalid. The caller then falls back to a
        `Predictor`.
        """
        if type(X) is np.ndarray and X.shape in self._shapes and X.dtype.kind in "biuf":
            return self._add_trees(self._model, X, self._base.repeat(len(X), 1))
        rows = extract_small_batch(X, self._encoding.schema)
        if rows is None or (encode := self._encoder) is None:
            return None
        try:
            rows = [list(map(call, self._readers, row)) for row in rows]
        except FallbackRequiredError:
            return None
        scores = self._base.repeat(len(rows), 1)
        if (column := self._encoding.schema.offset_column) is not None:
            offsets = [row[column] for row in rows]
            if not all(abs(offset) <= MAX_MAGNITUDE for offset in offsets):
                return None
            scores += offsets
        values = np.array([encode(*row) for row in rows], np.float64)
        if self._linear is not None:
            scores += values[:, -len(scores) :].T
        return self._add_trees(self._encoded_model, values, scores)

    @cached_property
    def _readers(self) -> list[ValueReader]:
        return make_value_readers(self._encoding.schema)

    @cached_property
    def _encoder(self) -> RowEncoder | None:
        """The compiled row encoder, or None if some feature can be computed only from a table."""
        try:
            return compile_row_encoder(self._encoding, self._model.sources.tolist(), self._linear)
        except UnsupportedOperationError:
            return None

    @cached_property
    def _encoded_model(self) -> RowModel:
        """The model for the encoder's output, whose columns are the features in use, in order."""
        return self._model._replace(sources=np.arange(len(self._model.sources)))

    def _add_trees(self, model: RowModel, values: HostArray, scores: HostArray) -> HostArray:
        """Return `scores` plus the predictions for `values[row, column]`. May modify `scores`."""
        bins = np.empty(self._bins_shape, np.uint32)
        if (kernel := self._kernels.get(values.dtype)) is None:
            if values.dtype not in _FLOAT_DTYPES:
                return self._add_trees(model, values.astype(np.float64), scores)
            kernel = compile_direct_call(
                score_rows, model, make_matrix_type(values.dtype), bins, scores
            )
            self._kernels[values.dtype] = kernel
        if self._n_averaged:
            kernel(model, values, bins, totals := np.zeros(scores.shape))
            return scores + totals / self._n_averaged
        kernel(model, values, bins, scores)
        return scores
