"""Counts the pairs of categories that occur in two columns."""

from typing import NamedTuple

import numpy as np

from ...backends.cpu.backend import to_numpy
from ...data.dataset import Dataset
from ...data.privacy import Grouping
from ...data.tables.column_reader import ColumnReader
from ...kernels.layout import Array, HostArray
from ..operations import PAIR_BASE, find_keys, make_pair_keys


class PairCounts(NamedTuple):
    """The commonest pairs of categories of two columns."""

    columns: tuple[int, int]
    keys: HostArray  # ascending
    counts: HostArray  # the rows of any other pair, and then those of each key

    def read_codes(self, reader: ColumnReader) -> Array:
        """Return each row's pair code: 1 plus its index in `keys`, or 0."""
        return find_keys(self.keys, make_pair_keys(*map(reader.read_codes, self.columns)))

    def as_grouping(self) -> Grouping:
        return Grouping(lambda reader, _: self.read_codes(reader), self.counts)


def count_pairs(
    rows: Dataset, reader: ColumnReader, columns: tuple[int, int], min_rows: int, max_pairs: int
) -> PairCounts:
    """Return up to `max_pairs` of the commonest pairs that have `min_rows` rows."""
    local = make_pair_keys(*map(reader.read_codes, columns))
    by_worker = rows.communicator.allgather(
        list(map(to_numpy, np.unique(local, return_counts=True)))
    )
    keys, counts = map(np.concatenate, zip(*by_worker, strict=True))
    if len(by_worker) > 1:
        keys, inverse = np.unique(keys, return_inverse=True)
        counts = np.bincount(inverse, counts).astype(np.int64)
    # A pair with a missing category adds nothing to the other category.
    kept = np.flatnonzero((counts >= min_rows) & np.all(np.divmod(keys, PAIR_BASE), axis=0))
    kept = np.sort(kept[np.argsort(-counts[kept], kind="stable")[:max_pairs]])
    counts = np.append(rows.n_total - counts[kept].sum(), counts[kept])
    return PairCounts(columns, keys[kept], counts)
