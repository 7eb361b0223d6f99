"""Gradient quantization: selects the precision of a loss's gradients and hessians.

Fewer bits make histograms faster to build. Leaf values always come from full-precision sums.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from ..data.dataset import Dataset
from ..kernels.layout import Array
from ..kernels.ops.hashing import hash32
from ..kernels.tree.quantize import (
    quantize_full_precision,
    quantize_stochastic,
    quantize_unit_hessian,
)
from ..kernels.tree.workspace import QuantizedGradients
from . import formats

# 12 bits are enough while the mean gradient and hessian span at least this many steps.
MIN_GRADIENT_STEPS, MIN_HESSIAN_STEPS = 4.0, 2.0
MIN_HESSIAN_BITS = 3  # in the 5-bit format, whose 16 steps add under 1% to a gradient's variance
FIVE_BIT_MIN_ROWS = 30_000  # with fewer rows, the root histogram is a small share of the work
ROUNDS_PER_SEED = 16  # 5-bit gradients reuse their rounding noise for this many rounds
MAX_STACK_SIZE = 16  # the maximum number of trees per stack; they share the histogram pool


@dataclass(frozen=True)
class DerivativeProperties:
    """Static properties of a loss's derivatives, which determine the quantizer."""

    n_outputs: int = 1
    width: int = 1  # outputs fitted by one tree
    unit_hessian: bool = False
    well_scaled: bool = False  # no subset of rows needs much finer resolution than the others
    bounded: bool = False  # any row can attain the maximum gradient per unit of weight
    max_step: float = math.inf


class TreeId(NamedTuple):
    """Identifies the tree whose gradients are quantized."""

    round_index: int
    output: int
    seed: int


class Quantization(NamedTuple):
    """Quantized gradients, and the number of magnitude bits of each gradient and hessian."""

    quantized: QuantizedGradients
    gradient_bits: int
    hessian_bits: int


