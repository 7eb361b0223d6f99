"""Detects which categorical columns are free text, whose words a model uses.

Varied sentences are always text. Short values, such as titles or delimited tags, resemble ids and
names. They are text only if their words improve the out-of-fold predictions.
"""

import math
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from ...backends.cpu.backend import to_numpy
from ...data.dataset import Dataset
from ...data.dependence.hashing import hash_factors
from ...data.dependence.pairs import MIN_Z_SCORE
from ...data.holdout import assign_folds
from ...data.tables.categories import MAX_LOW_CARDINALITY
from ...data.tables.column_reader import ColumnReader
from ...data.tables.columns import Factorization
from ...data.tables.inference import ValueCounts
from ...data.tables.schema import MISSING_CATEGORY, Schema
from ...data.tables.text_formats import is_placeholder
from ...data.tables.vocabulary import Vocabulary, count_spaced_words, tokenize
from ...kernels.ops.hashing import HASH_RANGE
from ..categorical.target_statistics import compute_category_statistics, compute_centered_targets
from .regression import N_SCORE_FOLDS, TermRegression

# Limits on the mean number of words, and of rows, per distinct value of a column of sentences.
MIN_SENTENCE_WORDS, MAX_SENTENCE_ROWS = 4, 5
# The same limits for short values, which must also pass a test of predictiveness.
MIN_SHORT_TEXT_WORDS, MAX_SHORT_TEXT_ROWS = 1.25, 50
MIN_SHARED_WORDS = 0.2  # the mean number of a short value's words that other values have too
SAMPLED_TEXTS = 1000  # the number of values in which words are counted
TEST_TEXTS, TEST_ROWS, TEST_TARGETS = 4000, 20_000, 3


def add_sentence_columns(
    rows: Dataset, schema: Schema, counts: ValueCounts, columns: set[int], min_rows: int
) -> Schema:
    """Return the schema with `columns` as text, which stores terms and no categories."""
    for column in columns:
        if not any(isinstance(value, str) for value in counts[column]):
            raise ValueError(
                f"text_features lists {rows.table.describe_column(column)}, which holds no text."
            )
    vocabularies = {
        column: Vocabulary.from_texts(counts[column], min_rows) for column in sorted(columns)
    }
    categories = {
        column: [] if column in columns else column_categories
        for column, column_categories in schema.categories.items()
    }
    return replace(
        schema, vocabularies=vocabularies, categories=categories, ordered=schema.ordered - columns
    )


def has_sentences(counts: Counter[Any]) -> bool:
    """Return whether the values in `counts` are varied, and average `MIN_SENTENCE_WORDS` words."""
    texts = _sample_varied_texts(counts, MAX_SENTENCE_ROWS)
    return bool(texts) and sum(map(count_spaced_words, texts)) >= MIN_SENTENCE_WORDS * len(texts)


def add_short_text_columns(
    rows: Dataset, schema: Schema, counts: ValueCounts, candidates: set[int], min_rows: int
) -> Schema:
    """Return the schema with a vocabulary for each of `candidates` whose words are predictive.

    Such a column keeps its categories too, if they cover most of its rows.
    """
    vocabularies, categories = dict(schema.vocabularies), dict(schema.categories)
    for column in sorted(candidates):
        if _has_predictive_words(rows, schema, column, counts[column], min_rows):
            vocabularies[column] = Vocabulary.from_texts(counts[column], min_rows)
            covered_count = sum(map(counts[column].__getitem__, categories[column]))
            if 2 * covered_count < counts[column].total():
                categories[column] = []
    return replace(schema, vocabularies=dict(sorted(vocabularies.items())), categories=categories)


