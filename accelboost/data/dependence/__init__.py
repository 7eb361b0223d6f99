"""Detects dependence among rows from a sample, before a fit splits rows or encodes categories.

Rows may be duplicates, ordered in time, or observations of one entity, such as a customer. A
holdout or a fold that separates such rows leaks their targets. Each type of dependence has a test
on the sample, and only a positive test leads to a pass over the table.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from ...kernels.layout import Array
from ...parameters import is_auto
from ..dataset import Dataset
from ..tables.schema import Schema
from .duplicates import HIGH_DUPLICATE_FRACTION, MIN_DUPLICATE_FRACTION, find_duplicates
from .entities import assign_entity_ids, find_entity_columns
from .hashing import hash_rows
from .interactions import Slope, find_interactions
from .sampling import take_sample
from .serial_correlation import has_serial_correlation, mark_ordered
from .series import SeriesKey
from .time_column import Timeline, TimeRequest, find_timeline

MIN_SAMPLED_SERIES = 200  # with so many series, a subsample takes whole ones


@dataclass(frozen=True)
class DependenceInfo:
    """The schema, and the findings of dependence detection that affect how features are fitted."""

    schema: Schema
    id_columns: list[int] = field(default_factory=list)  # categories that identify entities
    interactions: dict[int, list[Slope]] = field(default_factory=dict)
    timeline: Timeline | None = None

    @property
    def time_column(self) -> str | int | None:
        """The time column as a value of the parameter: its name if that is text, else its index."""
        if self.timeline is None:
            return None
        name = self.schema.names[self.timeline.column] if self.schema.names else None
        return name if isinstance(name, str) and not is_auto(name) else self.timeline.column

    @property
    def series_columns(self) -> tuple[int, ...]:
        return self.timeline.series.columns if self.timeline else ()


def detect_dependence(
    rows: Dataset, schema: Schema, has_holdout: bool, time: TimeRequest
) -> tuple[Dataset, DependenceInfo]:
    """Return the rows, annotated with the dependence that splits must respect, and the findings.

    The user's groups replace the tests. `has_holdout` tells whether the fit will split off
    validation rows.
    """
    has_groups, is_named = rows.groups is not None, time.column not in ("auto", None)
    needs_tests = not has_groups and (has_holdout or time.is_needed or bool(schema.vocabularies))
    if not (schema.high_cardinality_columns or needs_tests or is_named):
        return rows, DependenceInfo(schema)
    deduplicated = sample = take_sample(rows, schema, rows.n_classes > 0)
    if duplicates := find_duplicates(sample):
        deduplicated = sample.take(np.sort(np.unique(duplicates.hashes, return_index=True)[1]))
    id_columns = find_entity_columns(deduplicated, schema.high_cardinality_columns)
    dependence = DependenceInfo(schema, id_columns, find_interactions(deduplicated))
    timeline, times = find_timeline(rows, sample, time)
    if has_groups:  # future rows are of other groups, so no series continues
        dependence = replace(
            dependence, timeline=timeline and timeline._replace(series=SeriesKey())
        )
        return rows if times is None else _order_groups(rows, times), dependence
    if duplicates and duplicates.fraction >= MIN_DUPLICATE_FRACTION:
        rows = replace(rows, groups=duplicates.assign_groups(rows, sample))
    if timeline:
        series = timeline.series
        if series.n_series >= MIN_SAMPLED_SERIES:
            rows = replace(rows, entities=hash_rows(rows, schema, list(series.columns)))
        id_columns = [column for column in id_columns if column not in series.columns]
        dependence = replace(dependence, id_columns=id_columns, timeline=timeline)
        return replace(rows, times=times), dependence
    is_shuffled = (
        duplicates is not None and duplicates.nonadjacent_fraction >= HIGH_DUPLICATE_FRACTION
    )
    if not is_shuffled and has_serial_correlation(sample, id_columns):
        return mark_ordered(rows, sample), dependence
    if has_holdout and (
        entity_columns := id_columns or find_entity_columns(deduplicated, sample.numeric_columns)
    ):
        entities = assign_entity_ids(rows, schema, entity_columns[0])
        rows = replace(rows, entities=entities, has_entity_feature=bool(id_columns))
    return rows, dependence


def _order_groups(rows: Dataset, times: Array) -> Dataset:
    """Give each row the first time of its group, unless all groups start together."""
    xp, n_groups = rows.backend.xp, int(rows.max(rows.groups)) + 1
    starts = rows.with_weights(None).compute_quantiles(times, 0.0, rows.groups, n_groups)
    times = xp.astype(xp.take(starts, rows.groups), xp.float32)
    return replace(rows, times=times) if rows.min(times) < rows.max(times) else rows
