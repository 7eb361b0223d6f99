"""Training or validation rows on a device, and exact sums over them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..backends.base import Backend, Namespace
from ..backends.communicator import Communicator
from ..kernels.layout import Array, HostArray
from ..kernels.ops import quantiles
from ..kernels.ops.hashing import HASH_RANGE, hash_rows
from ..kernels.ops.routing import add_leaf_values
from ..kernels.tree.quantize import sum_groups
from .tables.table import Table

LIMB_BITS = 31


def multiply_elements(xp: Namespace, a: Array, b: Array) -> Array:
    return a * b


@dataclass(frozen=True)
class Dataset:
    """The rows of one worker. Every sum, extreme and quantile is over the rows of all workers."""

    backend: Backend
    communicator: Communicator
    table: Table
    ids: HostArray  # each row's index among the rows of all workers; empty for a single worker
    targets: Array = None  # float64[output, row], or int32[1, row] of class indices
    weights: Array | None = None
    offsets: Array | None = None  # [output, row]
    events: Array | None = None  # for survival targets: 1 for an event, 0 for a censored row
    has_durations: bool = False  # the survival times were durations, and are now in days
    groups: Array | None = None  # each row's group id; no holdout or fold divides a group
    entities: Array | None = None  # each row's entity id, which replaces `groups` in holdouts only
    has_entity_feature: bool = False  # a feature distinguishes known entities from unseen ones
    is_ordered: bool = False  # adjacent rows are dependent, as in a time series
    times: Array | None = None  # float32, normalized; holdouts are the rows with the latest
    source_indices: HostArray | None = None  # in the input table; None if no row was dropped
    classes: HostArray | None = None  # the labels, if `targets` has class indices
    class_weights: HostArray | None = None  # [class], already included in `weights`

    def __len__(self) -> int:
        return self.table.n_rows

    @property
    def n_classes(self) -> int:
        """The number of classes; 0 for a numeric target."""
        return 0 if self.classes is None else len(self.classes)

    @cached_property
    def n_total(self) -> int:
        """The number of rows on all workers."""
        return sum(self.communicator.allgather(len(self)))

    @cached_property
    def device_ids(self) -> Array:
        return self.backend.asarray(self.ids)

    @cached_property
    def total_weight(self) -> float:
        return self.n_total if self.weights is None else self.sum(self.weights)

    @cached_property
    def median_weight(self) -> float:
        """The median of the positive weights. Unlike the mean, it is robust to outliers."""
        if self.weights is None:
            return 1.0
        xp = self.backend.xp
        unweighted = self.with_weights(xp.astype(self.weights > 0, xp.float64))
        median = unweighted.compute_quantiles(xp.astype(self.weights, xp.float32), 0.5, None, 1)
        return float(median[0]) or self.total_weight / self.n_total

    @property
    def has_dependent_rows(self) -> bool:
        """Whether a holdout must respect the order, groups or entities of the rows."""
        return self.is_ordered or self.groups is not None or self.entities is not None

    def get_global_indices(self) -> Array:
        """Return, on the host, each row's index among the rows of all workers."""
        return (
            np.arange(len(self))
            if self.communicator.is_single_worker
            else self.ids.astype(np.int64)
        )

    def get_source_indices(self) -> HostArray:
        """Return each row's index in this worker's partition of the input table."""
        return np.arange(len(self)) if self.source_indices is None else self.source_indices

    def locate_subset(self, subset: "Dataset") -> HostArray:
        """Return the indices among these rows of a `subset` that was taken from them."""
        return np.searchsorted(self.get_source_indices(), subset.get_source_indices())

    def find_indices(self, mask: Array) -> Array:
        """Return, on the host, the indices at which `mask` is true."""
        return self.backend.to_host(self.backend.xp.nonzero(mask)[0])

    def take(self, indices: Array) -> Self:
        """Return the rows at the ascending host `indices`, with consecutive global indices."""
        xp, device_indices = self.backend.xp, self.backend.asarray(indices)
        arrays: dict[str, Any] = {
            name: xp.take(array, device_indices, axis=array.ndim - 1)
            for name in ("targets", "events", "weights", "offsets", "groups", "entities", "times")
            if (array := getattr(self, name)) is not None
        }
        ids = self.communicator.reindex_rows(self.ids, indices)
        source_indices = indices if self.source_indices is None else self.source_indices[indices]
        return replace(
            self, table=self.table.take(indices), ids=ids, source_indices=source_indices, **arrays
        )

    def with_weights(self, weights: Array | None) -> Self:
        return replace(self, weights=weights)

    def draw_uniform(self, seed: int, groups: Array | None = None) -> Array:
        """Return a value in [0, 1) for each row: a hash of `seed` and its global index or group."""
        draws, xp = self.backend.empty(len(self), "float64"), self.backend.xp
        ids = self.device_ids if groups is None else xp.astype(groups, xp.uint32)
        self.backend.run(hash_rows, len(self), seed, ids, draws)
        draws /= HASH_RANGE
        return draws

    def max(self, values: Array) -> float:
        local_extreme = float(self.backend.xp.max(values)) if len(self) else -math.inf
        return float(self.communicator.allreduce_max(np.float64(local_extreme)))

    def min(self, values: Array) -> float:
        local_extreme = float(self.backend.xp.min(values)) if len(self) else math.inf
        return -float(self.communicator.allreduce_max(np.float64(-local_extreme)))

    def max_abs(self, values: Array) -> float:
        """Return the largest absolute value, or NaN if `values` contains NaN."""
        return float(np.maximum(self.max(values), -self.min(values)))

    def sum_by_group(self, values: Array, groups: Array | None, n_groups: int) -> Array:
        """Return each group's sum on the host. If `groups` is None, all rows are in group 0.

        The sums are in fixed point, with 63 bits for the largest value, so they do not depend on
        the order of summation.
        """
        max_abs = self.max_abs(values)
        if not 0 < max_abs < math.inf:
            return np.full(n_groups, max(max_abs, 0.0))
        scale = math.ldexp(1.0, min(LIMB_BITS - math.frexp(max_abs)[1], 1000))
        arguments = (self._get_group_argument(groups), values, scale, 2.0 ** (LIMB_BITS + 1))
        limb_sums = self.backend.accumulate(sum_groups, len(self), (n_groups, 2), *arguments)
        high, low = self.communicator.allreduce_sum(self.backend.to_host(limb_sums)).T
        return (high + low / 2.0 ** (LIMB_BITS + 1)) / scale

    def sum(self, values: Array) -> float:
        """Return the unweighted sum of `values`."""
        return float(self.sum_by_group(values, None, 1)[0])

    def apply_weights(self, values: Array) -> Array:
        """Return `values` multiplied by the row weights."""
        return (
            values
            if self.weights is None
            else self.backend.compute_rows(multiply_elements, values, self.weights)
        )

    def mean(self, values: Array) -> float:
        """Return the weighted mean of `values`."""
        return self.sum(self.apply_weights(values)) / self.total_weight

    def sum_weights_by_group(self, groups: Array, n_groups: int) -> Array:
        """Return the total weight of each group, on the host."""
        weights = self.weights
        if weights is None:
            weights = self.backend.xp.ones(
                len(self), dtype=self.backend.xp.float64, device=self.backend.device
            )
        return self.sum_by_group(weights, groups, n_groups)

    def add_by_group(self, values: Array, groups: Array, totals: Array) -> None:
        """Compute `totals += values[groups]` in place."""
        reshape = self.backend.xp.reshape
        arguments = (groups, reshape(values, (-1, 1)), reshape(totals, (1, len(self))))
        self.backend.run(add_leaf_values, len(self), *arguments)

    def compute_quantiles(
        self, values: Array, level: float, groups: Array | None, n_groups: int
    ) -> Array:
        """Return each group's weighted quantile on the device, or 0 for an empty group.

        The quantile is the smallest float32 value with the fraction `level` of the group's weight
        at or below it. It is found by radix selection.
        """
        backend = self.backend
        weights = backend.empty(0, "float64") if self.weights is None else self.weights
        digit_bits = 8 if 64 * n_groups < max(self.n_total, 1024) else 4
        search_state = backend.zeros((n_groups, 2), "int64")
        result = backend.empty(n_groups, "float64")
        for shift in range(quantiles.KEY_BITS - digit_bits, -1, -digit_bits):
            digit_weights = backend.accumulate(
                quantiles.sum_digit_weights,
                len(self),
                (n_groups, 2**digit_bits),
                self._get_group_argument(groups),
                values,
                weights,
                self._weight_scale,
                search_state,
                shift + digit_bits,
                shift,
            )
            backend.allreduce(self.communicator, np.add, digit_weights)
            backend.run(
                quantiles.choose_digits, n_groups, digit_weights, level, shift, search_state, result
            )
        return result

    @cached_property
    def _weight_scale(self) -> float:
        """The power of two that scales the largest weight to `LIMB_BITS` bits."""
        max_weight = 1.0 if self.weights is None else self.max(self.weights)
        return math.ldexp(1.0, LIMB_BITS - math.frexp(max_weight)[1])

    def _get_group_argument(self, groups: Array | None) -> Array:
        """Return `groups` as a kernel argument, in which an empty array represents None."""
        return self.backend.empty(0, "int32") if groups is None else groups
