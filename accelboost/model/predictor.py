"""Applies a model to a table, on the device that suits the input."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..backends.base import Backend
from ..backends.communicator import Communicator
from ..backends.devices import open_backend
from ..backends.fallback import with_cpu_fallback
from ..data.dataset import Dataset
from ..data.fit_data import add_offset_column, check_offsets, read_offsets
from ..data.tables.opening import open_table, to_input_namespace
from ..data.tables.scans import open_scan
from ..features.encoding import Features
from ..kernels.layout import Array
from .model import Model
from .outputs import Output, compute_labels


@dataclass(frozen=True)
class Predictor:
    """A fitted model, with the estimator's device and thread settings."""

    model: Model
    device: str
    n_jobs: int | None
    estimator_name: str  # for error messages

    @classmethod
    def from_estimator(cls, estimator: Any) -> Self:
        """Return the predictor of a fitted estimator."""
        return cls(estimator.model_, estimator.device, estimator.n_jobs, type(estimator).__name__)

    def with_device(self, device: str) -> Self:
        return replace(self, device=device)

    def predict(self, output: Output, X: Any, offset: Any = None) -> Array:
        """Return `output` for each row of `X`. A lazy table with no `offset` is batched."""
        model = self.model
        if offset is None and (scan := open_scan(X, "X")) and scan.count_rows():
            batches = scan.read_batches(self._select_columns(scan.get_empty_frame().columns))
            return np.concatenate(
                [self.predict(output, batch.to_native()) for batch in batches if len(batch)]
            )

        def compute(backend: Backend, features: Features) -> Array:
            scores = model.compute_scores(
                backend, features, self.resolve_offsets(backend, features, offset)
            )
            return output(model, backend, scores, model.n_rounds)

        return self.run(compute, X, are_labels=output is compute_labels)

    def _select_columns(self, column_names: list[str]) -> list[str]:
        """Return the model's columns if `column_names` includes them, otherwise `column_names`."""
        model_columns = self.model.encoding.schema.names
        return (
            list(map(str, model_columns))
            if model_columns and set(model_columns) <= set(column_names)
            else column_names
        )

    @with_cpu_fallback
    def run(
        self,
        compute: Callable[[Backend, Features], Array],
        X: Any,
        cost: int = 1,
        are_labels: bool = False,
    ) -> Array:
        """Call `compute` on the features of `X`, and return its result in the array library of `X`.

        `cost` is the work per row relative to prediction, and affects the choice of device.
        """
        backend, features = self.open_input(X, cost)
        with backend:
            return to_input_namespace(compute(backend, features), X, features.table.gpu, are_labels)

    def iterate_stages(self, output: Output, X: Any, offset: Any = None) -> Iterator[Array]:
        """Yield the result of `predict` after each round.

        Each stage is copied back from the device, so a GPU does not speed up host data.
        """
        backend, features = self.open_input(X, prefer_host=True)
        with backend:
            stages = self.model.iterate_stages(
                backend, features, self.resolve_offsets(backend, features, offset)
            )
        for n_rounds in range(1, self.model.n_rounds + 1):
            with backend:  # exited before the yield returns control to the caller
                result = output(self.model, backend, next(stages) * 1.0, n_rounds)
                result = to_input_namespace(result, X, features.table.gpu, output is compute_labels)
            yield result

    def open_input(
        self, X: Any, cost: int = 1, prefer_host: bool = False
    ) -> tuple[Backend, Features]:
        """Return a backend for `X`, which the caller must enter, and the features of `X`.

        With `prefer_host`, `device="auto"` selects the CPU unless `X` is on a GPU.
        """
        model, table = self.model, open_table(X)
        features = model.encoding.read(table, "X", self.estimator_name)
        n_elements = cost * table.n_rows * model.n_rounds * len(model.base) // 16
        use_host = prefer_host and self.device == "auto" and table.gpu is None
        device = "cpu" if use_host else self.device
        return open_backend(device, self.n_jobs, n_elements, table.gpu), features

    def resolve_offsets(self, backend: Backend, features: Features, offset: Any) -> Array | None:
        """Return the sum of `offset` and the model's offset column, or None if both are absent."""
        schema = features.encoding.schema
        if offset is None and schema.offset_column is None:
            return None
        rows = Dataset(backend, Communicator(), features.table, np.empty(0))
        if offset is not None:
            rows = replace(rows, offsets=read_offsets(rows, offset))
            check_offsets(rows.offsets, len(self.model.base), "offset")
        return add_offset_column(rows, schema, features.reader.positions, "X").offsets
