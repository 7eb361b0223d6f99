"""Tests of `accelboost.plot`."""

import io
import itertools
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from reference import make_table
from sklearn.naive_bayes import GaussianNB

from accelboost import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    load,
    plot,
)
from accelboost.plot.regions import MIN_MARKER_AREA

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 2))
y = X[:, 0] + X[:, 1] ** 2 + rng.normal(0, 0.5, 120)
labels = np.digitize(y, [0, 1.5])


@pytest.fixture
def ax():
    return Figure().subplots()


def render_texts(ax):
    """Render the figure to SVG and return its text elements. Mathtext would appear in fragments."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(file := io.BytesIO(), format="svg")
    return [
        node.text or "" for node in ElementTree.fromstring(file.getvalue()).iterfind(".//{*}text")
    ]


def test_matplotlib_is_imported_lazily():
    code = "import sys, accelboost; assert 'matplotlib' not in sys.modules; accelboost.plot.tree"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_figure_is_created_when_ax_is_omitted():
    plt.switch_backend("agg")
    assert plot.importances(AdaBoostRegressor(n_estimators=2).fit(X, y)) is plt.gca()
    plt.close("all")


@pytest.mark.filterwarnings("ignore:Glyph .* missing from font")
@pytest.mark.parametrize("name", [r"$\bad{$", "_<b>&amp;</b>", "цена 価格"])
def test_names_and_labels_are_rendered_literally(name):
    frame = pd.DataFrame({name: X[:, 0], "other": X[:, 1]})
    named_labels = np.array([name, "b", "c"])[labels]
    model = AdaBoostClassifier(n_estimators=9).fit(frame, named_labels)
    categorical_model = AdaBoostClassifier(n_estimators=2).fit(
        pd.DataFrame({name: named_labels}), labels > 0
    )
    regressor = AdaBoostRegressor(n_estimators=2).fit(frame, y)
    for draw, min_count in [
        (lambda ax: plot.shape_function(model, name, ax=ax), 2),
        (lambda ax: plot.shape_function(categorical_model, name, ax=ax), 2),
        (lambda ax: plot.decision_regions(model, frame, named_labels, ax=ax), 2),
        (lambda ax: plot.importances(model, ax=ax), 1),
        (lambda ax: plot.tree(categorical_model, ax=ax), 1),
        (lambda ax: plot.regression_fit(regressor, frame, y, column=name, ax=ax), 1),
        (lambda ax: plot.residuals(regressor, frame, y, column=name, ax=ax), 1),
    ]:
        ax = Figure().subplots()
        assert draw(ax) is ax
        assert sum(name in text for text in render_texts(ax)) >= min_count


def test_step_plot_matches_shape_function(ax):
    model = AdaBoostClassifier().fit(X, labels > 0)
    function = model.shape_functions()["x1"]
    x, heights = plot.shape_function(model, "x1", X, ax=ax).lines[-1].get_data()
    assert_array_equal(x, [X[:, 1].min(), *function.edges, X[:, 1].max()])
    assert_array_equal(heights[:-1], function.values)


@pytest.mark.parametrize("pass_data", [False, True])
@pytest.mark.parametrize("column", ["day", "wait", "wild", "constant", "many"])
def test_shape_function_plot_handles_edge_case_columns(ax, column, pass_data):
    frame = pd.DataFrame(
        {
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(y.round(), "D"),
            "wait": pd.to_timedelta(X[:, 0], "min"),
            "wild": np.array([-np.inf, 1, np.inf])[labels],
            "constant": 1.0,
            "many": [f"m{row % 40}" for row in range(120)],
        }
    ).mask(np.random.default_rng(0).random((120, 5)) < 0.1)
    model = GradientBoostingRegressor(n_estimators=80, learning_rate=0.5, max_depth=1).fit(frame, y)
    rendered = " ".join(
        render_texts(plot.shape_function(model, column, frame if pass_data else None, ax=ax))
    )
    assert column in rendered
    assert ("missing" in rendered) == (pass_data or column == "many")
    assert np.isfinite(ax.get_xlim()).all()


@pytest.mark.parametrize("algorithm", ["samme", "real", "gentle"])
@pytest.mark.parametrize("target", [labels > 0, labels])
def test_marker_area_is_proportional_to_row_weight_at_round(ax, algorithm, target):
    sample_weight = np.linspace(1, 2, len(X))
    models = [
        AdaBoostClassifier(n_estimators=n, algorithm=algorithm, class_weight="balanced")
        for n in (4, 9)
    ]
    short_model, long_model = (model.fit(X, target, sample_weight) for model in models)
    plot.decision_regions(long_model, X, target, n_rounds=4, sample_weight=sample_weight, ax=ax)
    points = ax.collections[-1]
    areas = (points.get_sizes() - MIN_MARKER_AREA)[np.argsort(points.get_offsets()[:, 0])]
    assert_allclose(areas / areas.sum(), short_model.row_weights_[np.argsort(X[:, 0])], rtol=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        AdaBoostClassifier(n_estimators=5, max_depth=2),
        AdaBoostClassifier(GaussianNB(), n_estimators=2),
        GradientBoostingClassifier(n_estimators=5),
    ],
)
def test_decision_regions_match_predictions(ax, model):
    mesh = plot.decision_regions(model.fit(X, labels), X, labels, ax=ax).collections[0]
    corners = np.asarray(mesh.get_coordinates())
    centres = (corners[1:, 1:] + corners[:-1, :-1]).reshape(-1, 2) / 2
    assert_array_equal(mesh.get_array().ravel(), model.predict(centres))


def test_decision_regions_draw_split_thresholds(ax):
    model = AdaBoostClassifier(n_estimators=4).fit(X, labels)
    segments = plot.decision_regions(model, X, labels, ax=ax).collections[1].get_segments()
    drawn_thresholds = [start[start == end].item() for start, end in segments]
    assert sorted(drawn_thresholds) == sorted(tree.thresholds[0] for tree in model.estimators_)


def test_learning_curves_show_scores_and_best_round(ax):
    model = GradientBoostingRegressor(
        n_estimators=200, learning_rate=1.0, early_stopping=True, n_iter_no_change=5
    ).fit(X[:80], y[:80], X_val=X[80:], y_val=y[80:])
    training, validation, best_round_line = plot.learning_curves(model, ax=ax).lines
    assert_array_equal(training.get_ydata(), model.train_score_)
    assert (
        best_round_line.get_xdata()[0] == validation.get_xdata()[np.argmin(validation.get_ydata())]
    )


def test_plots_label_trial_scores_and_sampled_rows(ax):
    model = GradientBoostingRegressor(subsample=0.5, scoring=["rmse", "r2"]).fit(X, y)
    rendered = render_texts(plot.learning_curves(model, ax=ax))
    assert {"validation of the trial", "rmse"} <= set(rendered) and len(ax.lines) == 2
    ax.clear()
    assert f"{model.trees_to_frame()['count'][0]} sampled rows" in render_texts(
        plot.tree(model, ax=ax)
    )


def test_importances_are_sorted_descending(ax):
    model = AdaBoostRegressor(n_estimators=5).fit(X, y)
    (bar,) = plot.importances(model, n_columns=1, ax=ax).patches
    assert bar.get_width() == model.feature_importances_.max()
    assert ax.get_yticklabels()[0].get_text() == f"x{model.feature_importances_.argmax()}"


def test_tree_plot_respects_max_depth(ax):
    model = AdaBoostRegressor(n_estimators=2, max_depth=4).fit(X, y)
    nodes = model.trees_to_frame().query("tree == 1 and depth <= 2")
    rendered = render_texts(plot.tree(model, 1, max_depth=2, ax=ax))
    assert sorted(int(x.split()[0]) for x in rendered if x.endswith("rows")) == sorted(
        nodes["count"]
    )


@pytest.mark.parametrize("model", [AdaBoostRegressor(), GradientBoostingRegressor(n_estimators=9)])
def test_regression_fit_and_residuals_match_staged_predictions(model):
    x, (left, right) = X[:, :1], Figure().subplots(1, 2)
    stages = np.array(list(model.fit(x, y).staged_predict(x)))[[0, 2]]
    fits = plot.regression_fit(model, x, y, rounds=[1, 3], ax=left).lines
    assert_allclose([line.get_ydata() for line in fits], stages[:, np.argsort(x[:, 0])])
    errors = plot.residuals(model, x, y, rounds=[1, 3], ax=right).lines[1:]
    assert_allclose([line.get_ydata() for line in errors], y - stages)


def test_invalid_arguments_raise_value_error(ax):
    classifier = AdaBoostClassifier(n_estimators=3).fit(X, labels)
    regressor = AdaBoostRegressor(n_estimators=3).fit(X, y)
    one_column_model = AdaBoostClassifier(n_estimators=3).fit(X[:, :1], labels)
    for draw, message in [
        (lambda: plot.decision_regions(regressor, X, y, ax=ax), "needs a classifier"),
        (lambda: plot.decision_regions(one_column_model, X, labels, ax=ax), "two numeric columns"),
        (lambda: plot.decision_regions(classifier, X, labels + 5, ax=ax), "not among classes_"),
        (lambda: plot.decision_regions(classifier, X, labels, n_rounds=4, ax=ax), "from 0 to 3"),
        (lambda: plot.residuals(regressor, X, y[1:], ax=ax), "y must have one value"),
        (lambda: plot.residuals(regressor, X, y, rounds=[], ax=ax), "rounds is empty"),
        (lambda: plot.regression_fit(classifier, X, y, ax=ax), "needs a regressor"),
        (lambda: plot.shape_function(classifier, "nope", ax=ax), "'nope', which is not a column"),
        (lambda: plot.learning_curves(classifier, ax=ax), "recorded no scores"),
        (lambda: plot.tree(classifier, 3, ax=ax), "index must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            draw()


@pytest.mark.parametrize("class_weight", [None, "balanced", {1: 3}], ids=str)
def test_decision_regions_show_row_weights_of_loaded_model(ax, tmp_path, class_weight):
    X, y = make_table(90, 2, 3)
    y, weights = y == 1, np.linspace(1, 2, 90)
    model = AdaBoostClassifier(n_estimators=5, class_weight=class_weight).fit(X, y, weights)
    model.save(tmp_path / "model")
    plot.decision_regions(load(tmp_path / "model"), X, y, sample_weight=weights, ax=ax)
    areas = ax.collections[-1].get_sizes() - MIN_MARKER_AREA
    np.testing.assert_allclose(areas / areas.sum(), np.sort(model.row_weights_)[::-1])


@pytest.mark.parametrize("pass_data", [False, True])
def test_pair_terms_plot_as_heatmaps_and_log_link_as_factors(pass_data):
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(X[:, 1].round(1), "D")
    frame = pd.DataFrame({"size": X[:, 0], "day": day, "kind": np.array(list("abc"))[labels]})
    frame.loc[::9, "size"], data = np.nan, frame if pass_data else None
    model = GradientBoostingRegressor(loss="poisson", n_estimators=40, max_depth=2)
    shapes = model.fit(frame, np.exp(y + X[:, 0] * X[:, 1])).shape_functions()
    pairs = [name for name in shapes if " & " in name]
    assert len(pairs) >= 3
    for name in pairs:
        ax = plot.shape_function(model, name, data, ax=Figure().subplots())
        assert np.isin(ax.collections[0].get_array(), shapes[name].values).all()
        assert f"{ax.get_xlabel()} & {ax.get_ylabel()}" == name and "factor" in render_texts(ax)
    ax = plot.shape_function(model, "size", ax=Figure().subplots())
    assert_array_equal(ax.lines[0].get_ydata()[:-1], np.exp(shapes["size"].values))
    with pytest.raises(ValueError, match="factors=True needs"):
        plot.shape_function(model.set_params(loss="huber").fit(frame, y), "size", factors=True)


def test_decision_regions_accept_derived_features(ax):
    model = GradientBoostingClassifier(n_estimators=8, derived_features=True)
    model.fit(X, X.sum(axis=1) > 0)
    assert model.model_.ensemble.feature.max() >= 2
    assert len(plot.decision_regions(model, X, X.sum(axis=1) > 0, ax=ax).collections) >= 2


@pytest.mark.parametrize("index", range(4))
def test_tree_nodes_with_long_names_do_not_overlap(ax, index):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(900, 9)))
    frame = frame.add_prefix("monthly_charges_in_the_year_before_")
    model = GradientBoostingRegressor(n_estimators=4, derived_features=True)
    plot.tree(model.fit(frame, frame.sum(axis=1)), index, ax=ax)
    render_texts(ax)
    patches = filter(None, (text.get_bbox_patch() for text in ax.texts))
    boxes = [patch.get_window_extent() for patch in patches]
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))
