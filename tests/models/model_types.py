"""Stored models of each type introduced in 0.5.0, with their predictions.

Run this file to add a stored model for each case that has none. Never overwrite a stored model.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import accelboost

DIRECTORY = Path(__file__).with_name("kinds")
WORDS = "red green blue cat dog fish tree house car boat sun moon".split()  # noqa: SIM905
SMALL_MODEL_PARAMETERS = {"n_estimators": 8, "max_depth": 3}

# The estimator, its settings, its target, and the method that is checked.
CASES = {
    "derived": ("GradientBoostingRegressor", {"derived_features": 4}, "number", "predict"),
    "text": ("GradientBoostingRegressor", {"text_features": ["note"]}, "number", "predict"),
    "intervals": ("GradientBoostingRegressor", {"intervals": True}, "number", "predict_interval"),
    "labels": ("GradientBoostingClassifier", {}, "labels", "predict_proba"),
    "forest": ("RandomForestClassifier", {"oob_score": True}, "class", "predict_proba"),
    "additive": ("AdditiveBoostingRegressor", {"n_interactions": 1}, "number", "predict"),
    "cox": ("GradientBoostingSurvival", {}, "survival", "predict_survival_function"),
    "aft": ("GradientBoostingSurvival", {"loss": "aft"}, "survival", "predict_survival_function"),
}


def make_table(n_rows=600):
    """Return a frame, and its targets by name."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)).round(3), columns=["a", "b", "c"])
    shop = rng.integers(3, size=n_rows)
    y = (X.a * X.b + X.c + shop).to_numpy()
    notes = [" ".join([*rng.choice(WORDS, 7), "good" if value > 1 else "bad"]) for value in y]
    targets = {
        "number": y,
        "class": np.digitize(y, [0, 2]),
        "labels": np.column_stack([y > 1, X.a > 0]).astype(int),
        "survival": np.rec.fromarrays([rng.random(n_rows) < 0.7, np.exp(y / 2)]),
    }
    return X.assign(shop=np.array(["north", "south", "west"])[shop], note=notes), targets


def select_columns(name, X):
    return X if name == "text" else X.drop(columns="note")


def predict_case(name, model):
    """Return the output of the method of case `name` on the stored inputs."""
    method, X = CASES[name][-1], select_columns(name, pd.read_csv(DIRECTORY / "inputs.csv"))
    return getattr(model, method)(X, *([[0.5, 2, 5]] if "survival" in method else []))


if __name__ == "__main__":
    X, targets = make_table()
    DIRECTORY.mkdir(exist_ok=True)
    if not (DIRECTORY / "inputs.csv").exists():
        X.head(20).to_csv(DIRECTORY / "inputs.csv", index=False)
    for name, (class_name, settings, target, _) in CASES.items():
        if not (path := DIRECTORY / f"{name}.abm").exists():
            size = {"n_estimators": 12} if name == "additive" else SMALL_MODEL_PARAMETERS
            model = getattr(accelboost, class_name)(**size, **settings)
            model.fit(select_columns(name, X), targets[target]).save(path)
            path.with_suffix(".json").write_text(
                json.dumps(predict_case(name, model).tolist()) + "\n"
            )
