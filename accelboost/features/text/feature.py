"""A feature that is a function of the terms in a column of free text.

Trees cannot weigh thousands of terms that each carry little signal, so a ridge regression sums them
into a score for each target. The strongest terms are also features of their own, for the trees to
combine with other columns. All of this runs on the host.
"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from ...backends.cpu.backend import to_numpy
from ...data.holdout import N_FOLDS
from ...data.tables.opening import to_device
from ...data.tables.schema import Schema
from ...file_fields import get_array, get_choice, get_field, get_integer, require
from ...kernels.layout import HostArray
from ..operations import Operations, Value
from ..overrides import Override, RowValues
from ..transform import Consumer, FeatureTransform, FitContext, FittedFeature, Record
from .regression import N_SCORE_FOLDS, TermRegression, compute_normalization

N_TERM_FEATURES = 32
MAX_DIFFERENCE = 0.5  # between two estimates of a score's weights, over their sum of squares


class Measure(StrEnum):
    """What a text feature measures. Model files store these values."""

    SCORE = "score"  # a linear model of the target
    LENGTH = "length"  # how many terms of the vocabulary the text has
    TERM = "term"  # whether it has one term


@dataclass(frozen=True)
class TextFeature(FeatureTransform):
    """One measure of each row's bag of terms."""

    section = "text"
    column: int
    measure: Measure
    term: int = 0  # an index into the vocabulary
    weights: HostArray = field(default_factory=lambda: np.empty(0, np.float32))  # of a score

    @property
    def columns(self) -> tuple[int, ...]:
        return (self.column,)

    def get_name(self, schema: Schema) -> str:
        terms = schema.vocabularies[self.column].terms
        label = repr(terms[self.term]) if self.measure is Measure.TERM else self.measure
        return f"{schema.get_column_name(self.column)} ({label})"

    def find_obstacle(self, consumer: Consumer, schema: Schema, is_used: bool) -> str:
        name = schema.get_column_name(self.column)
        return f"the words of {name!r}, a column of free text. Fit with text_features=None"

    def evaluate(self, operations: Operations) -> Value:
        return operations.map_texts(self.column, self._measure_bags)

    def _measure_bags(self, bags: csr_array) -> HostArray:
        """Return a value for each text. The last bag is that of a missing text."""
        if self.measure is Measure.SCORE:
            values = (bags @ self.weights.astype(np.float64)) * compute_normalization(bags)
        elif self.measure is Measure.LENGTH:
            values = np.diff(bags.indptr)
        else:
            entries = np.flatnonzero(bags.indices == self.term)
            values = np.diff(np.searchsorted(entries, bags.indptr))
        return np.append(values[:-1], np.nan).astype(np.float32)

    @classmethod
    def fit(cls, context: FitContext) -> Iterator[FittedFeature]:
        """Yield the features. A training row gets the score of a fit on the other folds."""
        if not (columns := context.reader.schema.vocabularies):
            return
        device_targets, rows = context.compute_residuals()
        targets = list(map(rows.backend.to_host, device_targets))
        folds = rows.backend.to_host(context.folds) // (N_FOLDS // N_SCORE_FOLDS)
        for column in columns:
            texts, bags = context.reader.read_bags(column)
            codes = to_numpy(texts.codes)
            regression = TermRegression(rows, bags[codes], folds, context.min_rows)
            for target in targets:
                coefficients, scores = regression.fit(target)
                scores = np.where(codes < 0, np.nan, scores).astype(np.float32)
                yield FittedFeature(
                    cls(column, Measure.SCORE, weights=coefficients.astype(np.float32)),
                    RowValues(to_device(scores, rows.table.gpu)),
                )
            yield FittedFeature(cls(column, Measure.LENGTH))
            for term in regression.rank_terms(targets)[:N_TERM_FEATURES].tolist():
                yield FittedFeature(cls(column, Measure.TERM, term))

    @classmethod
    def match_overrides(
        cls, old: Mapping[int, Self], new: Mapping[int, Self], overrides: Mapping[int, Override]
    ) -> Iterator[tuple[int, Override]]:
        """Yield the out-of-fold values of a new score whose weights are nearly an old one's."""
        for (feature, text), other in itertools.product(old.items(), new):
            override = overrides.get(other)
            is_comparable = text.measure is Measure.SCORE and new[other].column == text.column
            if is_comparable and isinstance(override, RowValues):
                limit = MAX_DIFFERENCE * np.sum(text.weights**2)
                for sign in (1, -1):
                    if np.sum((sign * new[other].weights - text.weights) ** 2) < limit:
                        yield feature, RowValues(sign * override.values)

    def write(self, feature: int, arrays: dict[str, HostArray]) -> Record:
        if self.measure is Measure.SCORE:
            arrays[f"text.{feature}.weights"] = np.asarray(self.weights, "<f4")
        return {"column": int(self.column), "term": int(self.term), "measure": self.measure.value}

    @classmethod
    def read(cls, record: Record, schema: Schema, arrays: Mapping[str, HostArray]) -> Self:
        column = get_field(record, "column", int)
        measure = get_choice(record, "measure", {member.value: member for member in Measure})
        require(column in schema.vocabularies, "a text feature's column has no vocabulary")
        n_terms = len(schema.vocabularies[column].terms)
        if measure is Measure.SCORE:
            weights = get_array(arrays, f"text.{record['feature']}.weights", "<f4", n_terms)
            require(np.isfinite(weights).all(), "a term's weight is not finite")
            return cls(column, measure, weights=weights)
        term = get_integer(record, "term", 0, n_terms - 1) if measure is Measure.TERM else 0
        return cls(column, measure, term)
