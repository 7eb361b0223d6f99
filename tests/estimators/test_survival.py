"""Survival models: the Cox and accelerated failure time (AFT) losses, and survival curves."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_same_trees
from sklearn.model_selection import cross_val_score
from workers import fit_on_workers

from accelboost import Checkpoint, GradientBoostingSurvival, load
from accelboost.backends.communicator import Communicator
from accelboost.backends.cpu.backend import CpuBackend
from accelboost.boosting.losses import survival
from accelboost.boosting.metrics import compute_concordance_index
from accelboost.data.dataset import Dataset
from accelboost.data.fit_data import FitData
from accelboost.data.tables.opening import open_table

LOSSES = ["cox", "aft"]


def make_survival_data(n_rows=900, seed=0):
    """Return `X`, a censored target and each row's true log hazard ratio.

    The times are Weibull distributed, so both the Cox and the AFT model hold.
    """
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    risk = X[:, 0] + (X[:, 1] > 0)
    times = (rng.exponential(size=n_rows) / np.exp(risk)) ** 0.5
    censoring_times = 2 * rng.random(n_rows)
    return X, np.c_[times <= censoring_times, np.minimum(times, censoring_times)], risk


X, Y, _ = make_survival_data()


def make_model(loss="cox", **parameters):
    return GradientBoostingSurvival(**{"loss": loss, "n_estimators": 6} | parameters)


def make_tied_dataset(seed):
    """Return a small weighted dataset with tied times, and random scores for it."""
    rng = np.random.default_rng(seed)
    n_rows = rng.integers(2, 16)
    times, events = rng.integers(1, 5, (1, n_rows)), rng.integers(2, size=n_rows)
    rows = Dataset(
        *(CpuBackend(), Communicator(), open_table(times.T), np.empty(0)),
        targets=times * 1.0,
        events=np.r_[1.0, events[1:]],
        weights=rng.random(n_rows) + 0.5,
    )
    return rows, rng.normal(size=(1, n_rows)).round(1)


def compute_efron_loss(rows, scores):
    """Return the mean negative log partial likelihood, with Efron's correction for ties."""
    times, risks, total = rows.targets[0], rows.weights * np.exp(scores[0]), 0.0
    for time in np.unique(times[rows.events == 1]):
        is_tied = (times == time) & (rows.events == 1)
        for removed_fraction in np.arange(is_tied.sum()) / is_tied.sum():
            at_risk = risks[times >= time].sum() - removed_fraction * risks[is_tied].sum()
            total += rows.weights[is_tied].mean() * np.log(at_risk)
    return (total - np.sum(rows.weights * rows.events * scores[0])) / rows.weights.sum()


@given(st.integers(0, 10**6))
def test_cox_loss_matches_efron_partial_likelihood(seed):
    rows, scores = make_tied_dataset(seed)
    assert survival.Cox().compute_mean(rows, scores) == pytest.approx(
        compute_efron_loss(rows, scores), abs=1e-9
    )


@pytest.mark.parametrize("loss_name", LOSSES)
@pytest.mark.parametrize("seed", range(5))
def test_gradients_match_finite_differences(loss_name, seed):
    (rows, scores), loss = make_tied_dataset(seed), survival.SURVIVAL_LOSSES[loss_name]()
    gradients, hessians = np.empty((2, len(rows)), np.float32)
    loss.make_derivative_writer(rows, scores)(0, gradients, hessians)
    steps = 1e-7 * np.eye(len(rows))
    differences = np.array(
        [
            loss.compute_mean(rows, scores + step) - loss.compute_mean(rows, scores - step)
            for step in steps
        ]
    )
    gradient_scale = 1.0 if loss_name == "cox" else loss._location_and_scale[1] ** 2
    assert_allclose(gradients, differences / 2e-7 * rows.weights.sum() * gradient_scale, atol=1e-5)
    assert np.all(hessians >= 0)


@given(st.integers(0, 10**6))
def test_concordance_matches_pairwise_computation(seed):
    rows, scores = make_tied_dataset(seed)
    times, events, risks = rows.targets[0], rows.events == 1, scores[0]
    is_comparable = (times[:, None] < times) | ((times[:, None] == times) & ~events)
    pair_weights = np.outer(rows.weights * events, rows.weights) * is_comparable
    pair_scores = (1 + np.sign(risks[:, None] - risks)) / 2
    expected = (
        np.sum(pair_weights * pair_scores) / pair_weights.sum() if pair_weights.any() else 0.5
    )
    assert compute_concordance_index(rows, scores) == pytest.approx(expected)


