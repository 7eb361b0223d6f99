"""Every public operation on a default fit of every estimator, on a table of every column type.

The expected outcome of each combination is read from the support matrix in docs/reference.md.
"""

import copy
import inspect
import json
import pickle
import re
import uuid
import warnings
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import sklearn
import treelite
import xgboost
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, ndcg_score, r2_score

import accelboost
from accelboost import plot
from accelboost.model.outputs import compute_decision_values
from accelboost.model.predictor import Predictor

N_TRAIN_ROWS, N_TEST_ROWS, N_EXPLAINED_ROWS = 400, 80, 2
QUERY_SIZE = 20
SURVIVAL_TIMES = [0.0, 0.5, 1.0, 2.0]

# The data


def make_mixed_table(n_rows, seed):
    """Return a frame with every column type in docs/inputs.md, and a continuous signal.

    The signal is mostly a difference of two columns, so gradient boosting selects derived
    features or a linear base. It also depends on the text, on the local hour and on a category.
    """
    rng = np.random.default_rng(seed)

    def mask_randomly(values):
        return pd.Series(values).mask(rng.random(n_rows) < 0.1)

    def draw_durations(n_units, unit):
        return pd.to_timedelta(rng.integers(n_units, size=n_rows), unit)

    income, spending = rng.uniform(1, 3, (2, n_rows))
    timestamps = pd.Timestamp("2023-01-01", tz="Europe/Paris") + draw_durations(400 * 24, "h")
    dates = pd.Timestamp("2022-01-01") + draw_durations(500, "D")
    is_positive = rng.random(n_rows) < 0.5
    words = ["the", "parcel", "order", "arrived", "box", "item", "was", "late", "very", "small"]
    sentences = [
        " ".join([*rng.choice(words, 5), "good" if flag else "bad"]) for flag in is_positive
    ]
    X = pd.DataFrame(
        {
            "float64": income,
            "float32": spending.astype(np.float32),
            "float_with_nan": mask_randomly(rng.normal(size=n_rows)),
            "integer": rng.integers(9, size=n_rows),
            "nullable_integer": mask_randomly(rng.integers(9, size=n_rows)).astype("Int64"),
            "boolean": rng.random(n_rows) < 0.5,
            "decimal": [Decimal(int(cents)) / 100 for cents in rng.integers(800, size=n_rows)],
            "category": mask_randomly(rng.choice(["a", "b", "c"], n_rows)).astype("category"),
            "ordered": pd.Categorical.from_codes(
                rng.integers(3, size=n_rows), ["low", "medium", "high"], ordered=True
            ),
            "string": rng.choice(["north", "south", "east"], n_rows),
            "uuid": [uuid.UUID(int=int(index)) for index in rng.integers(4, size=n_rows)],
            "customer_id": [f"u{index}" for index in rng.integers(50, size=n_rows)],
            "duration": mask_randomly(draw_durations(10_000, "s")),
            "time_of_day": (pd.Timestamp(0) + draw_durations(24 * 60, "min")).time,
            "number_as_text": [f"${amount:,.2f}" for amount in rng.uniform(500, 5000, n_rows)],
            "date": mask_randomly(dates),
            "date_as_text": (dates + draw_durations(500, "D")).strftime("%Y-%m-%d"),
            "period": (dates + draw_durations(500, "D")).to_period("M"),
            "timestamp": timestamps,
            "free_text": mask_randomly(sentences),
        }
    )
    effects = 1.0 * is_positive + 2.0 * (timestamps.hour >= 12) + 0.5 * (X["string"] == "north")
    return X, 8 * (income - spending) + effects.to_numpy() + rng.normal(0, 0.1, n_rows)


