"""Stored models of the encodings that format versions from 3 changed, with their predictions.

Run this file to add the models of the current format version. Never overwrite a stored model.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import accelboost
from accelboost.storage.container import VERSION

DIRECTORY = Path(__file__).with_name("versions")
WORDS = ["किताब", "कुतुब", "पानी", "घर", "a_b", "แมว", "ปลาทอง", "red", "blue"]
SMALL_MODEL_PARAMETERS = {"n_estimators": 8, "max_depth": 3}

# The first format version, the estimator, its parameters, its columns, its target and its method.
CASES = {
    "zone": (2, "GradientBoostingRegressor", {}, ["pickup"], "hour", "predict"),
    "offsets": (2, "GradientBoostingRegressor", {}, ["logged"], "hour", "predict"),
    "tokens": (2, "GradientBoostingRegressor", {}, ["note"], "words", "predict"),
    "derived": (
        2,
        "GradientBoostingRegressor",
        {"derived_features": 4},
        ["a", "b"],
        "sum",
        "predict",
    ),
    "pairs": (
        2,
        "GradientBoostingRegressor",
        {"category_pairs": True},
        ["c", "d"],
        "pair",
        "predict",
    ),
    "sentinel": (3, "GradientBoostingRegressor", {}, ["size"], "sum", "predict"),
    "labels": (3, "RandomForestClassifier", {}, ["a", "b"], "labels", "predict_proba"),
    "counts": (
        3,
        "GradientBoostingRegressor",
        {"loss": "poisson", "intervals": True},
        ["a", "b"],
        "words",
        "predict_interval",
    ),
    "trends": (
        4,
        "GradientBoostingRegressor",
        {"linear_base": True, "trend": "series", "half_life": 0.3, "intervals": True},
        ["week", "site", "line", "a", "size"],
        "trend",
        "predict_interval",
    ),
}


def make_table(row_count):
    """Return a frame and its targets. They use no random generator, so they never change."""
    rows = np.arange(row_count)
    times = pd.date_range("2022-03-01", periods=row_count, freq="7h", tz="America/New_York")
    indices = rows[:, None] * [1, 7, 13, 29, 31] // [1, 3, 11, 17, 59] % len(WORDS)
    X = pd.DataFrame({"pickup": times, "logged": times.astype(str)}).assign(
        note=[" ".join(WORDS[index] for index in row) for row in indices],
        a=rows * 37 % 101 * (1 + row_count % 7),
        b=rows * 53 % 97,
        week=pd.Timestamp("2022-03-01") + pd.to_timedelta(rows // 6 * 7, "D"),
        site=rows % 3,
        line=[f"l{row % 6 // 3}" for row in rows],
        c=[f"c{row % 40}" for row in rows],
        d=[f"d{(row + row // 40 % 3) % 40}" for row in rows],
        size=[str(row * 37 % 101) if row % 9 else "Not reported" for row in rows],
    )
    return X, {
        "hour": (times.hour > 8) * 1.0,
        "words": (indices == 0).sum(axis=1),
        "sum": X["a"] / X["a"].max() + X["b"] / 97,
        "pair": (rows + rows // 40 % 3) % 2 + rows // 40 % 3,
        "trend": rows // 6 * (1 + rows % 6) + X["a"] / 9 + rows * 53 % 97,
        "labels": np.c_[X["a"] > 200, X["b"] > 50] * 1,
    }


def predict_case(name, model):
    """Return the output of the method of case `name` on a fixed table of 48 rows."""
    *_, columns, _, method = CASES[name]
    return getattr(model, method)(make_table(48)[0][columns])


if __name__ == "__main__":
    X, targets = make_table(600)
    DIRECTORY.mkdir(exist_ok=True)
    for name, (first_version, cls, parameters, columns, target, _) in CASES.items():
        path = DIRECTORY / f"{name}-{VERSION}.abm"
        if first_version <= VERSION and not path.exists():
            model = getattr(accelboost, cls)(**SMALL_MODEL_PARAMETERS, **parameters).fit(
                X[columns], targets[target]
            )
            model.save(path)
            path.with_suffix(".json").write_text(
                json.dumps(predict_case(name, model).tolist()) + "\n"
            )