@pytest.mark.parametrize("loss", LOSSES)
def test_default_fit_recovers_risks_and_survival_curves(loss):
    model = GradientBoostingSurvival(loss=loss).fit(*make_survival_data(2500)[:2])
    (X_test, y_test, risk), times = make_survival_data(1000, seed=1), np.array([0, 0.3, 0.6, 1.0])
    assert np.corrcoef(model.predict(X_test), risk)[0, 1] > 0.96
    assert model.score(X_test, y_test) > 0.73
    curves = model.predict_survival_function(X_test, times)
    assert np.abs(curves - np.exp(-np.outer(np.exp(risk), times**2))).mean() < 0.04
    assert np.all(curves[:, 0] == 1) and np.all(np.diff(curves) <= 0)
    assert_array_equal(model.predict_survival_function(X_test[:1], times), curves[:1])


def test_subsampled_event_times_approximate_exact_fit(monkeypatch):
    exact = make_model(max_depth=2).fit(X, Y)
    monkeypatch.setattr(survival, "MAX_TIMES", 64)
    monkeypatch.setattr(survival, "MAX_TIE_TERMS", 4)
    assert np.abs(make_model(max_depth=2).fit(X, Y).predict(X) - exact.predict(X)).mean() < 0.02


def test_every_target_format_gives_same_model():
    events, times = Y[:, 0] == 1, Y[:, 1]
    columns = {"died": events, "days": times}
    expected = make_model().fit(X, Y)
    for y in (np.rec.fromarrays([events, times]), pd.DataFrame(columns), pl.DataFrame(columns)):
        assert_same_trees(model := make_model().fit(X, y), expected)
        assert model.score(X, y) == expected.score(X, Y)
    assert cross_val_score(make_model(), X, pd.DataFrame(columns), cv=2).min() > 0.65


@pytest.mark.parametrize("loss", LOSSES)
def test_zero_weight_is_equivalent_to_dropping_row(loss):
    has_weight = np.arange(len(X)) % 3 > 0
    model = make_model(loss).fit(X, Y, has_weight)
    expected = make_model(loss).fit(X[has_weight], Y[has_weight])
    assert_same_trees(model, expected)
    assert model.score(X, Y, has_weight) == expected.score(X[has_weight], Y[has_weight])


@pytest.mark.parametrize("loss", LOSSES)
def test_high_cardinality_categories_are_encoded_by_risk(loss):
    rng = np.random.default_rng(0)
    wards, risks = rng.integers(60, size=1500), 1.5 * rng.normal(size=60)
    times = rng.exponential(np.exp(-risks[wards]))
    frame, y = pd.DataFrame({"ward": wards}).astype("category"), np.c_[times < 1, times.clip(0, 1)]
    model = make_model(loss, n_estimators=30).fit(frame, y)
    assert np.corrcoef(model.predict(frame), risks[wards])[0, 1] > 0.9


@pytest.mark.parametrize("scoring", ["loss", "concordance"])
def test_early_stopping_keeps_the_best_round(scoring):
    X_val, y_val, _ = make_survival_data(300, seed=2)
    model = make_model(n_estimators=200, learning_rate=0.5, n_iter_no_change=5, scoring=scoring)
    scores = model.fit(X, Y, X_val=X_val, y_val=y_val).validation_score_
    assert model.n_iter_ == 1 + (scores.argmin() if scoring == "loss" else scores.argmax()) < 50
    baseline = make_model(n_estimators=model.n_iter_, learning_rate=0.5).fit(X, Y)
    assert_allclose(
        *(estimator.predict_survival_function(X, [0.5]) for estimator in (model, baseline))
    )


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("n_rows", [2, 60])
def test_single_event_gives_finite_survival_curves(loss, n_rows):
    y = np.c_[np.arange(n_rows) == 1, np.arange(n_rows) + 1]
    model = GradientBoostingSurvival(loss=loss).fit(X[:n_rows], y)
    assert np.isfinite(model.predict_survival_function(X, [1, 5, np.inf])).all()


