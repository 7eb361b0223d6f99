"""Tests of `to_xgboost`, and of `explain` with the shap package."""

import json

import numpy as np
import pandas as pd
import pytest
import shap
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from reference import make_table
from sklearn.base import is_classifier

import accelboost as ab

X, Y = make_table(600, 3, 0, missing=0.1)
X, ROWS = X.astype(np.float32), np.arange(600)
FRAME = pd.DataFrame(X, columns=list("abc")).assign(
    size=pd.Categorical(np.array(["S", "M", None, "L"])[ROWS % 4]),
    town=pd.Categorical(ROWS * ROWS % 97 + 100),
)
Y = Y + ROWS % 4 % 3 + (ROWS * ROWS % 97) % 2
Y_BINARY, Y_MULTICLASS = np.median(Y) < Y, np.digitize(Y, np.quantile(Y, [0.3, 0.6]))
Classifier, Regressor = ab.GradientBoostingClassifier, ab.GradientBoostingRegressor


def make_dmatrix(table):
    return xgboost.DMatrix(table, enable_categorical=True, nthread=1)


@pytest.mark.parametrize("table", [X, FRAME], ids=["array", "frame"])
@pytest.mark.parametrize(
    "model, y",
    [
        (Regressor(), Y),
        (Regressor(loss="poisson"), np.exp(Y / 3)),
        (Regressor(multi_strategy="shared"), np.c_[Y, Y_BINARY]),
        (Regressor(min_samples_leaf=500), Y),
        (Classifier(), Y_BINARY),
        (Classifier(), Y_MULTICLASS),
        (Classifier(multi_strategy="shared"), Y_MULTICLASS),
        (Classifier(), np.c_[Y_BINARY, Y_MULTICLASS == 1]),
        (ab.AdaBoostClassifier(), Y_BINARY),
        (ab.AdaBoostClassifier(), Y_MULTICLASS),
        (ab.RandomForestClassifier(max_depth=4), Y_BINARY),
        (ab.RandomForestClassifier(max_depth=4), Y_MULTICLASS),
    ],
)
def test_xgboost_booster_matches_predictions(model, y, table):
    model.set_params(n_estimators=5).fit(table, y)
    expected = model.predict_proba(table) if is_classifier(model) else model.predict(table)
    expected = expected[:, 1] if y is Y_BINARY else expected
    booster = xgboost.Booster(model_file=model.to_xgboost().save_raw())
    assert_allclose(booster.predict(make_dmatrix(table)), expected, rtol=1e-5, atol=1e-5)


def test_categories_are_matched_by_name():
    model = Regressor(n_estimators=5).fit(FRAME, Y)
    reordered = FRAME.assign(size=FRAME["size"].cat.reorder_categories(["S", "L", "M"]))
    booster = model.to_xgboost()
    assert_allclose(booster.predict(make_dmatrix(reordered)), model.predict(FRAME), atol=1e-5)
    assert json.loads(booster.attr("accelboost"))["columns"][3]["levels"] == ["L", "M", "S"]


@pytest.mark.parametrize("model, y", [(Regressor(), Y), (ab.AdaBoostClassifier(), Y_MULTICLASS)])
def test_shap_tree_explainer_matches_explain(model, y):
    model.set_params(n_estimators=6).fit(X, y)
    expected, actual = shap.TreeExplainer(model.to_xgboost())(X[:20]), model.explain(X[:20])
    scale = model.model_.get_decision_scale(model.n_iter_)
    assert_allclose(expected.values * scale, actual.values, atol=1e-5)
    assert_allclose(expected.base_values * scale, actual.base_values, atol=1e-5)


def test_unsupported_models_and_column_names_are_rejected():
    with pytest.raises(ValueError, match="XGBoost cannot express the weighted median"):
        ab.AdaBoostRegressor(n_estimators=2).fit(X, Y).to_xgboost()
    with pytest.raises(ValueError, match="Rename the column 'a<1'"):
        Regressor(n_estimators=2).fit(FRAME.rename(columns={"a": "a<1"}), Y).to_xgboost()


@pytest.mark.filterwarnings("ignore:::shap")
def test_shap_plots_accept_an_explanation():
    from matplotlib import pyplot as plt

    frame = FRAME.assign(day=ROWS.astype("M8[D]"))
    model = Classifier(n_estimators=4).fit(frame, np.array(list("xyz"))[Y_MULTICLASS])
    explanation = model.explain(frame[frame.columns[::-1]][:30])
    assert explanation.feature_names == list(frame) and list(explanation.output_names) == [
        "x",
        "y",
        "z",
    ]
    assert_array_equal(explanation.display_data[:2, 3], ["S", "M"])
    assert_allclose(
        explanation.values.sum(axis=1) + explanation.base_values,
        model.decision_function(frame[:30]),
    )
    shap.plots.beeswarm(explanation[:, :, 1], show=False)
    plt.close("all")
    ax = shap.plots.waterfall(explanation[0, :, 1], show=False)
    assert any("S = size" in label.get_text() for label in ax.figure.axes[0].get_yticklabels())
    plt.close("all")


def test_timedeltas_equal_to_a_threshold_take_the_same_branch():
    minutes = np.random.default_rng(0).integers(1440, size=400)
    model = Regressor(n_estimators=30, min_samples_leaf=1)
    model.fit(pd.DataFrame({"time": pd.to_timedelta(minutes, "min")}), np.sin(minutes))
    expected = model.predict(pd.DataFrame({"time": pd.to_timedelta(np.arange(1440), "min")}))
    actual = model.to_xgboost().predict(
        make_dmatrix(pd.DataFrame({"time": np.arange(1440) * 60e6}))
    )
    assert_allclose(actual, expected, atol=1e-5)


def test_infinities_take_the_same_branch():
    table = np.where(ROWS[:, None] % 7 == [0, 1, 2], [np.inf, -np.inf, np.inf], X).astype("f4")
    model = Regressor(n_estimators=20).fit(table, Y + 3 * np.isnan(table).sum(axis=1))
    assert np.inf in model.model_.ensemble.threshold
    booster = xgboost.Booster(model_file=model.to_xgboost().save_raw("json"))
    assert_allclose(booster.inplace_predict(table), model.predict(table), atol=1e-5)


@pytest.mark.filterwarnings("ignore:::shap")
def test_explanation_displays_text_and_has_a_continuous_date_axis():
    from matplotlib import pyplot as plt

    notes = [f"w{row % 7} w{row % 11} w{row % 13} w{row % 17}" for row in ROWS]
    frame = pd.DataFrame({"note": notes, "sold": ROWS.astype("M8[D]")})
    explanation = Regressor(n_estimators=5).fit(frame, ROWS % 7 + ROWS / 99).explain(frame)
    assert explanation[31].display_data.tolist() == [notes[31], "1970-02-01 00:00:00"]
    axes = shap.plots.scatter(explanation[:, "sold"], show=False)
    ticks = axes.get_xticks()
    plt.close("all")
    assert len(ticks) < 15 and 1969 < ticks.min() < ticks.max() < 1973
