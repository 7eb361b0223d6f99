"""Lazy, block-wise prediction for Dask collections."""

from dataclasses import replace
from typing import Any

import dask
import dask.array
import numpy as np
from array_api_compat import is_cupy_array

from ..backends.cpu.backend import CpuBackend
from ..data.tables.opening import to_device
from ..kernels.layout import Array
from ..model.model import Model
from ..model.outputs import Output
from ..model.predictor import Predictor
from .partitions import Partitions, count_rows, get_row_blocks, submit_lazily
from .stacking import stack_arrays


def predict_lazily(predictor: Predictor, output: Output, X: Any, offset: Any) -> dask.array.Array:
    """Return `predictor.predict` as a Dask array with one block per row block of `X`."""
    empty_prediction = _make_empty_prediction(predictor.model, output, X)
    if offset is None:
        blocks = get_row_blocks(X, "X")
        lengths = X.chunks[0] if isinstance(X, dask.array.Array) else [np.nan] * len(blocks)
        offsets: list[Any] = [None] * len(blocks)
    else:
        table = Partitions.from_data(X, "X")
        offset_partitions = Partitions.from_data(offset, "offset")
        offset_partitions.check_length("offset", table.n_rows)
        blocks, lengths = list(table.blocks), list(map(len, table.row_ranges))
        offsets = [
            submit_lazily(stack_arrays, offset_partitions.select_rows(row_range), "offset")
            for row_range in table.row_ranges
        ]

    # Default to one thread per task, because Dask runs a task on each worker thread.
    delayed_predictor = dask.delayed(
        replace(predictor, n_jobs=predictor.n_jobs or 1), traverse=False
    )
    predictions = [
        dask.array.from_delayed(
            submit_lazily(
                _predict_block, delayed_predictor, output, block, block_offset, empty_prediction
            ),
            shape=(length, *empty_prediction.shape[1:]),
            dtype=empty_prediction.dtype,
            meta=empty_prediction,
        )
        for block, block_offset, length in zip(blocks, offsets, lengths, strict=True)
    ]
    return dask.array.concatenate(predictions)


def _make_empty_prediction(model: Model, output: Output, X: Any) -> Array:
    """Return a prediction with zero rows, which serves as Dask's `meta`."""
    with CpuBackend() as backend:
        result = output(model, backend, np.zeros((len(model.base), 0)), model.n_rounds)
    on_gpu = is_cupy_array(getattr(X, "_meta", None)) and result.dtype.kind in "biuf"
    return to_device(result, X._meta.device.id) if on_gpu else result


def _predict_block(
    predictor: Predictor, output: Output, block: Any, offset: Any, empty_prediction: Array
) -> Array:
    if count_rows(block) == 0:
        return empty_prediction
    return predictor.predict(output, block, offset)