TABLE, SIGNAL = make_mixed_table(N_TRAIN_ROWS + N_TEST_ROWS, seed=0)
TRAIN, TEST = slice(N_TRAIN_ROWS), slice(N_TRAIN_ROWS, None)
QUERIES = np.arange(N_TRAIN_ROWS) // QUERY_SIZE
TARGETS = {
    "binary": np.where(SIGNAL > 2, "yes", "no"),
    "multiclass": 10 * np.digitize(SIGNAL, [-1, 5]),
    "regression": SIGNAL,
    # NDCG on a few validation queries is noisy, so the grades depend only on the difference.
    "ranking": np.digitize(8 * (TABLE["float64"] - TABLE["float32"]), np.arange(-8, 10, 2)),
    "survival": np.c_[np.arange(len(SIGNAL)) % 5 > 0, np.exp(-SIGNAL / 8)],
}
TASKS = {
    "Classifier": ["binary", "multiclass"],
    "Regressor": ["regression"],
    "Ranker": ["ranking"],
    "Survival": ["survival"],
}
# Free text makes every export fail, and calendar features make two fail. Only a fit without
# those columns can compare an export's predictions with the model's.
DROPPED_COLUMNS = {
    "all_columns": [],
    "no_text": ["free_text"],
    "no_text_or_dates": ["free_text", "date", "date_as_text", "period", "timestamp"],
}

# The support matrix


def read_markdown_table(first_header):
    """Return the rows, as dicts, of the table in docs/reference.md with this first header."""
    page = (Path(__file__).parents[2] / "docs" / "reference.md").read_text("utf-8")
    table = re.search(rf"^\| {first_header} \|.*\n(\|.*\n)+", page, re.MULTILINE)[0]
    header, _, *rows = (
        [cell.strip() for cell in line[1:-1].split("|")] for line in table.splitlines()
    )
    return [dict(zip(header, row, strict=True)) for row in rows]


def find_code_spans(cell):
    return re.findall(r"`([^`]+)`", cell)


SUPPORT_MATRIX = {
    operation: row
    for row in read_markdown_table("Operation")
    for operation in find_code_spans(row["Operation"])
}
ERROR_FRAGMENTS = {
    row["Condition"]: find_code_spans(row["The error contains"])[0]
    for row in read_markdown_table("Condition")
}


def parse_conditions(cell):
    """Return the conditions of a cell, which is "Yes", "Unless a, b", "No: a" or empty."""
    if cell in ("Yes", ""):
        return []
    return re.fullmatch(r"(?:Unless|No:) (.+)", cell)[1].split(", ")


# Whether each condition of the support matrix holds for a fit.
CONDITIONS = {
    "text": lambda fit: "free_text" in fit.X,
    "derived": lambda fit: bool(fit.model.settings_["derived_features"]),
    "linear": lambda fit: bool(fit.model.settings_["linear_base"]),
    "calendar": lambda fit: (
        fit.nodes["feature"].str.contains(r"\((?:hour|weekday|month|day of \w+)\)$").any()
    ),
    "depth": lambda fit: fit.nodes["depth"].max() > 2,
    "median": lambda fit: isinstance(fit.model, accelboost.AdaBoostRegressor),
    "uncalibrated": lambda fit: fit.model.n_estimators != "auto",
    "unscored": lambda fit: fit.model.n_estimators != "auto",
    "columns": lambda fit: fit.X.shape[1] != 2,
}

# The fits

ESTIMATOR_CLASSES = [
    member
    for member in (getattr(accelboost, name) for name in accelboost.__all__)
    if isinstance(member, type) and issubclass(member, BaseEstimator)
]


def split_class_name(estimator_class):
    """Return the family and the role, such as "RandomForest" and "Classifier"."""
    return re.fullmatch(f"(.+)({'|'.join(TASKS)})", estimator_class.__name__).groups()


class Case(NamedTuple):
    """An estimator class, a key of `TARGETS` and a key of `DROPPED_COLUMNS`."""

    estimator_class: type
    task: str
    column_set: str

    def __str__(self):
        return f"{self.estimator_class.__name__}-{self.task}-{self.column_set}"


def list_cases():
    """Yield each estimator and task, with the column sets that change the expected outcomes."""
    for estimator_class in ESTIMATOR_CLASSES:
        family, role = split_class_name(estimator_class)
        redundant_column_set = {
            "AdditiveBoosting": "no_text",  # it ignores free text
            "GradientBoosting": "no_text_or_dates",  # derived features block the same exports
        }.get(family)
        for task in TASKS[role]:
            for column_set in DROPPED_COLUMNS:
                if column_set != redundant_column_set:
                    yield Case(estimator_class, task, column_set)


