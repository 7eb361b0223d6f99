"""Scorers, cross-validation and lazy tables give the same results on GPU and CPU."""

import numpy as np
import pytest
from gpu_helpers import (
    check_against_cpu,
    clone_for_cpu,
    cupy,
    make_classifier,
    make_float32_table,
    make_regressor,
)
from reference import assert_same_trees

from accelboost import cross_validate
from accelboost.data.tables import lazy, scans


def test_sklearn_scorers_match_cpu():
    check_against_cpu(make_classifier(scoring=["neg_log_loss", "f1"]), *make_float32_table(2))


def test_cross_validation_matches_cpu():
    X, y = make_float32_table()
    actual = cross_validate(make_regressor(), cupy.asarray(X), cupy.asarray(y), cv=2)
    expected = cross_validate(clone_for_cpu(make_regressor()), X, y, cv=2)
    assert actual.estimators[0].device_.startswith("cuda")
    np.testing.assert_allclose(actual.predictions, expected.predictions, rtol=1e-12)


def test_lazy_frame_matches_cpu(monkeypatch):
    polars, (X, y) = pytest.importorskip("polars"), make_float32_table()
    monkeypatch.setattr(lazy, "MAX_CACHED_ELEMENTS", 0)
    monkeypatch.setattr(scans, "BATCH_ELEMENTS", X.size // 2)
    model = make_regressor(device="cuda").fit(polars.LazyFrame(X), y)
    assert_same_trees(model, clone_for_cpu(model).fit(X, y))