def _sample_varied_texts(counts: Counter[Any], max_mean_rows: int) -> list[str]:
    """Return a sample of a column's distinct values, or [] if they repeat like categories.

    Placeholders and the most frequent value, such as "no comment", are excluded from that test.
    """
    if len(counts) <= MAX_LOW_CARDINALITY or not isinstance(next(iter(counts)), str):
        return []
    frequencies = [
        count
        for text, count in counts.items()
        if count <= max_mean_rows or not is_placeholder(text)
    ]
    if sum(frequencies) - max(frequencies, default=0) >= max_mean_rows * len(counts):
        return []
    return sorted(counts)[:: len(counts) // SAMPLED_TEXTS + 1]


def _has_shared_words(texts: list[str]) -> bool:
    """Return whether the texts have several words, some shared by several texts but not all."""
    words = Counter(token for text in texts for token in set(tokenize(text)) if token[0].isalnum())
    n_shared = sum(count for count in words.values() if 1 < count < len(texts))
    n_texts = len(texts)
    return words.total() > MIN_SHORT_TEXT_WORDS * n_texts and n_shared > MIN_SHARED_WORDS * n_texts


def _has_predictive_words(
    rows: Dataset, schema: Schema, column: int, counts: Counter[Any], min_rows: int
) -> bool:
    """Return whether a regression on words improves on the categories' means, out of fold."""
    if not _has_shared_words(_sample_varied_texts(counts, MAX_SHORT_TEXT_ROWS)):
        return False
    # Values are sampled with all their rows, so that their means are as precise as in the table.
    max_checksum = HASH_RANGE * min(TEST_TEXTS / len(counts), TEST_ROWS / counts.total())
    checksums = to_numpy(hash_factors(rows.table.get_column(column).factorize()))
    indices = np.flatnonzero(checksums < max_checksum)
    sample = rows.take(indices)
    factors = sample.table.get_column(column).factorize()
    used, codes = np.unique(to_numpy(factors.codes), return_inverse=True)
    factors = Factorization(codes, [factors.categories[code] for code in used.tolist()])
    all_texts = set().union(*rows.communicator.allgather(factors.categories))
    if len((vocabulary := Vocabulary.from_texts(all_texts, min_rows)).terms) < 2:
        return False
    # All rows of a value are in one fold of the regression, so that duplicates do not leak.
    text_folds = checksums[indices].astype(np.int64) % N_SCORE_FOLDS
    regression = TermRegression(
        sample, vocabulary.make_term_matrix(factors.categories)[codes], text_folds
    )
    return _measure_gain(sample, schema, column, regression) > MIN_Z_SCORE


def _measure_gain(rows: Dataset, schema: Schema, column: int, regression: TermRegression) -> float:
    """Return the reduction in out-of-fold squared error due to the words, in standard errors.

    A known category's prediction is the average of its mean and its words' score. That also halves
    the mean, which alone may help, so the words must improve on both the full and the halved means.
    """
    backend = rows.backend
    targets = compute_centered_targets(rows, rows.n_classes)[0][:TEST_TARGETS]
    categories = to_numpy(ColumnReader(schema, rows.table).read_codes(column))
    folds, is_known = assign_folds(rows, 0), categories != MISSING_CATEGORY
    n_codes, gains = len(schema.categories[column]) + 1, np.zeros((2, len(rows)))
    means = compute_category_statistics(
        rows, targets, folds, backend.asarray(categories), np.ones(n_codes, bool)
    )
    for weighted, (_, _, out_of_fold) in zip(targets, means, strict=False):
        target = to_numpy(weighted) / rows.median_weight / regression.weights
        mean_prediction = out_of_fold[to_numpy(folds), categories] * is_known
        combined_prediction = (mean_prediction + regression.fit(to_numpy(weighted))[1]) / (
            1 + is_known
        )
        baselines = np.stack([mean_prediction, mean_prediction / 2])
        gains += regression.weights * (
            (target - baselines) ** 2 - (target - combined_prediction) ** 2
        )
    return min(
        rows.sum(backend.asarray(gain)) / (math.sqrt(rows.sum(backend.asarray(gain**2))) or 1.0)
        for gain in gains
    )
