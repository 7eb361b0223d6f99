"""The LambdaMART ranker: its gradients, its NDCG score and its query groups."""

import numpy as np
import pytest
from reference import make_table
from scipy.special import expit
from sklearn import config_context
from sklearn.metrics import ndcg_score
from sklearn.model_selection import GridSearchCV, GroupKFold

from accelboost import GradientBoostingRanker
from accelboost.backends.communicator import Communicator
from accelboost.backends.cpu.backend import CpuBackend
from accelboost.boosting.losses.ranking import PAIR_DEPTH, LambdaRank
from accelboost.data.dataset import Dataset
from accelboost.data.holdout import split_holdout
from accelboost.data.tables.opening import open_table


def make_queries(n_rows=3000):
    """Return features, relevance grades and interleaved query ids."""
    X, y = make_table(n_rows, 4, 4)
    return X, y, np.random.default_rng(0).integers(n_rows // 20, size=n_rows)


def make_dataset(X, y, queries):
    return Dataset(
        CpuBackend(),
        Communicator(),
        open_table(X),
        np.empty(0, np.uint32),
        y[None].astype(float),
        groups=queries.astype(np.int32),
    )


@pytest.mark.parametrize("n_rounds", [1, 40])
def test_score_is_ndcg_at_ten_with_ties_averaged(n_rounds):
    X, y, queries = make_queries()
    model = GradientBoostingRanker(n_estimators=n_rounds, max_depth=2).fit(X, y, groups=queries)
    scores = model.predict(X)
    query_scores = [
        ndcg_score([2.0 ** y[queries == query] - 1], [scores[queries == query]], k=10)
        for query in np.unique(queries)
    ]
    assert model.score(X, y, groups=queries) == pytest.approx(np.mean(query_scores))


@pytest.mark.parametrize("score_scale", [1, 30, 3000])
@pytest.mark.parametrize("n_rows", [25, 90])
def test_lambdas_equal_the_sum_over_pairs(n_rows, score_scale):
    X, y, _ = make_queries(n_rows)
    scores = np.random.default_rng(1).normal(scale=score_scale, size=(1, n_rows))
    gradients, hessians = np.empty((2, 1, n_rows), np.float32)
    rows = make_dataset(X, y, np.zeros(n_rows))
    LambdaRank().make_derivative_writer(rows, scores)(0, gradients[0], hessians[0])

    ranks = np.argsort(np.argsort(-scores[0]))
    gains, discounts = 2.0**y - 1, 1 / np.log2(2 + ranks)
    score_differences = scores.T - scores
    delta_dcg = np.maximum(gains[:, None] - gains, 0) * np.abs(discounts[:, None] - discounts)
    delta_dcg *= np.minimum(ranks[:, None], ranks) < PAIR_DEPTH
    ideal_dcg = np.sort(gains)[-PAIR_DEPTH:] @ np.sort(discounts)[-PAIR_DEPTH:]
    lambdas = delta_dcg / ideal_dcg / (0.01 + np.abs(score_differences)) * expit(-score_differences)
    lambdas *= np.log2(1 + 2 * lambdas.sum()) / (2 * lambdas.sum())
    pair_hessians = lambdas * expit(score_differences)
    np.testing.assert_allclose(gradients[0], lambdas.sum(axis=0) - lambdas.sum(axis=1), 2e-7, 1e-9)
    np.testing.assert_allclose(
        hessians[0], pair_hessians.sum(axis=0) + pair_hessians.sum(axis=1), 2e-7, 1e-9
    )


def test_query_ids_may_be_strings_and_interleaved():
    X, y, queries = make_queries()
    order = np.argsort(queries, kind="stable")
    model = GradientBoostingRanker()
    contiguous_score = model.fit(X[order], y[order], groups=queries[order]).score(
        X, y, groups=queries
    )
    query_names = np.char.add("query ", queries.astype(str))
    assert model.fit(X, y, groups=query_names).score(X, y, groups=query_names) == pytest.approx(
        contiguous_score, abs=0.02
    )
    assert contiguous_score > 0.93


def test_validation_split_does_not_split_queries():
    training, validation = split_holdout(make_dataset(*make_queries()), 0.2, 0, 1)
    assert not set(training.groups) & set(validation.groups)
    assert len(validation) == pytest.approx(600, abs=40)


def test_missing_groups_and_invalid_grades_raise():
    X, y, queries = make_queries(100)
    with pytest.raises(ValueError, match="needs groups,"):
        GradientBoostingRanker().fit(X, y)
    with pytest.raises(ValueError, match="needs groups_val"):
        GradientBoostingRanker().fit(X, y, groups=queries, X_val=X, y_val=y)
    with pytest.raises(ValueError, match="grades from 0 to 31, but holds -1"):
        GradientBoostingRanker().fit(X, y - 1, groups=queries)


def test_grid_search_requires_metadata_routing():
    X, y = make_table(300, 3, 3)
    ranker, groups = GradientBoostingRanker(n_estimators=5), np.arange(300) // 10
    search = GridSearchCV(ranker, {"max_depth": [1, 3]}, cv=GroupKFold(2))
    with pytest.raises(ValueError, match="enable_metadata_routing=True"):
        search.fit(X, y, groups=groups)
    with config_context(enable_metadata_routing=True):
        assert search.fit(X, y, groups=groups).best_score_ > 0.85
