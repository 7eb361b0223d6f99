"""Ridge regression on a bag-of-words matrix."""

import numpy as np
from scipy.sparse import csr_array

from ...backends.cpu.backend import to_numpy
from ...data.dataset import Dataset
from ...kernels.layout import HostArray

N_SCORE_FOLDS, N_ITERATIONS = 5, 20
PENALTY = 4.0  # the L2 penalty on the coefficients, in rows of median weight
PRIOR_ROWS = 10.0
EXACT_BITS = 52  # a float64 sum of integers is exact up to this size


def compute_normalization(bags: csr_array) -> HostArray:
    """Return each text's L2 normalization factor, so that long texts do not outweigh short ones."""
    return 1 / np.sqrt(np.maximum(np.diff(bags.indptr), 1))


class TermRegression:
    """Ridge regressions on `bags[row, term]`, over the rows of all workers.

    Targets are premultiplied by the row weights. No method calls BLAS, and every sum over rows
    is exact, so the result does not depend on the threads or the workers.
    """

    def __init__(self, rows: Dataset, bags: csr_array, folds: HostArray, min_rows: int = 1):
        self._rows, self._bags, self._folds = rows, bags, folds
        weights = np.ones(len(rows)) if rows.weights is None else to_numpy(rows.weights)
        self.weights = weights / rows.median_weight
        self._normalization = compute_normalization(bags)[:, None]
        self._is_used = folds[:, None] != np.arange(N_SCORE_FOLDS + 1)  # [row, fit]
        # After a holdout, a term of the vocabulary may have fewer than `min_rows` training rows.
        counts = rows.communicator.allreduce_sum(np.bincount(bags.indices, minlength=bags.shape[1]))
        self._is_supported = counts >= min_rows

    def fit(self, target: HostArray) -> tuple[HostArray, HostArray]:
        """Return each term's coefficient, and each row's out-of-fold score."""
        coefficients = self.solve(target)
        scores = (self._bags @ coefficients * self._normalization)[
            np.arange(len(target)), self._folds
        ]
        return coefficients[:, -1] * self._is_supported, scores

    def solve(self, target: HostArray) -> HostArray:
        """Solve for the coefficients, [term, fit], by preconditioned conjugate gradients.

        Fit `i` excludes fold `i`, and the last fit uses all rows.
        """
        weights = self._is_used * self.weights[:, None] * self._normalization**2
        diagonal = self._sum_by_term(weights) + PENALTY
        scaled = target[:, None] / self._rows.median_weight * self._normalization
        residual = self._sum_by_term(self._is_used * scaled)
        solution, direction = np.zeros_like(residual), np.zeros_like(residual)
        norm = np.ones(N_SCORE_FOLDS + 1)
        for _ in range(N_ITERATIONS):
            previous_norm, norm = norm, np.sum(residual * residual / diagonal, axis=0)
            direction = residual / diagonal + direction * _divide_or_zero(norm, previous_norm)
            product = self._sum_by_term(weights * (self._bags @ direction)) + PENALTY * direction
            step = _divide_or_zero(norm, np.sum(direction * product, axis=0))
            solution += step * direction
            residual -= step * product
        return solution

    def rank_terms(self, targets: list[HostArray]) -> HostArray:
        """Return the terms in descending order of the gain of a split on each."""
        rows, term_weights = self._rows, self._sum_by_term(self.weights)
        total_weight = rows.total_weight / rows.median_weight
        gains = sum(
            self._sum_by_term(target) ** 2 / (rows.sum(rows.backend.asarray(target**2)) or 1.0)
            for target in targets
        )
        return np.argsort(
            -gains / (term_weights * (1 - term_weights / total_weight) + PRIOR_ROWS), kind="stable"
        )

    def _sum_by_term(self, values: HostArray) -> HostArray:
        """Return `bags.T @ values`. The values are first scaled and rounded to integers."""
        communicator = self._rows.communicator
        max_abs = communicator.allreduce_max(
            np.maximum(values.max(initial=0), -values.min(initial=0))
        )
        bits = EXACT_BITS - self._rows.n_total.bit_length() - int(np.frexp(max_abs)[1])
        scale = 2.0 ** min(bits, 1000)
        return communicator.allreduce_sum(self._bags.T @ np.rint(values * scale)) / scale


def _divide_or_zero(dividends: HostArray, divisors: HostArray) -> HostArray:
    return np.divide(dividends, divisors, out=np.zeros_like(dividends), where=divisors > 0)
