"""Learns a new model's schema: column types, vocabularies and the categories it may store."""

import os
import warnings
from typing import Any, NamedTuple

from ..data.dataset import Dataset
from ..data.privacy import drop_rare_categories
from ..data.tables.categories import MAX_LOW_CARDINALITY
from ..data.tables.inference import ValueCounts, infer_schema
from ..data.tables.schema import MAX_LISTED_COLUMNS, Schema
from ..features.text.detection import add_sentence_columns, add_short_text_columns, has_sentences
from .constraints import mark_monotone_columns

MIN_KEPT_FRACTION = 0.05  # of a column's values; below this, it is reported as unused
_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__))


class SchemaOptions(NamedTuple):
    """The parameters that determine how columns are read."""

    categorical_features: Any
    text_features: Any
    min_rows: int
    allows_text: bool  # the estimator has the `text_features` parameter
    monotonic_cst: Any = None
    offset_column: str | int | None = None


def learn_schema(rows: Dataset, options: SchemaOptions, warns: bool) -> Schema:
    """Return the schema of the training rows. If `warns` is true, warn of unused columns."""
    min_rows, text_features = options.min_rows, options.text_features
    categorical_features = options.categorical_features
    schema, counts = infer_schema(
        rows.table, categorical_features, rows.communicator, min_rows, text_features
    )
    schema = mark_monotone_columns(schema, options.monotonic_cst)
    if isinstance(text_features, str):
        candidates = (
            counts.keys()
            - schema.ordered
            - schema.resolve_columns(categorical_features, "categorical_features")
        )
        text_columns = {column for column in candidates if has_sentences(counts[column])}
    else:
        candidates, text_columns = set(), schema.resolve_columns(text_features, "text_features")
    schema = add_sentence_columns(rows, schema, counts, text_columns, min_rows)
    schema = drop_rare_categories(rows, schema, counts, min_rows)
    schema = add_short_text_columns(rows, schema, counts, candidates - text_columns, min_rows)
    if warns:
        _warn_of_unused_columns(schema, counts, options)
    return schema.with_offset(options.offset_column)


def _is_unused(schema: Schema, column: int, counts: ValueCounts) -> bool:
    """Return whether the schema drops nearly all the information in a column's values."""
    if (vocabulary := schema.vocabularies.get(column)) is not None:
        return not any(term.isalnum() or not term.isascii() for term in vocabulary.terms)
    column_counts, categories = counts[column], schema.categories[column]
    category_counts = list(map(column_counts.__getitem__, categories))
    dropped_count = column_counts.total() - sum(category_counts)
    if not dropped_count or len(column_counts) < 2:
        return False
    # If many categories were dropped, ignore the most frequent one, such as "no comment".
    has_many_dropped = len(column_counts) - len(categories) > MAX_LOW_CARDINALITY
    kept_count = sum(category_counts) - has_many_dropped * max(category_counts, default=0)
    return kept_count < MIN_KEPT_FRACTION * (kept_count + dropped_count)


def _warn_of_unused_columns(schema: Schema, counts: ValueCounts, options: SchemaOptions) -> None:
    names = [
        schema.get_column_name(column) for column in counts if _is_unused(schema, column, counts)
    ]
    if not names:
        return
    listing = ", ".join(map(repr, names[:MAX_LISTED_COLUMNS]))
    listing += f" and {len(names) - MAX_LISTED_COLUMNS} more" * (len(names) > MAX_LISTED_COLUMNS)
    text_hint = "list it in text_features to use its words, " * options.allows_text
    warnings.warn(
        f"The values of the column{'s' * (len(names) > 1)} {listing} are not used: nearly all "
        f"of them are in fewer than min_category_rows={options.min_rows} distinct rows, "
        f"so storing them would identify a row. Drop such a column from X, {text_hint}or pass "
        "min_category_rows=1 to store its values.",
        skip_file_prefixes=(_PACKAGE_DIRECTORY,),
    )