@pytest.mark.parametrize("loss", LOSSES)
def test_save_warm_start_contributions_and_onnx_match_predictions(loss, tmp_path):
    model = make_model(loss, callbacks=Checkpoint(tmp_path / "early", every=4)).fit(X, Y)
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="checkpoint has no survival curves"):
        load(tmp_path / "early").predict_survival_function(X, [1])
    resumed = load(tmp_path / "early").set_params(warm_start=True).fit(X, Y)
    for restored in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), resumed):
        assert_array_equal(
            *(estimator.predict_survival_function(X, [0.2, 1]) for estimator in (restored, model))
        )
    assert_allclose(model.predict_contributions(X).sum(axis=1), model.predict(X), atol=1e-12)
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    assert_allclose(session.run(None, {session.get_inputs()[0].name: X})[0], model.predict(X))
    with pytest.raises(ValueError, match="cannot change the loss"):
        resumed.set_params(loss="aft" if loss == "cox" else "cox").fit(X, Y)


@pytest.mark.parametrize("loss", LOSSES)
def test_distributed_fit_matches_local_fit(loss):
    expected = make_model(loss, scoring="concordance").fit(X, Y)
    for worker_model in fit_on_workers(make_model(loss, scoring="concordance"), FitData(X, Y)):
        assert_same_trees(worker_model, expected)
        assert_array_equal(worker_model.train_score_, expected.train_score_)
        assert_array_equal(
            *(estimator.predict_survival_function(X, [1]) for estimator in (worker_model, expected))
        )


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (Y[:, 1], "two columns"),
        (Y[:, ::-1], "time comes second"),
        (Y * [1, -1], "negative time"),
        (Y * [0, 1], "no events"),
        (Y * [1, np.nan], "time column of y contains NaN"),
        (Y * [1, 0], "'aft' needs times above zero"),
    ],
)
def test_invalid_targets_raise(y, message):
    with pytest.raises(ValueError, match=message):
        make_model("aft").fit(X, y)


@pytest.mark.parametrize("times", [[-1], [np.nan], [[1, 2]], "soon"])
def test_invalid_times_raise(times):
    with pytest.raises(ValueError, match="times must be"):
        make_model().fit(X, Y).predict_survival_function(X, times)


@pytest.mark.parametrize("n_estimators", ["auto", 100])
def test_aft_curves_are_calibrated_on_small_dataset(n_estimators):
    rng = np.random.default_rng(1)
    table = rng.normal(size=(4500, 8))
    times = np.exp(3 + table[:, 0] + table[:, 1] / 2 + 0.6 * rng.logistic(size=4500))
    censoring_times = rng.uniform(10, 150, 4500)
    model = GradientBoostingSurvival(loss="aft", n_estimators=n_estimators)
    model.fit(table[:500], np.c_[times < censoring_times, np.minimum(times, censoring_times)][:500])
    predicted = model.predict_survival_function(table[500:], [20])[:, 0]
    is_low_risk = predicted > np.quantile(predicted, 0.75)
    assert predicted[is_low_risk].mean() == pytest.approx(
        np.mean(times[500:][is_low_risk] > 20), abs=0.05
    )


@pytest.mark.parametrize("convert", [lambda y: y, pl.from_pandas, lambda y: y.to_records(False)])
def test_durations_are_converted_to_days(convert):
    days = np.ceil(50 * Y[:, 1])
    durations = pd.DataFrame({"event": Y[:, 0] == 1, "time": pd.to_timedelta(days, "D")})
    model = pickle.loads(pickle.dumps(make_model().fit(X, convert(durations))))
    numeric = make_model().fit(X, np.c_[Y[:, 0], days])
    assert model.score(X, convert(durations)) == numeric.score(X, np.c_[Y[:, 0], days])
    for times in ([10, 20], pd.to_timedelta([240, 480], "h")):
        assert_array_equal(
            model.predict_survival_function(X, times),
            numeric.predict_survival_function(X, [10, 20]),
        )
    with pytest.raises(ValueError, match="durations, but the model was fitted on numbers"):
        numeric.predict_survival_function(X, pd.to_timedelta([1], "D"))
