"""Duplicate rows, rare categories and rare labels are handled identically on GPU and CPU."""

import numpy as np
from gpu_helpers import check_against_cpu, make_classifier, make_float32_table, make_regressor

from accelboost import RandomForestClassifier


def make_table_with_duplicates():
    """Return a table in which each row occurs three times, with two high-cardinality columns."""
    X, y = (array[:300] for array in make_float32_table())
    X[:, 1], X[:, 2] = np.arange(300) % 40, np.arange(300) // 4 % 36
    X[0, 1] = 999
    indices = np.random.default_rng(0).permutation(900) // 3
    return X[indices], y[indices]


def test_category_encoding_with_duplicate_rows_matches_cpu():
    X, y = make_table_with_duplicates()
    X[:, 2] = X[:, 1] % 35
    model = make_regressor(categorical_features=[1, 2], category_pairs=True, early_stopping=True)
    encoding = check_against_cpu(model, X, y).model_.encoding
    actual = model.model_.encoding
    assert (actual.schema, actual.transforms.keys()) == (
        encoding.schema,
        encoding.transforms.keys(),
    )
    for feature, expected in encoding.transforms.items():
        np.testing.assert_array_equal(actual.transforms[feature].values, expected.values)
    assert 999 not in encoding.schema.categories[1] and len(encoding.transforms) > 4


def test_validation_split_with_rare_class_matches_cpu():
    X, y = (array[:600] for array in make_float32_table())
    check_against_cpu(make_classifier(early_stopping=True), X, (y >= np.sort(y)[-4]) * 1)


def test_label_rounds_match_cpu():
    X, y = (array[:600] for array in make_float32_table())
    check_against_cpu(make_classifier(label_rounds=[None, 1]), X, np.c_[y > 1, y > 1.3] * 1)


def test_multilabel_oob_score_with_duplicate_rows_matches_cpu():
    X, y = make_table_with_duplicates()
    model = RandomForestClassifier(2, max_depth=3, oob_score=True)
    expected = check_against_cpu(model, X, np.c_[y > 1, y > 1.3] * 1)
    assert model.oob_score_ == expected.oob_score_