class Quantizer(ABC):
    """Converts gradients and hessians to integers packed in 64-bit words."""

    caches_root = False  # whether few rows change between trees, so the root cache is effective
    is_speculative = False  # whether each tree must pass `validate_format`
    stack_size = 1  # the number of trees whose gradients are quantized in one launch

    def __init__(self, rows: Dataset):
        self._rows, self._run = rows, rows.backend.run
        self._full_bits = formats.get_full_precision_bits(rows.n_total)

    @abstractmethod
    def quantize(self, derivatives: tuple[Array, Array, Array], tree: TreeId) -> Quantization:
        """Quantize `derivatives`: the gradients, the hessians and their `max_abs`."""

    def validate_format(self, output: int, gradient_abs_sum: int, hessian_abs_sum: int) -> bool:
        """Return whether the last tree of `output` was grown in the correct format.

        The sums are of the absolute gradients and hessians at full precision. After a False result,
        the next call of `quantize` uses the correct format.
        """
        return True

    def _allocate(self, fields: Array, n_planes: int = 1) -> QuantizedGradients:
        """Allocate the packed words of `n_planes` planes, for each tree of a stack."""
        backend, width = self._rows.backend, min(n_planes, 2)
        n_word_arrays = -(-n_planes // width)
        values = backend.zeros((self.stack_size * n_word_arrays, width * len(self._rows)), "int64")
        values = backend.as_stack(values, self.stack_size)
        return QuantizedGradients(
            values, backend.empty(0, "int32"), backend.as_records(fields), width, n_planes
        )

    def _quantize_stochastic(
        self, derivatives: tuple[Array, ...], bits: int, seed: int, quantized: QuantizedGradients
    ) -> Quantization:
        """Write `derivatives` to `quantized` with stochastic rounding, at `bits` per hessian."""
        arguments = (bits, quantized.fields, seed, self._rows.device_ids, quantized.values)
        self._run(quantize_stochastic, len(self._rows), *derivatives, *arguments)
        return Quantization(quantized, bits + 1, bits)


class UnitHessianQuantizer(Quantizer):
    """Full precision in one word, for a loss whose hessians are all 1."""

    def __init__(self, rows: Dataset):
        super().__init__(rows)
        self._unit_hessian = self._allocate(formats.make_unit_hessian_fields())

    def quantize(self, derivatives: tuple[Array, Array, Array], tree: TreeId) -> Quantization:
        (gradients, _, max_abs), bits = derivatives, self._full_bits
        self._run(
            quantize_unit_hessian,
            len(self._rows),
            gradients,
            max_abs,
            bits,
            self._unit_hessian.values,
        )
        return Quantization(self._unit_hessian, bits, 0)


class FullPrecisionQuantizer(Quantizer):
    """Full precision, in one word for the count and hessian and one word per gradient."""

    def __init__(self, rows: Dataset, width: int):
        super().__init__(rows)
        self._full_precision = self._allocate(formats.make_full_precision_fields(width), 1 + width)

    def quantize(self, derivatives: tuple[Array, Array, Array], tree: TreeId) -> Quantization:
        bits = self._full_bits
        self._run(
            quantize_full_precision,
            len(self._rows),
            *derivatives,
            bits,
            self._full_precision.values,
        )
        return Quantization(self._full_precision, bits, bits)


class AdaptiveQuantizer(FullPrecisionQuantizer):
    """Uses 12 bits where they suffice, and full precision otherwise.

    The criterion needs a tree's own sums, so the format is predicted from the previous tree, and
    the tree is regrown after a misprediction. The result depends only on the criterion.
    """

    is_speculative = True

    def __init__(self, rows: Dataset):
        super().__init__(rows, 1)
        fields = rows.backend.as_records(formats.make_twelve_bit_fields())
        self._twelve_bit = self._full_precision._replace(fields=fields, width=1, n_planes=1)
        self._hessian_bits = formats.get_twelve_bit_hessian_bits(rows.n_total)
        self._full_precision_outputs: set[int] = set()  # as of their last tree

    def quantize(self, derivatives: tuple[Array, Array, Array], tree: TreeId) -> Quantization:
        if tree.output in self._full_precision_outputs:
            return super().quantize(derivatives, tree)
        return self._quantize_stochastic(
            derivatives, self._hessian_bits, tree.seed, self._twelve_bit
        )

    def validate_format(self, output: int, gradient_abs_sum: int, hessian_abs_sum: int) -> bool:
        step_sum = self._rows.n_total * 2.0 ** (self._full_bits - self._hessian_bits)
        needs_full = (
            2 * gradient_abs_sum < MIN_GRADIENT_STEPS * step_sum
            or hessian_abs_sum < MIN_HESSIAN_STEPS * step_sum
        )
        was_full = output in self._full_precision_outputs
        (self._full_precision_outputs.add if needs_full else self._full_precision_outputs.discard)(
            output
        )
        return needs_full == was_full


class FiveBitQuantizer(Quantizer):
    """Uses 5 bits, with rounding noise that is fixed for ROUNDS_PER_SEED rounds.

    Few rows then change between rounds, and the root histogram is updated from those alone. The
    noise is reseeded periodically, because trees would fit it where labels are noise-free.
    """

    caches_root = True

    def __init__(self, rows: Dataset, bits: int, n_trees: int):
        super().__init__(rows)
        if rows.communicator.is_single_worker:
            max_trees = max(rows.backend.max_stacked_rows // len(rows), 1)
            self.stack_size = math.ceil(
                n_trees / math.ceil(n_trees / min(max_trees, MAX_STACK_SIZE))
            )
        self._bits, self._five_bit = bits, self._allocate(formats.make_five_bit_fields(bits))

    def quantize(self, derivatives: tuple[Array, Array, Array], tree: TreeId) -> Quantization:
        seed = hash32(0, tree.round_index // ROUNDS_PER_SEED) + tree.output
        return self._quantize_stochastic(derivatives, self._bits, seed, self._five_bit)


def choose_quantizer(rows: Dataset, derivatives: DerivativeProperties, n_trees: int) -> Quantizer:
    """Return the fastest quantizer that suits the loss. Up to `n_trees` may grow concurrently."""
    if derivatives.width > 1:
        return FullPrecisionQuantizer(rows, derivatives.width)
    if derivatives.unit_hessian:
        return UnitHessianQuantizer(rows)
    if derivatives.bounded and rows.n_total >= FIVE_BIT_MIN_ROWS:
        # The row with the smallest weight gets as many quantization steps as an unweighted row.
        weight_ratio = (
            1 if rows.weights is None else rows.max(rows.weights) / rows.min(rows.weights)
        )
        if weight_ratio <= 2 ** (formats.MAX_HESSIAN_BITS - MIN_HESSIAN_BITS):
            bits = MIN_HESSIAN_BITS + math.ceil(math.log2(weight_ratio))
            return FiveBitQuantizer(rows, bits, n_trees)
    return AdaptiveQuantizer(rows) if derivatives.well_scaled else FullPrecisionQuantizer(rows, 1)
