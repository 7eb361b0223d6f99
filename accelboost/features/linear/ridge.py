"""Weighted ridge regression on a design of sparse and dense blocks."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from ...kernels.layout import HostArray
from .design import Block, round_significant
from .terms import LinearModel, LinearTerm

INTERCEPT_PENALTY, EXCLUSION_PENALTY = 1e-9, 1e30


class RidgeProblem:
    """The coefficients are those of the keyed blocks, then of the others, then an intercept."""

    def __init__(self, blocks: Sequence[Block], directions: Mapping[int, int]):
        """`directions` has the sign that the slope of each monotone column must have."""
        self._blocks = sorted(blocks, key=lambda block: not block.key)
        n_rows, keyed = len(blocks[0].values), [block for block in blocks if block.key]
        sizes = [block.n_codes + (block.is_missing is not None) for block in self._blocks]
        self._starts = np.cumsum([0, *sizes])
        self._sparse = sparse.csr_array(
            (
                np.ravel([block.values for block in keyed], "F"),
                np.ravel([x.codes + y for x, y in zip(keyed, self._starts, strict=False)], "F"),
                np.arange(n_rows + 1) * len(keyed),
            ),
            shape=(n_rows, self._starts[len(keyed)]),
        )
        numeric = self._blocks[len(keyed) :]
        dense = [x for block in numeric for x in (block.values, block.is_missing) if x is not None]
        self._dense = np.array([*dense, np.ones(n_rows)]).T
        self._penalties = np.repeat([block.penalty for block in self._blocks], sizes)
        self._signs = np.zeros(self.n_coefficients)
        for block, start in zip(self._blocks, self._starts, strict=False):
            self._signs[start] = directions.get(block.regressor.column, 0) if block.regressor else 0

    @property
    def n_coefficients(self) -> int:
        return int(self._starts[-1]) + 1

    def shrink(
        self, coefficients: HostArray, factor: float, exempt_column: int | None
    ) -> HostArray:
        """Multiply the coefficients by `factor`, except those of `exempt_column` on its own."""
        factors = [1.0 if block.columns == {exempt_column} else factor for block in self._blocks]
        return coefficients * np.append(np.repeat(factors, np.diff(self._starts)), 1.0)

    def predict(self, coefficients: HostArray) -> HostArray:
        """Return `[output, row]` for `coefficients[output, index]`."""
        keyed, numeric = np.split(coefficients.T, [self._sparse.shape[1]])
        return (self._sparse @ keyed + self._dense @ numeric).T

    def solve(
        self, weights: HostArray, weighted_targets: HostArray, min_penalty: float
    ) -> HostArray:
        """Return the coefficients for row weights with a mean of 1.

        A slope of the wrong sign is excluded, and the others are solved for again.
        """
        weighted_sparse, weighted_dense = self._sparse.copy(), self._dense * weights[:, None]
        weighted_sparse.data *= np.repeat(weights, np.diff(self._sparse.indptr))
        cross = self._sparse.T @ weighted_dense
        gram = sparse.block_array(
            [[self._sparse.T @ weighted_sparse, cross], [cross.T, self._dense.T @ weighted_dense]]
        )
        moments = np.append(self._sparse.T @ weighted_targets, weighted_targets @ self._dense)
        penalties = np.append(np.maximum(self._penalties, min_penalty), INTERCEPT_PENALTY)
        while True:
            matrix = (gram + sparse.diags_array(penalties)).tocsc()
            solution = splu(matrix, "NATURAL", diag_pivot_thresh=0).solve(moments)
            solution[penalties == EXCLUSION_PENALTY] = 0.0
            if not (is_violated := solution * self._signs < 0).any():
                return solution
            penalties[is_violated] = EXCLUSION_PENALTY

    def make_model(self, coefficients: HostArray, hessians: HostArray) -> LinearModel:
        """Return the model without its intercept. `hessians[output, row]` weight its gains."""

        def compute_gain(values: HostArray) -> float:
            return float(np.sum(hessians * (values - values.mean(axis=1, keepdims=True)) ** 2))

        coefficients, terms = round_significant(coefficients), []
        parts = [
            (x, y.mean(axis=1), compute_gain(y)) for x, y in self._evaluate_blocks(coefficients)
        ]
        # The terms of correlated columns cancel in part, so their gains are scaled to the total.
        factor = compute_gain(self.predict(coefficients)) / (sum(gain for *_, gain in parts) or 1.0)
        for block, (own, means, gain) in zip(self._blocks, parts, strict=True):
            missing = np.zeros(len(own)) if block.is_missing is None else own[:, -1]
            slopes = own[:, : block.n_codes] / block.scale
            statistics = round_significant(means), float(round_significant(gain * factor))
            terms.append(LinearTerm(block.key, block.regressor, slopes, missing, *statistics))
        return LinearModel(tuple(terms))

    def _evaluate_blocks(self, coefficients: HostArray) -> Iterator[tuple[HostArray, HostArray]]:
        """Yield each block's coefficients, and its values as `[output, row]`."""
        for block, own in zip(
            self._blocks, np.split(coefficients, self._starts[1:], 1), strict=False
        ):
            values = own[:, [0] if block.codes is None else block.codes] * block.values
            yield (
                own,
                values if block.is_missing is None else values + own[:, 1:] * block.is_missing,
            )