@dataclass
class Fit:
    """A fitted estimator, its test rows `X` and `y`, and the warnings that `fit` issued."""

    case: Case
    model: Any
    X: pd.DataFrame
    y: np.ndarray
    warning_messages: list[str]

    @cached_property
    def nodes(self):
        return self.model.trees_to_frame()

    @cached_property
    def raw_scores(self):
        """The scores before the link function, which is the identity for a default regressor."""
        return getattr(self.model, "decision_function", self.model.predict)(self.X)

    @cached_property
    def outputs(self):
        return predict_outputs(self.model, self.X)

    @cached_property
    def shape_functions(self):
        return self.model.shape_functions()

    @cached_property
    def contributions(self):
        return self.model.predict_contributions(self.X[:N_EXPLAINED_ROWS])


def predict_outputs(model, X):
    """Return a classifier's probabilities, or any other estimator's predictions."""
    return getattr(model, "predict_proba", model.predict)(X)


def get_parameters(case):
    """Return the parameters besides `n_jobs`. Every fit on all columns has the defaults.

    On fewer columns, only the regressors repeat the slow search for automatic settings.
    """
    if case.column_set == "all_columns" or case.task == "regression":
        return {}
    family, _ = split_class_name(case.estimator_class)
    return {
        "AdditiveBoosting": {"n_estimators": 60, "learning_rate": 0.3},
        "GradientBoosting": {"n_estimators": 60, "derived_features": True},
    }.get(family, {})


def fit_case(case):
    """Fit on one thread, which gives the same model as any `n_jobs`."""
    X, y = TABLE.drop(columns=DROPPED_COLUMNS[case.column_set]), TARGETS[case.task]
    groups = QUERIES if case.task == "ranking" else None
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = case.estimator_class(n_jobs=1, **get_parameters(case))
        model.fit(X[TRAIN], y[TRAIN], groups=groups)
    return Fit(case, model, X[TEST], y[TEST], [str(warning.message) for warning in caught])


@pytest.fixture(scope="module")
def get_fit():
    """Return `fit_case` with a cache, so that each case is fitted once."""
    return cache(fit_case)


# The checks. Each runs one operation on a fit, and asserts that its result is correct.

CHECKS = {}


def register_check(*operations):
    """Register a function `(fit, operation)` as the check of these operations."""

    def register(check):
        CHECKS.update(dict.fromkeys(operations, check))
        return check

    return register


def assert_same_model(actual, fit):
    assert type(actual) is type(fit.model)
    assert actual.get_params() == fit.model.get_params()
    assert_array_equal(predict_outputs(actual, fit.X), fit.outputs, strict=True)
    for name in ("feature_names_in_", "feature_importances_", "classes_", "settings_", "scores_"):
        assert_equal(getattr(actual, name, None), getattr(fit.model, name, None), name)
    if actual.n_estimators == "auto" and hasattr(actual, "predict_interval"):
        assert_array_equal(actual.predict_interval(fit.X), fit.model.predict_interval(fit.X))
    if fit.case.task == "survival":
        assert_array_equal(
            actual.predict_survival_function(fit.X, SURVIVAL_TIMES),
            fit.model.predict_survival_function(fit.X, SURVIVAL_TIMES),
        )


@register_check("fit")
def check_fit(fit, _):
    family, _ = split_class_name(fit.case.estimator_class)
    assert list(fit.model.feature_names_in_) == list(fit.X)
    assert fit.model.feature_importances_.sum() == pytest.approx(1)
    assert set(fit.X.columns[fit.model.feature_importances_ > 0.05]) >= {"float64", "float32"}
    if family == "GradientBoosting" and fit.model.settings_["linear_base"] is not True:
        assert fit.model.settings_["derived_features"]
        assert fit.nodes["feature"].str.contains("float64 .*float32|float32 .*float64").any()
    if family == "AdditiveBoosting" and "free_text" in fit.X:
        (message,) = fit.warning_messages
        assert "'free_text'" in message
    else:
        assert fit.warning_messages == []


@register_check("predict")
def check_predict(fit, _):
    predictions = fit.model.predict(fit.X)
    if is_classifier(fit.model):
        assert_array_equal(predictions, fit.model.classes_[fit.outputs.argmax(axis=1)])
        assert accuracy_score(fit.y, predictions) > 0.65
    else:
        assert np.corrcoef(predictions, SIGNAL[TEST])[0, 1] > 0.85
    reordered = fit.X[fit.X.columns[::-1]].assign(extra_column=1)
    assert_array_equal(fit.model.predict(reordered), predictions)


