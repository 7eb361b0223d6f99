"""The interface of text formats, which parse a text column as numbers, dates or times of day."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ...kernels.layout import Array
from .columns import ColumnType

# The strings that denote a missing value, in lowercase.
PLACEHOLDERS = frozenset(
    {"", "?", "-", "--", "–", "—", ".", "..", "na", "n/a", "n.a.", "#n/a", "<na>", "\\n"}
    | {"nan", "nat", "null", "none", "0000-00-00", "0000-00-00 00:00:00", "00/00/0000"}
)
SAMPLE_SIZE = 32  # the maximum number of values sampled to detect a column's type
SUPERMAJORITY_FRACTION = 0.7  # more than this fraction of the values must agree


class ParseResult(NamedTuple):
    """The parsed value and a failure flag for each category, then a last entry for missing."""

    values: Array
    is_parse_failure: Array


class TextFormat(ABC):
    """The format of a text column. It is inferred in training and stored in the model."""

    column_type: ClassVar[ColumnType]

    @abstractmethod
    def parse(self, text: str) -> float:
        """Return the value of `text`. Raise `ValueError` if it is not in this format."""

    def parse_categories(self, categories: Sequence[Any]) -> ParseResult:
        """Parse the distinct values of a column. A parse failure is flagged and gives NaN."""
        values = np.full(len(categories) + 1, np.nan)
        is_parse_failure = np.zeros(len(categories) + 1, bool)
        for index, category in enumerate(categories):
            try:
                values[index] = self.parse_category(category)
            except ValueError:
                is_parse_failure[index] = True
        return ParseResult(values, is_parse_failure)

    def parse_category(self, category: Any) -> float:
        """Parse one text or number. None and placeholders give NaN; failures raise `ValueError`."""
        if category is None or is_placeholder(category):
            return np.nan
        if isinstance(category, str) or self.column_type is not ColumnType.NUMBER:
            return self.parse(str(category).strip())
        return float(category)

    def find_parse_failure(self, texts: Sequence[str]) -> str | None:
        """Return the first of `texts` that fails to parse, or None."""
        failure_indices = np.flatnonzero(self.parse_categories(texts).is_parse_failure)
        return texts[failure_indices[0]] if len(failure_indices) else None


class TextColumnSummary(NamedTuple):
    """The distinct values of a training text column and their counts, over all workers."""

    column_description: str  # names the column in error messages
    values: list[str]  # stripped and sorted, without the placeholders
    has_placeholder: bool
    is_high_cardinality: bool  # whether there are more than `MAX_LOW_CARDINALITY` values
    has_repeats: bool  # whether the mean row count of a value is at least `MIN_CATEGORY_ROWS`
    counts: Mapping[Any, int]  # the row count of each value, before it is stripped
    min_rows: int  # the minimum row count of a value that the model stores

    @property
    def sample(self) -> list[str]:
        """At most `SAMPLE_SIZE` evenly spaced entries of `values`."""
        return sample_evenly(self.values)

    def count_rows(self, predicate: Callable[[str], bool]) -> int:
        """Count the rows whose value is not a placeholder and satisfies `predicate`."""
        return sum(
            count
            for value, count in self.counts.items()
            if not is_placeholder(value) and predicate(str(value).strip())
        )

    def make_error(self, problem: str, target_type: str) -> ValueError:
        """Return an error that names the column, its `problem` and the type to convert it to."""
        return ValueError(
            f"{self.column_description} holds {problem}. Convert it to {target_type}, or list it "
            "in categorical_features."
        )


def is_placeholder(category: Any) -> bool:
    """Return whether `category` is text that denotes a missing value."""
    return isinstance(category, str) and category.strip().lower() in PLACEHOLDERS


def has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def sample_evenly(values: list[str]) -> list[str]:
    """Return at most `SAMPLE_SIZE` evenly spaced entries of `values`."""
    return values[:: len(values) // SAMPLE_SIZE + 1]


def is_supermajority(flags: Sequence[Any]) -> bool:
    """Return whether the fraction of truthy `flags` exceeds `SUPERMAJORITY_FRACTION`."""
    return sum(map(bool, flags)) > SUPERMAJORITY_FRACTION * len(flags)
