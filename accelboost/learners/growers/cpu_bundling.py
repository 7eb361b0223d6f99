"""Feature bundling: arranges a dense table's bins in feature groups for CPU histograms.

A row costs one addition per bundle. Adjacent features with few distinct combinations, such as
binary or one-hot features, are therefore bundled, and the bundle stores a code for the combination.
This resembles LightGBM's exclusive feature bundling, but it is lossless and the features need not
be mutually exclusive.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...backends.base import Backend
from ...kernels.cpu.binning import encode_combinations, find_combinations, group_bins
from ...kernels.cpu.histogram import BYTE_BUNDLE_STRIDE
from ...kernels.cpu.workspace import FEATURE_LOCATION, MAX_CODES, FeatureGroups
from ...kernels.layout import HostArray
from .base import GrowthTask, allocate_groups, get_group_size

MIN_ROWS_PER_CODE = 64  # every node decodes every code, which must cost less than bundling saves


class Bundle(NamedTuple):
    """Adjacent features that are stored as one code per row."""

    first: int
    bins: HostArray  # [code, feature from `first` on]
    codes: HostArray  # [row]


def build_feature_groups(backend: Backend, task: GrowthTask) -> tuple[FeatureGroups, HostArray]:
    """Return the feature groups, and the first feature of each bundle."""
    columns, features = backend.to_host(task.binned.columns), task.features
    bundles = list(_find_bundles(backend, columns, features["n_bins"][: len(columns)].tolist()))
    locations = np.zeros(len(features), FEATURE_LOCATION)
    starts_bundle = np.ones(len(features), bool)
    decoders: list[HostArray] = []
    for first, bins, _ in bundles:
        starts_bundle[first + 1 : first + bins.shape[1]] = False
        for feature, bins_by_code in enumerate(bins.T, first):
            locations[feature] = (0, len(bins_by_code), len(decoders))
            decoders.append(_build_decoder(bins_by_code))
    bundle_indices = np.cumsum(starts_bundle) - 1
    n_bundles = int(bundle_indices[-1]) + 1
    size = get_group_size(n_bundles)
    locations["bundle"] = bundle_indices % size

    groups = backend.empty((0, 0, 0), columns.dtype.name)
    if len(columns):
        groups = allocate_groups(backend, n_bundles, task.n_rows, columns.dtype.name)
        unbundled = np.flatnonzero(locations["n_codes"] == 0)
        copies = [
            (codes[None], np.zeros(1, np.int64), bundle_indices[[first]])
            for first, _, codes in bundles
        ]
        for copy in [(columns, unbundled, bundle_indices[unbundled]), *copies]:
            backend.run(group_bins, task.n_rows, *copy, size, groups, cost=len(copy[1]))
    bundle_bins = (
        BYTE_BUNDLE_STRIDE if columns.itemsize == 1 else int(features["histogram_size"].max())
    )
    decoder_table = np.array(decoders, np.uint16).reshape(-1, 2, MAX_CODES)
    first_features = np.flatnonzero(starts_bundle)
    return FeatureGroups(
        groups, max(bundle_bins, MAX_CODES), locations, decoder_table
    ), first_features


def _find_bundles(backend: Backend, columns: HostArray, n_bins: list[int]) -> Iterator[Bundle]:
    """Yield the bundles of two or more features, built greedily from left to right."""
    max_codes, first = min(columns.shape[1] // MIN_ROWS_PER_CODE, MAX_CODES), 0
    while first < len(n_bins):
        bundle = Bundle(first, np.arange(n_bins[first])[:, None], columns[first])
        stop = first + 1
        while stop < len(n_bins) and 2 * max(n_bins[first], n_bins[stop]) <= max_codes:
            extended = _extend_bundle(backend, bundle, columns[stop], n_bins[stop], max_codes)
            if extended is None:
                break
            bundle, stop = extended, stop + 1
        if stop > first + 1:
            yield bundle
        first = stop


def _extend_bundle(
    backend: Backend, bundle: Bundle, column: HostArray, n_bins: int, max_codes: int
) -> Bundle | None:
    """Return `bundle` with `column` appended, or None if that needs over `max_codes` codes."""
    table = np.zeros((len(bundle.bins), n_bins), column.dtype)
    backend.run(find_combinations, len(column), bundle.codes, column, table)
    old_codes, bins = np.nonzero(table)
    if len(bins) > max_codes:
        return None
    table[old_codes, bins], codes = np.arange(len(bins)), np.empty_like(column)
    backend.run(encode_combinations, len(column), bundle.codes, column, table, codes)
    return Bundle(bundle.first, np.column_stack([bundle.bins[old_codes], bins]), codes)


def _build_decoder(bins: HostArray) -> HostArray:
    """Return the codes sorted by bin, and the cumulative number of codes up to each bin."""
    order = np.argsort(bins)
    ends = np.searchsorted(bins[order], np.arange(MAX_CODES), "right")
    return np.stack([np.resize(order, MAX_CODES), ends])