@register_check("predict(record)")
def check_single_record(fit, _):
    records, missing_counts = fit.X.to_dict("records"), fit.X.isna().sum(axis=1)
    for index in (missing_counts.argmin(), missing_counts.argmax()):
        for record in (records[index], fit.X.iloc[index]):
            assert_array_equal(predict_outputs(fit.model, record), fit.outputs[[index]])
    assert_array_equal(predict_outputs(fit.model, records), fit.outputs)


@register_check("predict_proba")
def check_predict_proba(fit, _):
    assert fit.outputs.shape == (N_TEST_ROWS, len(set(fit.y)))
    assert fit.outputs.min() >= 0
    assert_allclose(fit.outputs.sum(axis=1), 1, atol=1e-6)


@register_check("predict_log_proba")
def check_predict_log_proba(fit, _):
    assert_allclose(np.exp(fit.model.predict_log_proba(fit.X)), fit.outputs, atol=1e-12)


@register_check("decision_function")
def check_decision_function(fit, _):
    scores, is_binary = fit.raw_scores, fit.case.task == "binary"
    class_indices = (scores > 0).astype(int) if is_binary else scores.argmax(axis=1)
    assert_array_equal(fit.model.classes_[class_indices], fit.model.predict(fit.X))
    if hasattr(fit.model, "settings_"):  # only the boosters of log loss have log-odds as scores
        expected = expit(np.c_[-scores, scores]) if is_binary else softmax(scores, axis=1)
        assert_allclose(fit.outputs, expected, atol=1e-12)


@register_check("staged_predict", "staged_predict_proba", "staged_decision_function")
def check_staged_method(fit, operation):
    stages = list(getattr(fit.model, operation)(fit.X))
    assert len(stages) == fit.model.n_iter_
    assert_array_equal(stages[-1], getattr(fit.model, operation.removeprefix("staged_"))(fit.X))


