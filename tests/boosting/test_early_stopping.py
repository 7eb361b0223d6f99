"""The early stopping rule, on given sequences of scores."""

import math

import pytest

from accelboost.boosting.early_stopping import EarlyStopping
from accelboost.boosting.metrics import Metric

LOSS, ACCURACY = Metric("loss", None), Metric("accuracy", None, True)


@pytest.mark.parametrize("metric", [LOSS, ACCURACY], ids=lambda metric: metric.name)
def test_stops_n_iter_no_change_rounds_after_first_best_score(metric):
    stopping, decisions = EarlyStopping(metric, 2, initial_round=0), []
    for n_rounds, signed_score in enumerate([1.0, 3.0, 3.0, 2.0], 1):
        stopping.record_score(metric.sign * signed_score, n_rounds)
        decisions.append(stopping.should_stop(n_rounds))
    assert decisions == [False, False, False, True]
    assert stopping.best_round == 2


@pytest.mark.parametrize(("current_score", "expected_round"), [(2.0, 2), (2.5, 3)])
def test_past_scores_are_restored_only_if_last_equals_current(current_score, expected_round):
    stopping = EarlyStopping(LOSS, 5, initial_round=3)
    stopping.restore_state([3.0, 1.0, 2.0], current_score, 3)
    assert stopping.best_round == expected_round


def test_nan_score_raises_error_that_names_metric():
    with pytest.raises(ValueError, match=r"\(loss\) is NaN"):
        EarlyStopping(LOSS, math.inf, initial_round=1).record_score(math.nan, 1)
