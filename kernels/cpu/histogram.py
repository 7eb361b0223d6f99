"""Builds histograms. A row costs one addition per bundle, into a table that stays in cache."""

import numpy as np

from ..layout import Array, Record, SparseBins, int64
from ..ops.routing import find_sparse_entry
from ..tree.quantize import get_row_capacity
from ..tree.tasks import get_subrange
from ..tree.workspace import BUNDLE_ALIGNMENT, QuantizedGradients
from .flushing import flush_dense, flush_sparse, unpack_field
from .jit.intrinsics import load_four_items, prefetch
from .jit.simd import load, store
from .row_lists import group_by_label
from .workspace import FeatureGroups, Scratch

BYTE_BUNDLE_STRIDE = 256 + 8  # the extra cache line spreads equal bins over cache sets
_PREFETCH_DISTANCE = 64  # rows between a prefetch and its use
# Maximum bundles per pass, for one and two words per row. A pass's sums then fit the L1 cache.
_MAX_WORD_BUNDLES, _MAX_PAIR_BUNDLES = 20, 8
_TILE_ROWS = 2048  # a tile's bins and gradients stay in the L2 cache between passes

type Tile = tuple[Array, int]  # row indices, and the number of them to add
type BundleRange = tuple[int, int, int]  # first bundle, bundle count, and stride in the table


