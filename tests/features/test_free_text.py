"""Tests of text features: tokenization, vocabularies and bag-of-words regression."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_same_trees, get_transforms
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from workers import assert_distributed_fit_matches

from accelboost import (
    AdaBoostClassifier,
    AdditiveBoostingClassifier,
    BinnedTable,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    load,
)
from accelboost.backends.communicator import Communicator
from accelboost.backends.cpu.backend import CpuBackend
from accelboost.data.dataset import Dataset
from accelboost.data.fit_data import FitData
from accelboost.data.tables.opening import open_table
from accelboost.data.tables.vocabulary import Vocabulary, extract_terms, tokenize
from accelboost.features.text import regression as text
from accelboost.features.text.feature import TextFeature


def make_reviews(n_rows, seed=0):
    """Return `X` and `y`. Each word has a small effect, and "Kidding" negates that of `stars`."""
    rng, word_effects = np.random.default_rng(seed), np.random.default_rng(0).normal(size=150)
    words, stars = rng.integers(150, size=(n_rows, 8)), rng.normal(size=n_rows)
    negation_flags = rng.random(n_rows) < 0.3
    texts = [" ".join(f"w{word}" for word in row) for row in words]
    texts = [
        review + ", Kidding!" * int(is_negated)
        for review, is_negated in zip(texts, negation_flags, strict=True)
    ]
    y = (
        word_effects[words].sum(axis=1) / 2
        + np.where(negation_flags, -stars, stars)
        + rng.normal(size=n_rows) / 2
    )
    return pd.DataFrame({"review": texts, "stars": stars}), y


(X, Y), (X_TEST, Y_TEST) = make_reviews(1500), make_reviews(1500, seed=1)


def make_classifier(**parameters):
    return GradientBoostingClassifier(**{"n_estimators": 10} | parameters)


def test_terms_are_unigrams_and_bigrams_of_words_and_punctuation():
    assert extract_terms("Naïve, NO") == {"naïve", ",", "no", "naïve ,", ", no"}
    assert extract_terms("a東京") == {"a", "東", "京", "a 東", "東 京"}


@given(st.lists(st.text("ab ,", max_size=8), unique=True), st.integers(1, 3))
def test_bag_of_words_keeps_terms_with_min_document_frequency(texts, min_count):
    vocabulary, term_sets = Vocabulary.from_texts(texts, min_count), list(map(extract_terms, texts))
    common = {
        term
        for terms in term_sets
        for term in terms
        if sum(term in term_set for term_set in term_sets) >= min_count
    }
    actual = [
        {vocabulary.terms[index] for index in row.nonzero()[0]}
        for row in vocabulary.make_term_matrix(texts).toarray()
    ]
    assert actual == [terms & common for terms in (*term_sets, set())]


def test_term_regression_matches_out_of_fold_ridge():
    rng = np.random.default_rng(0)
    term_matrix, y, weights = rng.random((80, 12)) < 0.3, rng.normal(size=80), rng.random(80)
    folds = np.arange(80) % text.N_SCORE_FOLDS
    dataset = Dataset(
        CpuBackend(), Communicator(), open_table(term_matrix), np.empty(0), weights=weights
    )
    regression = text.TermRegression(dataset, csr_array(term_matrix * 1.0), folds)
    normalized = term_matrix / np.sqrt(np.maximum(term_matrix.sum(axis=1, keepdims=True), 1))
    for fold, coefficients in enumerate(regression.solve(y * weights).T):
        ridge = Ridge(text.PENALTY, fit_intercept=False)
        ridge.fit(normalized, y, regression.weights * (folds != fold))
        assert_allclose(coefficients, ridge.coef_, atol=1e-8)


def test_default_model_combines_text_and_numeric_columns():
    model = GradientBoostingClassifier().fit(X, Y > 0)
    linear = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(X.review, Y > 0)
    probabilities = model.predict_proba(X_TEST)
    linear_probabilities = linear.predict_proba(X_TEST.review)
    assert log_loss(Y_TEST > 0, probabilities) < 0.9 * log_loss(Y_TEST > 0, linear_probabilities)
    assert {"review (score)", "review ('kidding')"} & set(model.trees_to_frame().feature)
    contributions = model.predict_contributions(X_TEST[:20])
    assert_allclose(contributions.sum(axis=1), model.decision_function(X_TEST[:20]), atol=1e-10)
    assert contributions.shape == (20, 3) and model.feature_importances_[0] > 0.4


def test_uninformative_text_is_not_overfitted():
    noise = np.random.default_rng(5).random(len(X)) < 0.5
    scores = (
        GradientBoostingClassifier().fit(X[["review"]], noise).decision_function(X_TEST[["review"]])
    )
    assert np.std(scores) < 0.3


@pytest.mark.parametrize("model", [AdaBoostClassifier(), RandomForestClassifier(10, max_depth=6)])
def test_adaboost_and_random_forest_use_text_features(model):
    assert roc_auc_score(Y_TEST > 0, model.fit(X, Y > 0).predict_proba(X_TEST)[:, 1]) > 0.8


def test_text_features_match_across_input_types():
    frame = X.assign(review=X.review.mask(np.arange(len(X)) % 10 == 0))
    model = make_classifier().fit(frame, np.digitize(Y, [-1, 1]))
    for table in (
        pl.from_pandas(frame),
        pl.from_pandas(frame).lazy(),
        frame.astype({"review": "category"}),
        BinnedTable(frame),
    ):
        assert_same_trees(make_classifier().fit(table, np.digitize(Y, [-1, 1])), model)
    X_new = pd.DataFrame({"review": [X_TEST.review[0], None, "", "unheard of"], "stars": 1.0})
    for record, expected in zip(X_new.to_dict("records"), model.predict_proba(X_new), strict=True):
        assert_array_equal(model.predict_proba(record)[0], expected)
        assert_array_equal(model.predict_proba(pd.DataFrame([record]))[0], expected)


@pytest.mark.filterwarnings("ignore:The values of the columns? .* are not used")
def test_text_columns_are_detected_or_selected_by_parameter():
    ids = [f"id{row}" for row in range(len(X))]
    frame = X.assign(id=ids, answer=X.review[:40].tolist() * 37 + [None] * 20)

    def get_text_columns(**parameters):
        return list(
            make_classifier(n_estimators=1, **parameters)
            .fit(frame, Y > 0)
            .model_.encoding.schema.vocabularies
        )

    assert get_text_columns() == [0]
    assert (
        get_text_columns(text_features=None)
        == get_text_columns(categorical_features=["review"])
        == []
    )
    assert get_text_columns(text_features=["answer", 2]) == [2, 3]
    with pytest.raises(ValueError, match="'stars' of X, which holds no text"):
        get_text_columns(text_features=["stars"])


def test_text_model_saves_and_warm_starts_without_storing_rare_words(tmp_path):
    frame = X.assign(review=X.review + np.where(np.arange(len(X)) < 2, " says zebedee", ""))
    model = GradientBoostingRegressor(n_estimators=6, intervals=True).fit(frame, Y)
    model.save(tmp_path / "model")
    assert b"kidding" in (saved := (tmp_path / "model").read_bytes()) and b"zebedee" not in saved
    resumed = GradientBoostingRegressor(n_estimators=3, warm_start=True, intervals=True).fit(
        frame, Y
    )
    resumed.set_params(n_estimators=6).fit(frame, Y)
    for restored in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), resumed):
        assert_array_equal(restored.predict_interval(X_TEST), model.predict_interval(X_TEST))
    assert resumed.set_params(n_estimators=30).fit(X_TEST, Y_TEST).score(frame, Y) > 0.5


def test_exports_and_shape_functions_reject_text_features():
    model = make_classifier(max_depth=1).fit(X, Y > 0)
    for method in (model.to_onnx, model.to_treelite, model.to_xgboost, model.shape_functions):
        with pytest.raises(ValueError, match=r"words of 'review'.*text_features=None"):
            method()


def make_word_table(format_value, words, word_count=3, row_count=2000):
    """Return a frame whose one column joins random `words`, and the sign of their effect."""
    rng = np.random.default_rng(0)
    indices = rng.integers(len(words), size=(row_count, word_count))
    scores = rng.normal(size=len(words))[indices].sum(axis=1)
    values = [format_value([words[index] for index in row]) for row in indices]
    return pd.DataFrame({"value": values}), scores > np.median(scores)


def make_words(consonants, vowels, word_count=60):
    """Return `word_count` random words of three syllables."""
    syllables = np.random.default_rng(1).integers(
        [len(consonants), len(vowels)], size=(word_count, 3, 2)
    )
    return ["".join(consonants[c] + vowels[v] for c, v in word) for word in syllables]


LATIN = make_words("kgjtdnpbmr", "aiueo")
SHORT_TEXTS = {
    "titles": (" ".join, LATIN),
    "pipes": ("|".join, LATIN),
    "underscores": ("_".join, LATIN),
    "sorted tags": (lambda tags: ";".join(sorted(tags)), LATIN[:14]),
    "numeric tags": ("|".join, [str(number) for number in range(100, 160)]),
    "Devanagari": (" ".join, make_words("कगजतदनपबमर", "\u093e\u093f\u0941\u0947\u094b")),
    "Tamil": (" ".join, make_words("கஙசஞடணதநபம", "\u0bbe\u0bbf\u0bc1\u0bc7\u0bcb")),
    "Thai": ("".join, make_words("กขคงจชดตทน", "\u0e32\u0e34\u0e35\u0e38\u0e39")),
}


@pytest.mark.parametrize("name", SHORT_TEXTS)
def test_short_delimited_and_non_latin_text_is_used(name):
    frame, y = make_word_table(*SHORT_TEXTS[name])
    model = make_classifier(n_estimators=30).fit(frame[:1500], y[:1500])
    assert 0 in model.model_.encoding.schema.vocabularies
    assert roc_auc_score(y[1500:], model.decision_function(frame[1500:])) > 0.93


@pytest.mark.parametrize("placeholder", [None, "", "n/a", "no comment"])
def test_mostly_missing_text_is_used(placeholder):
    frame, y = make_word_table(" ".join, LATIN[:20], word_count=6, row_count=4000)
    is_present = np.arange(len(y)) % 8 == 0
    frame["value"] = frame["value"].where(is_present, placeholder)
    model = make_classifier(n_estimators=30).fit(frame[:3000], y[:3000])
    test_rows = np.flatnonzero(is_present)[-120:]
    assert roc_auc_score(y[test_rows], model.decision_function(frame.iloc[test_rows])) > 0.9


def test_uninformative_short_strings_warn_once_and_remain_exportable():
    frame = make_word_table(" ".join, LATIN)[0][:1500].assign(id=[f"u{row}" for row in range(1500)])
    with pytest.warns(UserWarning, match="'value', 'id' are not used.*text_features") as records:
        model = make_classifier().fit(frame.assign(stars=X.stars), X.stars > 0)
    assert len(records) == 1 and records[0].filename == __file__
    assert model.to_onnx().graph.input


def test_estimator_without_text_support_warns_about_a_text_column():
    with pytest.warns(UserWarning, match="'review' are not used.*min_category_rows=1") as records:
        AdditiveBoostingClassifier(n_estimators=3).fit(X, Y > 0)
    assert "text_features" not in str(records[0].message)


def test_tokenizer_keeps_combining_marks_and_normalizes_unicode():
    assert extract_terms("किताब") == {"किताब"} != extract_terms("किताब", tokenizer=1)
    assert extract_terms("cafe\u0301") == extract_terms("caf\u00e9")


@given(st.text(st.characters(max_codepoint=127), max_size=30))
def test_ascii_fast_path_gives_the_same_tokens(value):
    assert [*tokenize(value), "é"] == tokenize(value + " é")


@pytest.mark.parametrize("name", ["sentences", "titles"])
def test_distributed_fit_with_text_matches_local_fit(name):
    frame, y = (X, Y > 0) if name == "sentences" else make_word_table(*SHORT_TEXTS[name])
    model = make_classifier(n_estimators=3)
    data = FitData(frame[:900], y[:900], 1 + np.arange(900) % 3)
    assert_distributed_fit_matches(model, data)
    assert get_transforms(model._fit(data, FitData(None, None)), TextFeature)
