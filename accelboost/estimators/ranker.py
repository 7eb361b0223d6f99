"""Gradient boosting for learning to rank."""

from dataclasses import replace
from typing import Any, ClassVar, Self

from .. import parameters as p
from ..backends.communicator import Communicator
from ..backends.fallback import with_cpu_fallback
from ..boosting.losses.ranking import LambdaRank
from ..data.dataset import Dataset
from ..data.fit_data import FitData, add_offset_column, check_offsets, read_rows
from ..data.targets import read_relevance
from ..docstrings import document_parameters
from ..model.links import Link
from ..model.predictor import Predictor
from ..parameters import parameter
from ..storage.estimator import EstimatorSpec
from ..training.gradient import RankTrainer
from ..tuning.gradient import GradientTuner
from .gradient import BaseGradientBoosting
from .mixins import NumericPredictMixin
from .registry import register_estimator


@register_estimator
class GradientBoostingRanker(NumericPredictMixin, BaseGradientBoosting):
    """LambdaMART: gradient boosted trees that rank each query's rows to maximize NDCG.

    Each row is one candidate for one query, such as a product for a search. Sort a query's rows by
    `predict`, in descending order.

    Examples
    --------
    >>> from accelboost import GradientBoostingRanker
    >>> X, grades, queries = [[0.1], [0.9]] * 20, [0, 3] * 20, [row // 2 for row in range(40)]
    >>> model = GradientBoostingRanker(n_estimators=5).fit(X, grades, groups=queries)
    >>> model.score(X, grades, groups=queries)
    1.0
    """

    loss: str = parameter(
        "lambdarank",
        p.one_of("lambdarank"),
        "The loss function to minimize. Only LambdaMART's is supported.",
    )
    scoring: str | None = parameter(
        None,
        p.NONE | p.one_of("ndcg", "loss"),
        'The metric to evaluate after each round: `"ndcg"` or `"loss"`.',
    )

    # With metadata routing enabled, `score` requests the query ids by default.
    __metadata_request__score: ClassVar = {"groups": True}
    _spec = EstimatorSpec(
        "gradient boosting ranker",
        (Link.IDENTITY,),
        is_single_output=True,
        has_settings=True,
        is_ranker=True,
    )
    default_scoring = "ndcg"

    @document_parameters
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        offset: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        groups_val: Any = None,
        offset_val: Any = None,
    ) -> Self:
        """Fit the model to rows with relevance grades, grouped by query.

        Parameters
        ----------
        y : array-like of shape (n_rows,)
            Each row's relevance, as a grade from 0 to 31. A grade `y` has a gain of 2ʸ − 1.
        groups : array-like of shape (n_rows,)
            Each row's query id, in any order. Required.

        Returns
        -------
        self
            The fitted estimator. If the fit fails, the estimator is unchanged.
        """
        validation = FitData(X_val, y_val, sample_weight_val, offset_val, groups_val, "_val")
        return self._fit(FitData(X, y, sample_weight, offset, groups), validation)

    @document_parameters
    def score(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, *, groups: Any = None
    ) -> float:
        """Return the NDCG of the model's ranking of each query's rows.

        Parameters
        ----------
        y : array-like of shape (n_rows,)
            Each row's relevance grade.
        groups : array-like of shape (n_rows,)
            Each row's query id, in any order. Required.

        Returns
        -------
        float
            The mean NDCG@10 of the queries. A perfect ranking scores 1.
        """
        self._check_scoring_offset(offset)
        return _compute_ndcg(
            Predictor.from_estimator(self), FitData(X, y, sample_weight, offset, groups)
        )

    def _make_tuner(self) -> GradientTuner[Any]:
        arguments = self._get_trainer_arguments(read_relevance)
        return GradientTuner(trainer=RankTrainer(**arguments, make_loss=lambda _: LambdaRank()))


@with_cpu_fallback
def _compute_ndcg(predictor: Predictor, data: FitData) -> float:
    """Return the mean NDCG of the predictions over the queries in `data`."""
    backend, features = predictor.open_input(data.X)
    with backend:
        rows = read_rows(
            Dataset(backend, Communicator(), features.table, data.ids), data, read_relevance
        )
        check_offsets(rows.offsets, 1, "offset")
        rows = add_offset_column(rows, features.encoding.schema, features.reader.positions, "X")
        loss = LambdaRank()
        loss.check_targets(rows, "y")
        features = replace(features, reader=replace(features.reader, table=rows.table))
        scores = predictor.model.compute_scores(backend, features, rows.offsets)
        return 1 - loss.compute_mean(rows, scores)
