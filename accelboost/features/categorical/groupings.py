"""Groups the training rows by each column of many categories, and by pairs of such columns."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace

from ...backends.cpu.backend import to_numpy
from ...data.privacy import find_supported_groups, group_by_category
from ...data.tables.opening import to_device
from ...data.tables.schema import MISSING_CATEGORY
from ...kernels.layout import MAX_CATEGORY_BINS, Array, HostArray
from ...kernels.ops.hashing import hash32
from ..transform import FitContext
from .pairs import count_pairs
from .target_statistics import EncodingType, compute_category_statistics, compute_slope_terms

MAX_PAIRED_COLUMNS = 9
MAX_PAIR_STATISTICS = 2**21  # in a model; each takes 4 bytes, and 40 more during a fit
MIN_PAIR_COVERAGE = 0.05  # of the rows, by the stored pairs of two columns
MAX_SUBSET_FEATURES = 8  # for a column of many categories
MIN_SUBSET_ROWS = 50  # for a category of such a column
MASKED_FRACTION = 0.2  # of the rows of an entity that has many


class _Groups(NamedTuple):
    """The categories of a column, or the pairs of categories of two columns."""

    columns: tuple[int, ...]
    pairs: HostArray | None
    codes: Array  # [row]
    is_supported: HostArray  # [code]: it has enough distinct rows


def compute_statistics(
    context: FitContext,
) -> Iterator[tuple[tuple[int, ...], HostArray | None, tuple[EncodingType, HostArray, HostArray]]]:
    """Yield each statistic, after its columns and the keys of its pairs."""
    schema = context.reader.schema
    if not schema.high_cardinality_columns:
        return
    targets, rows = context.compute_residuals()
    for columns, pairs, codes, is_supported in _list_groups(context, len(targets)):
        codes = rows.backend.asarray(codes)
        slopes = context.dependence.interactions.get(columns[0], []) if pairs is None else []
        terms = compute_slope_terms(rows, schema, targets, codes, len(is_supported), slopes)
        for statistic in compute_category_statistics(
            rows, [*targets, *terms], context.folds, codes, is_supported
        ):
            yield columns, pairs, statistic


def list_subsets(context: FitContext) -> Iterator[tuple[int, HostArray]]:
    """Yield subset features for the columns whose categories interact with other columns.

    Each is a column and a map from its codes to new ones, with NaN for the categories that it
    omits. Together they cover the commonest categories, in as few features as can hold them.
    """
    size = MAX_CATEGORY_BINS - 1
    for column in context.dependence.interactions:
        counts = _count_categories(context, column)[1:]
        n_selected = min(int(np.sum(counts >= MIN_SUBSET_ROWS)), MAX_SUBSET_FEATURES * size)
        commonest = 1 + np.argsort(-counts, kind="stable")[:n_selected]
        n_features = -(-n_selected // size)
        for first in range(n_features):
            codes = np.full(len(counts) + 1, np.nan, np.float32)
            selected = commonest[first::n_features]
            codes[np.sort(selected)] = np.arange(1, len(selected) + 1)
            yield column, codes


def mask_ids(context: FitContext) -> Iterator[tuple[int, Array]]:
    """Yield, for each column of ids, a mask of the training rows that are read without their id.

    From those rows the trees learn to predict for an unseen id. Every id gives at least one row,
    unless enough rows lack an id already.
    """
    rows, seed = context.rows, hash32(context.seed, 0)
    for column in context.dependence.id_columns:
        counts, codes = _count_categories(context, column), context.reader.read_codes(column)
        if counts[MISSING_CATEGORY] < np.count_nonzero(counts[1:]):
            draws = to_device(
                rows.backend.to_host(rows.draw_uniform(seed, rows.groups)), rows.table.gpu
            )
            minima = array_namespace(codes).ones(len(counts))
            np.minimum.at(minima, codes, draws)
            minima = rows.communicator.allreduce(np.minimum, to_numpy(minima))
            limits = to_device(np.maximum(minima, MASKED_FRACTION), rows.table.gpu)
            yield column, draws <= limits[codes]


def _count_categories(context: FitContext, column: int) -> HostArray:
    """Count the rows of each category code, on all workers."""
    rows, size = context.rows, len(context.reader.schema.categories[column]) + 1
    codes = context.reader.read_codes(column)
    counts = np.bincount(codes, minlength=size) if len(rows) else np.zeros(size, np.int64)
    return rows.communicator.allreduce_sum(to_numpy(counts))


def _list_groups(context: FitContext, target_count: int) -> Iterator[_Groups]:
    """Yield the groups of each column, and then of each pair of columns, that gets statistics."""
    rows, reader, min_rows = context.rows, context.reader, context.min_rows
    columns = reader.schema.high_cardinality_columns
    paired = columns[:MAX_PAIRED_COLUMNS] if context.uses_pairs else []
    pairs = list(itertools.combinations(paired, 2))
    max_pairs = MAX_PAIR_STATISTICS // max(len(pairs) * (target_count + 1), 1)
    candidates = [count_pairs(rows, reader, pair, min_rows, max_pairs) for pair in pairs]
    groupings = [
        group_by_category(x, _count_categories(context, x), context.has_checked_categories)
        for x in columns
    ]
    groupings += [candidate.as_grouping() for candidate in candidates]
    masks = find_supported_groups(rows, reader, groupings, min_rows)
    for column, mask in zip(columns, masks, strict=False):
        yield _Groups((column,), None, reader.read_codes(column), mask)
    for candidate, mask in zip(candidates, masks[len(columns) :], strict=True):
        if candidate.counts[1:][mask[1:]].sum() >= MIN_PAIR_COVERAGE * rows.n_total:
            kept = candidate._replace(keys=candidate.keys[mask[1:]])
            is_supported = np.append(mask[0], mask[1:][mask[1:]])
            yield _Groups(kept.columns, kept.keys, kept.read_codes(reader), is_supported)