@register_check("score")
def check_score(fit, _):
    predictions, metadata = fit.model.predict(fit.X), {}
    if fit.case.task == "ranking":
        metadata = {"groups": np.arange(N_TEST_ROWS) // QUERY_SIZE}
        gains = 2.0 ** fit.y.reshape(-1, QUERY_SIZE) - 1
        expected = ndcg_score(gains, predictions.reshape(-1, QUERY_SIZE), k=10)
    elif fit.case.task == "survival":
        events, times = fit.y.T
        is_comparable = (events[:, None] == 1) & (times[:, None] < times)
        concordance = (1 + np.sign(predictions[:, None] - predictions)) / 2
        expected = concordance[is_comparable].mean()
    else:
        expected = (accuracy_score if is_classifier(fit.model) else r2_score)(fit.y, predictions)
    assert fit.model.score(fit.X, fit.y, **metadata) == pytest.approx(expected)


@register_check("staged_score")
def check_staged_score(fit, _):
    # Only the first stage is evaluated, because scikit-learn's metrics are slow to validate.
    metric = accuracy_score if is_classifier(fit.model) else r2_score
    expected = metric(fit.y, next(fit.model.staged_predict(fit.X)))
    assert next(fit.model.staged_score(fit.X, fit.y)) == pytest.approx(expected)


@register_check("predict_interval")
def check_predict_interval(fit, _):
    lower, upper = fit.model.predict_interval(fit.X, coverage=0.9).T
    assert np.all((lower < fit.outputs) & (fit.outputs < upper))
    assert np.mean((lower <= fit.y) & (fit.y <= upper)) > 0.8
    assert np.mean(upper - lower) < 2 * fit.y.std()


@register_check("calibrate_intervals")
def check_calibrate_intervals(fit, _):
    model = copy.copy(fit.model).calibrate_intervals(fit.X, fit.y)
    assert np.mean(pd.Series(fit.y).between(*model.predict_interval(fit.X, 0.8).T)) > 0.7
    assert_array_equal(model.predict(fit.X), fit.outputs)


@register_check("predict_survival_function")
def check_predict_survival_function(fit, _):
    curves = fit.model.predict_survival_function(fit.X, SURVIVAL_TIMES)
    assert np.all(curves[:, 0] == 1) and curves.min() >= 0
    assert np.all(np.diff(curves, axis=1) <= 0)
    assert np.all(np.diff(curves[np.argsort(fit.outputs)], axis=0) <= 0)


@register_check("trees_to_frame")
def check_trees_to_frame(fit, _):
    splits = fit.nodes[fit.nodes["feature"].notna()]
    assert fit.nodes["round"].nunique() == fit.model.n_iter_
    assert len(fit.nodes) == fit.nodes["tree"].nunique() + 2 * len(splits)
    assert all(any(column in name for column in fit.X) for name in set(splits["feature"]))


@register_check("apply")
def check_apply(fit, _):
    leaf_indices = fit.model.apply(fit.X)
    root_positions = np.flatnonzero(fit.nodes["node"] == 0)
    assert leaf_indices.shape == (N_TEST_ROWS, len(root_positions))
    leaf_positions = root_positions + leaf_indices
    assert fit.nodes["feature"].isna().to_numpy()[leaf_positions].all()
    if hasattr(fit.model, "settings_") and fit.raw_scores.ndim == 1:
        # A booster's score is that of no rounds, plus the values of the row's leaves.
        base_model = fit.model.model_.truncate(0)
        base = Predictor(base_model, "cpu", 1, "").predict(compute_decision_values, fit.X)
        leaf_sums = fit.nodes["value"].to_numpy(np.float64)[leaf_positions].sum(axis=1)
        assert np.abs(fit.raw_scores - leaf_sums - base).max() < 1e-9


@register_check("predict_contributions")
def check_predict_contributions(fit, _):
    assert fit.contributions.shape[-1] == fit.X.shape[1] + 1
    assert_allclose(fit.contributions.sum(axis=-1), fit.raw_scores[:N_EXPLAINED_ROWS], atol=1e-9)


@register_check("predict_interactions")
def check_predict_interactions(fit, _):
    interactions = fit.model.predict_interactions(fit.X[:N_EXPLAINED_ROWS])
    assert_allclose(interactions, interactions.swapaxes(-1, -2), atol=1e-9)
    assert_allclose(interactions.sum(axis=-1), fit.contributions, atol=1e-9)


@register_check("explain")
def check_explain(fit, _):
    explanation = fit.model.explain(fit.X[:N_EXPLAINED_ROWS])
    assert list(explanation.feature_names) == list(fit.X)
    assert_array_equal(np.moveaxis(explanation.values, 1, -1), fit.contributions[..., :-1])
    assert_array_equal(explanation.base_values, fit.contributions[..., -1])
    assert_array_equal(explanation.data[:, 0], fit.X["float64"][:N_EXPLAINED_ROWS])


@register_check("shape_functions")
def check_shape_functions(fit, _):
    functions = fit.shape_functions
    scores = functions.intercept + sum(
        function(*(fit.X[column] for column in getattr(function, "columns", [name])))
        for name, function in functions.items()
    )
    assert_allclose(scores, fit.raw_scores, atol=1e-9)


@register_check("save")
def check_save_and_load(fit, _):
    with TemporaryDirectory() as directory:
        path = Path(directory) / "model.abm"
        fit.model.save(path)
        assert_same_model(accelboost.load(path), fit)


@register_check("pickle")
def check_pickle(fit, _):
    assert_same_model(pickle.loads(pickle.dumps(fit.model)), fit)


@register_check("deepcopy")
def check_deepcopy(fit, _):
    assert_same_model(copy.deepcopy(fit.model), fit)


@register_check("clone", "get_params", "set_params")
def check_clone_and_parameters(fit, _):
    cloned = clone(fit.model)
    assert cloned.get_params() == fit.case.estimator_class(n_jobs=1).get_params()
    with pytest.raises(NotFittedError):
        cloned.predict(fit.X)
    assert cloned.set_params(max_depth=5).get_params() == fit.model.get_params() | {"max_depth": 5}


@register_check("get_metadata_routing", "set_*_request")
def check_metadata_routing(fit, _):
    setter_names = [name for name in dir(fit.model) if re.fullmatch(r"set_\w+_request", name)]
    assert "set_fit_request" in setter_names
    for setter_name in setter_names:
        method = setter_name.removeprefix("set_").removesuffix("_request")
        metadata = "sample_weight" if method in ("fit", "score") else "offset"
        with sklearn.config_context(enable_metadata_routing=True):
            model = getattr(clone(fit.model), setter_name)(**{metadata: True})
        assert model.get_metadata_routing().consumes(method, [metadata]) == {metadata}


def convert_to_numbers(column):
    """Return a column that is not categorical as the float64 values that exports take."""
    match column.name:
        case "number_as_text":
            return column.str.replace("[$,]", "", regex=True).to_numpy(np.float64)
        case "date_as_text":
            column = pd.to_datetime(column)
        case "period":
            column = column.dt.start_time
        case "time_of_day":
            column = pd.to_timedelta(column.astype(str))
    if column.dtype.kind == "M":
        column = column - pd.Timestamp(0, tz=column.dt.tz)
    if column.dtype.kind == "m":
        column = column / pd.Timedelta(1, "us")
    return column.to_numpy(np.float64, na_value=np.nan)


def convert_to_strings(column):
    return np.array(["" if pd.isna(value) else str(value) for value in column], object)


def encode_matrix(X, column_descriptions):
    """Return `X` as one float64 matrix, with each category as its index in the exported list."""
    columns = []
    for description in column_descriptions:
        column = X[description["name"]]
        if "levels" in description:
            codes = pd.Index(description["levels"]).get_indexer(convert_to_strings(column))
            columns.append(np.where(codes < 0, np.nan, codes))
        else:
            columns.append(convert_to_numbers(column))
    return np.column_stack(columns)


def assert_matches_outputs(actual, expected, atol):
    """Compare an export's outputs, which have only the second of two classes' probabilities."""
    expected = expected.reshape(len(expected), -1)
    expected = expected[:, 1:] if expected.shape[1] == 2 else expected
    assert_allclose(actual.reshape(len(expected), -1), expected, atol=atol)


@register_check("to_onnx")
def check_to_onnx(fit, _):
    session = onnxruntime.InferenceSession(fit.model.to_onnx().SerializeToString())
    converters = {"tensor(string)": convert_to_strings, "tensor(double)": convert_to_numbers}
    feed = {
        tensor.name: converters[tensor.type](fit.X[tensor.name]) for tensor in session.get_inputs()
    }
    if is_classifier(fit.model):
        labels, outputs, scores = session.run(["label", "probabilities", "decision"], feed)
        assert_array_equal(labels, fit.model.predict(fit.X))
        assert_allclose(scores, fit.raw_scores, atol=1e-9)
    else:
        (outputs,) = session.run(["prediction"], feed)
    assert_allclose(outputs, fit.outputs, atol=1e-9)


@register_check("to_treelite")
def check_to_treelite(fit, _):
    exported = fit.model.to_treelite()
    matrix = encode_matrix(fit.X, exported.attributes["columns"])
    assert_matches_outputs(treelite.gtil.predict(exported, matrix), fit.outputs, atol=1e-5)


@register_check("to_xgboost")
def check_to_xgboost(fit, _):
    booster = fit.model.to_xgboost()
    matrix = xgboost.DMatrix(
        encode_matrix(fit.X, json.loads(booster.attr("accelboost"))["columns"]),
        feature_names=booster.feature_names,
        feature_types=booster.feature_types,
        enable_categorical=True,
    )
    assert_matches_outputs(booster.predict(matrix), fit.outputs, atol=1e-4)


def draw_plot(operation, *arguments, **keywords):
    """Call a function of `accelboost.plot` on new axes, and return them."""
    ax = Figure().subplots()
    assert getattr(plot, operation.removeprefix("plot."))(*arguments, **keywords, ax=ax) is ax
    return ax


@register_check("plot.importances")
def check_importances_plot(fit, operation):
    ax = draw_plot(operation, fit.model, n_columns=3)
    expected = pd.Series(fit.model.feature_importances_, fit.X.columns).nlargest(3)
    assert [label.get_text() for label in ax.get_yticklabels()] == list(expected.index)
    assert_allclose([bar.get_width() for bar in ax.patches], expected)


@register_check("plot.learning_curves")
def check_learning_curves_plot(fit, operation):
    ax = draw_plot(operation, fit.model)
    assert_array_equal(ax.lines[0].get_ydata(), fit.model.validation_score_)


@register_check("plot.tree")
def check_tree_plot(fit, operation):
    ax = draw_plot(operation, fit.model, max_depth=1)
    root_feature = fit.nodes["feature"][0]
    assert any(root_feature.split()[0] in text.get_text() for text in ax.texts)


@register_check("plot.shape_function")
def check_shape_function_plot(fit, operation):
    ax = draw_plot(operation, fit.model, "float64", fit.X)
    values = fit.shape_functions["float64"].values
    plotted = np.concatenate([line.get_ydata() for line in ax.lines])
    assert ax.get_xlabel() == "float64" and np.isin(values, plotted).all()


@register_check("plot.regression_fit")
def check_regression_fit_plot(fit, operation):
    ax = draw_plot(operation, fit.model, fit.X, fit.y)
    assert_array_equal(ax.lines[-1].get_xydata(), np.c_[fit.y, fit.outputs][np.argsort(fit.y)])


@register_check("plot.residuals")
def check_residuals_plot(fit, operation):
    ax = draw_plot(operation, fit.model, fit.X, fit.y)
    assert_allclose(ax.lines[-1].get_xydata(), np.c_[fit.outputs, fit.y - fit.outputs])


@register_check("plot.decision_regions")
def check_decision_regions_plot(fit, operation):
    assert draw_plot(operation, fit.model, fit.X, fit.y).collections


# The tests


def list_public_methods(estimator_class):
    """Return the public methods' names, with scikit-learn's request setters as one name."""
    return {
        re.sub(r"^set_\w+_request$", "set_*_request", name)
        for name, _ in inspect.getmembers(estimator_class, inspect.isroutine)
        if not name.startswith("_")
    }


def list_combinations():
    """Yield each case with every operation or, if it drops columns, with those that this affects.

    These are the operations that a column type can block, and `predict(record)`, whose fast path
    applies only without free text.
    """
    for case in list_cases():
        family, _ = split_class_name(case.estimator_class)
        for operation, row in SUPPORT_MATRIX.items():
            if (
                case.column_set == "all_columns"
                or operation in ("fit", "predict(record)")
                or {"text", "calendar"} & set(parse_conditions(row[family]))
            ):
                yield case, operation


def test_support_matrix_lists_every_public_method_and_plot():
    methods = set().union(*map(list_public_methods, ESTIMATOR_CLASSES))
    plots = {f"plot.{name}" for name in plot.__all__}
    other_operations = {"predict(record)", "pickle", "deepcopy", "clone"}
    assert set(SUPPORT_MATRIX) == methods | plots | other_operations == set(CHECKS)


def test_support_matrix_defines_exactly_the_conditions_that_it_uses():
    families = {split_class_name(estimator_class)[0] for estimator_class in ESTIMATOR_CLASSES}
    used_conditions = {
        condition
        for row in SUPPORT_MATRIX.values()
        for family in families
        for condition in parse_conditions(row[family])
    }
    assert used_conditions == set(ERROR_FRAGMENTS) == set(CONDITIONS)


@pytest.mark.parametrize(("case", "operation"), list(list_combinations()), ids=str)
def test_operation_matches_support_matrix(get_fit, case, operation):
    fit = get_fit(case)
    family, role = split_class_name(case.estimator_class)
    row, check = SUPPORT_MATRIX[operation], CHECKS[operation]
    if row["Estimators"] != "All" and role not in row["Estimators"].split(", "):
        if operation.startswith("plot."):
            with pytest.raises(ValueError, match=f"needs a {row['Estimators'].lower()}"):
                check(fit, operation)
        else:
            assert not hasattr(fit.model, operation)
        return

    active_conditions = [name for name in parse_conditions(row[family]) if CONDITIONS[name](fit)]
    if row[family].startswith("No:"):
        assert active_conditions
    if active_conditions:
        pattern = "|".join(re.escape(ERROR_FRAGMENTS[name]) for name in active_conditions)
        with pytest.raises(ValueError, match=pattern):
            check(fit, operation)
    else:
        check(fit, operation)