def build_histogram(
    rows: Array,
    groups: FeatureGroups,
    sparse: SparseBins | None,
    quantized: QuantizedGradients,
    features: Array,
    block: Record,
    scratch: Scratch,
    thread: int,
    destination: tuple[Array, int, bool],
) -> None:
    """Build the cumulative histogram of `rows` for one feature block.

    Args:
        rows: The indices of the rows to sum.
        groups: The row-major bins of a dense table.
        sparse: The bins of a sparse table, or None.
        quantized: The packed gradients of the rows.
        features: FEATURE[feature].
        block: The FEATURE_BLOCK record.
        scratch: Per-thread buffers.
        thread: The index of the calling thread.
        destination: The output histogram, the block's offset in it, and whether it stays packed.
    """
    target, histogram_offset, stays_packed = destination
    table, fields = scratch.tables[thread], quantized.fields
    n_bundles = -(-block.n_bundles // BUNDLE_ALIGNMENT) * BUNDLE_ALIGNMENT
    plane_stride = n_bundles * groups.histogram_size if sparse is None else block.histogram_size
    planes_per_pass = quantized.n_planes if len(quantized.labels) else quantized.width
    max_flush_rows = get_row_capacity(fields)
    for start in range(0, max(len(rows), 1), max_flush_rows):
        flush_rows = rows[start : start + max_flush_rows]
        if len(quantized.labels) and quantized.n_planes == 2:
            # One class at a time, so that only its plane has to stay in the L1 cache.
            group_by_label(flush_rows, quantized.labels, scratch.rows[thread])
            flush_rows = scratch.rows[thread, 0, : len(flush_rows)]
        field_index = 0
        for plane in range(quantized.n_planes):
            plane_in_pass = plane % planes_per_pass
            if plane_in_pass == 0:
                values = quantized.values[plane // planes_per_pass]
                if sparse is not None:
                    _add_sparse_entries(
                        flush_rows, sparse, features, block, quantized, values, table
                    )
                else:
                    _add_tiles(flush_rows, groups, block, quantized, values, plane_stride, table)
            sums = table[plane_in_pass * (plane_stride if quantized.width == 1 else 1) :]
            packed = target[plane, histogram_offset:] if stays_packed else scratch.packed[thread]
            if sparse is None:
                flush_dense(sums, quantized.width, features, block, groups, packed)
            else:
                total = _sum_plane(flush_rows, quantized, plane)
                flush_sparse(sums, quantized.width, features, block, sparse, total, packed)
            while (
                not stays_packed
                and field_index < len(fields)
                and fields[field_index].plane == plane
            ):
                unpack_field(
                    packed,
                    block.histogram_size,
                    fields[field_index],
                    start == 0,
                    target,
                    histogram_offset,
                )
                field_index += 1


def _add_tiles(
    rows: Array,
    groups: FeatureGroups,
    block: Record,
    quantized: QuantizedGradients,
    values: Array,
    plane_stride: int,
    table: Array,
) -> None:
    """Add the packed gradients of `rows` to `table`, in tiles of rows and passes of bundles."""
    bins, width = groups.bins[block.group], quantized.width
    n_steps = -(-block.n_bundles // BUNDLE_ALIGNMENT)
    n_passes = -(
        -n_steps * BUNDLE_ALIGNMENT // (_MAX_WORD_BUNDLES if width == 1 else _MAX_PAIR_BUNDLES)
    )
    for start in range(0, len(rows), _TILE_ROWS):
        tile = rows[start:], min(_TILE_ROWS, len(rows) - start)
        for pass_index in range(n_passes):
            first, stop = get_subrange(0, n_steps, pass_index, n_passes)
            first, stop = first * BUNDLE_ALIGNMENT, min(stop * BUNDLE_ALIGNMENT, block.n_bundles)
            bundles = block.first_bundle + first, stop - first, groups.histogram_size
            sums = table[first * groups.histogram_size * width :]
            if width == 1:
                _add_words(tile, bins, bundles, values, quantized.labels, plane_stride, sums)
            else:
                _add_pairs(tile, bins, bundles, values, sums)


def _add_words(
    tile: Tile,
    bins: Array,
    bundles: BundleRange,
    values: Array,
    labels: Array,
    plane_stride: int,
    table: Array,
) -> None:
    """Add each row's one-word gradient to its bin in every bundle of `bundles`.

    If `labels` is not empty, a row adds to the plane of its label.
    """
    (rows, n_rows), (first_bundle, n_bundles, runtime_stride) = tile, bundles
    bundle_stride = _get_bundle_stride(bins, runtime_stride)
    for index in range(n_rows):
        prefetch_row = _prefetch_bins(rows, index, bins, first_bundle)
        prefetch(values, prefetch_row)
        row = int64(rows[index])
        packed_gradient, plane_offset = values[row], 0
        if len(labels):
            prefetch(labels, prefetch_row)
            plane_offset = labels[row] * plane_stride
        for first in range(0, _MAX_WORD_BUNDLES, BUNDLE_ALIGNMENT):
            packed_bins = load_four_items(bins, row * bins.shape[1] + first_bundle + first)
            for lane in range(BUNDLE_ALIGNMENT):
                table[
                    plane_offset
                    + (first + lane) * bundle_stride
                    + _extract_bin(packed_bins, lane, bins)
                ] += packed_gradient
            if first + BUNDLE_ALIGNMENT >= n_bundles:
                break


def _add_pairs(tile: Tile, bins: Array, bundles: BundleRange, values: Array, table: Array) -> None:
    """Add each row's two-word gradient, as one vector, to its bin in every bundle of `bundles`."""
    (rows, n_rows), (first_bundle, n_bundles, runtime_stride) = tile, bundles
    bundle_stride = _get_bundle_stride(bins, runtime_stride)
    for index in range(n_rows):
        prefetch(values, 2 * _prefetch_bins(rows, index, bins, first_bundle))
        row = int64(rows[index])
        pair = load(values, 2 * row, 2)
        for first in range(0, _MAX_PAIR_BUNDLES, BUNDLE_ALIGNMENT):
            packed_bins = load_four_items(bins, row * bins.shape[1] + first_bundle + first)
            for lane in range(BUNDLE_ALIGNMENT):
                element = 2 * (
                    (first + lane) * bundle_stride + _extract_bin(packed_bins, lane, bins)
                )
                store(table, element, load(table, element, 2) + pair)
            if first + BUNDLE_ALIGNMENT >= n_bundles:
                break


def _extract_bin(packed_bins: int, lane: int, bins: Array) -> int:
    """Return bin number `lane` of the four in `packed_bins`. `bins` supplies the dtype."""
    return (packed_bins >> lane * np.iinfo(bins.dtype).bits) & np.iinfo(bins.dtype).max


def _get_bundle_stride(bins: Array, bundle_stride: int) -> int:
    """Return `bundle_stride`, as a compile-time constant if `bins` is uint8.

    With a constant stride and a constant trip count, a bin update takes two instructions.
    """
    return BYTE_BUNDLE_STRIDE if np.iinfo(bins.dtype).bits == 8 else bundle_stride


def _prefetch_bins(rows: Array, index: int, bins: Array, first_bundle: int) -> int:
    """Prefetch the bins of the row _PREFETCH_DISTANCE after `rows[index]`, and return that row."""
    prefetch_row = int64(rows[min(index + _PREFETCH_DISTANCE, len(rows) - 1)])
    prefetch(bins, prefetch_row * bins.shape[1] + first_bundle)
    # A row's bins may span two cache lines.
    prefetch(bins, prefetch_row * bins.shape[1] + first_bundle + 15)
    return prefetch_row


def _add_sparse_entries(
    rows: Array,
    sparse: SparseBins,
    features: Array,
    block: Record,
    quantized: QuantizedGradients,
    values: Array,
    table: Array,
) -> None:
    """Add the packed gradients of `rows` to `table`, for their stored entries in `block`."""
    for row in rows:
        plane_offset = quantized.labels[row] * block.histogram_size if len(quantized.labels) else 0
        for entry in range(
            find_sparse_entry(sparse, row, block.first_feature), sparse.starts[row + 1]
        ):
            feature = sparse.features[entry]
            if feature >= block.first_feature + block.n_features:
                break
            element = (
                plane_offset
                + features[feature].histogram_offset
                - block.histogram_offset
                + sparse.bins[entry]
            )
            for word_index in range(quantized.width):
                table[element * quantized.width + word_index] += values[
                    row * quantized.width + word_index
                ]


def _sum_plane(rows: Array, quantized: QuantizedGradients, plane: int) -> int:
    """Return the sum of the packed gradients that `rows` add to `plane`."""
    total, width = 0, quantized.width
    for row in rows:
        if len(quantized.labels) == 0:
            total += quantized.values[plane // width, row * width + plane % width]
        elif quantized.labels[row] == plane:
            total += quantized.values[0, row]
    return total
