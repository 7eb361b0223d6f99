"""Models that require file format version 2, on a table with CSV-style text columns.

Run this file to add a stored model for each case that has none. Never overwrite a stored model.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from accelboost import GradientBoostingRegressor

DIRECTORY = Path(__file__).with_name("version_2")
GRADES = ["poor", "fair", "good", "best"]


def make_table(n_rows=4000, seed=0):
    """Return a frame, and a target that depends on each of its columns."""
    rng = np.random.default_rng(seed)
    cents, minute, grade, code, shop = (
        rng.integers(n, size=n_rows) for n in (400_000, 1440, 4, 4, 40)
    )
    sold = pd.Series(pd.to_datetime(rng.integers(26_000, size=n_rows) * 3600 + 1.5e9, unit="s"))
    x, exposure = rng.normal(size=(2, n_rows))
    prices = [f"{cent / 100:_.2f} €".replace(".", ",").replace("_", ".") for cent in cents]
    columns = {
        "price": np.where(cents % 20 == 0, "?", prices),
        "sold": sold.dt.strftime("%d/%m/%Y %H:%M"),
        "opens": [f"{value // 60}:{value % 60:02}" for value in minute],
        "grade": pd.Categorical.from_codes(grade, GRADES, ordered=True),
        "code": np.array(["1", "02", "3", "X"])[code],
        "shop": [f"shop {value}" for value in shop],
        "x": x,
        "exposure": exposure,
    }
    calendar_effect = sum(
        2.0 * indicator
        for indicator in (
            sold.dt.hour > 17,
            sold.dt.day_of_week > 4,
            sold.dt.day > 24,
            sold.dt.month == 7,
        )
    )
    other_effects = (
        cents / 1e5 + minute / 500 + grade + code % 2 * 2 + 3 * np.sin(shop * 5) * x + exposure
    )
    return pd.DataFrame(columns), calendar_effect.to_numpy() + other_effects


CASES = {
    "readings": {},
    "offset": {"offset_column": "exposure", "monotonic_cst": {"sold": 1, "grade": 1}},
}


def fit_case(name):
    model = GradientBoostingRegressor(
        n_estimators=12, max_leaf_nodes=24, learning_rate=0.5, **CASES[name]
    )
    return model.fit(*make_table())


def load_stored_inputs():
    return pd.read_csv(DIRECTORY / "inputs.csv")


if __name__ == "__main__":
    for name in CASES:
        if not (path := DIRECTORY / f"{name}.abm").exists():
            (model := fit_case(name)).save(path)
            text = json.dumps(model.predict(load_stored_inputs()).tolist())
            path.with_suffix(".json").write_text(text + "\n")
