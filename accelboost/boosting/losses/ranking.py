"""The LambdaMART objective, which optimizes NDCG over rows grouped by query."""

import numpy as np

from ...data.dataset import Dataset
from ...kernels.layout import HEAP_ENTRY, Array
from ...kernels.ops import ranking
from .base import MAX_LOG_STEP, DerivativeWriter, Loss

NDCG_DEPTH = 10
PAIR_DEPTH = 30  # each pair includes a row from the top PAIR_DEPTH ranks
MAX_RELEVANCE = 31


class Queries:
    """Rows grouped by query, with gains of 2**relevance - 1."""

    def __init__(self, rows: Dataset):
        backend, xp = rows.backend, rows.backend.xp
        self.rows = rows
        query_ids = backend.to_host(rows.groups)
        order = np.argsort(query_ids, kind="stable")
        starts = np.append(np.flatnonzero(np.diff(query_ids[order], prepend=-1)), len(order))
        self._n_queries, sizes = len(starts) - 1, np.diff(starts)
        self._cost = 200 * len(order) // max(self._n_queries, 1)
        self._layout = (
            backend.asarray(order),
            backend.asarray(starts),
            backend.empty_records(len(order), HEAP_ENTRY),
            backend.empty(len(order), "int64"),
        )
        self._scratch = backend.empty((ranking.N_SCRATCH_CHANNELS, len(order)), "float64")
        self._gains = xp.pow(2.0, rows.targets[0, ...]) - 1
        self._discounts = backend.asarray(1 / np.log2(2 + np.arange(sizes.max(initial=0))))
        self._ideal_dcgs = {
            depth: self._compute_dcg(self._gains, depth) for depth in (NDCG_DEPTH, PAIR_DEPTH)
        }
        self._inverse_sizes = backend.asarray(1 / sizes)  # indexed by query
        self._query_of_row = backend.asarray(
            np.repeat(np.arange(len(sizes)), sizes)[np.argsort(order)]
        )

    def _compute_dcg(self, scores: Array, depth: int) -> Array:
        """Return each query's discounted cumulative gain at `depth`, ranked by `scores`."""
        totals = self.rows.backend.empty(self._n_queries, "float64")
        arguments = (*self._layout, scores, self._gains, self._discounts, depth, totals)
        self.rows.backend.run(ranking.compute_dcg, self._n_queries, *arguments, cost=self._cost)
        return totals

    def compute_ndcg(self, scores: Array) -> float:
        """Return the mean NDCG over queries, each weighted by the mean weight of its rows.

        A query with no relevant row has an NDCG of 1.
        """
        xp, ideal_dcgs = self.rows.backend.xp, self._ideal_dcgs[NDCG_DEPTH]
        ratios = xp.where(
            ideal_dcgs > 0,
            self._compute_dcg(scores, NDCG_DEPTH) / xp.maximum(ideal_dcgs, 1e-300),
            1.0,
        )
        weights = self.rows.apply_weights(xp.take(self._inverse_sizes, self._query_of_row))
        return self.rows.sum(weights * xp.take(ratios, self._query_of_row)) / self.rows.sum(weights)

    def compute_derivatives(self, scores: Array, gradients: Array, hessians: Array) -> None:
        """Write the unweighted LambdaRank derivatives at `scores` to `gradients` and `hessians`."""
        arguments = (*self._layout, scores, self._gains, self._discounts, PAIR_DEPTH)
        outputs = (self._ideal_dcgs[PAIR_DEPTH], self._scratch, gradients, hessians)
        self.rows.backend.run(
            ranking.compute_lambda_gradients, self._n_queries, *arguments, *outputs, cost=self._cost
        )


class LambdaRank(Loss):
    """The LambdaRank loss. Its reported value is 1 - NDCG at `NDCG_DEPTH`."""

    well_scaled = True
    max_step = MAX_LOG_STEP

    def __init__(self) -> None:
        self._cache: list[Queries] = []

    def _get_queries(self, rows: Dataset) -> Queries:
        """Return the queries of `rows`, which are cached by the identity of `rows`."""
        queries = next((cached for cached in self._cache if cached.rows is rows), None)
        if queries is None:
            self._cache.append(queries := Queries(rows))
        return queries

    def check_targets(self, rows: Dataset, argument_name: str) -> None:
        min_grade, max_grade = rows.min(rows.targets[0, ...]), rows.max(rows.targets[0, ...])
        if min_grade < 0 or max_grade > MAX_RELEVANCE:
            raise ValueError(
                f"{argument_name} must hold relevance grades from 0 to {MAX_RELEVANCE}, "
                f"but holds {min_grade if min_grade < 0 else max_grade:g}."
            )

    def compute_base_scores(self, rows: Dataset) -> Array:
        return np.zeros(1)

    def _make_unweighted_writer(self, rows: Dataset, scores: Array) -> DerivativeWriter:
        return lambda output, *buffers: self._get_queries(rows).compute_derivatives(
            scores[output, ...], *buffers
        )

    def compute_output_losses(self, rows: Dataset, scores: Array) -> list[float]:
        return [1 - self._get_queries(rows).compute_ndcg(scores[0, ...])]
