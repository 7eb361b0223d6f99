"""Bins feature values into column-major storage, and copies them to row-major feature groups."""

from ..jit.primitives import WorkRange, get_thread_range
from ..layout import Array, int64
from ..ops.binning import find_bin
from ..tree.workspace import BUNDLE_ALIGNMENT
from .jit.threads import WARP_BITS, WARP_SIZE, u32

FEATURES_PER_THREAD = 8  # one full memory sector of a float32 row


def count_work_items(n_rows: int, n_features: int) -> int:
    """Return the number of work items of `bin_values`, with the rows padded to whole warps."""
    return -(-n_rows // WARP_SIZE) * WARP_SIZE * -(-n_features // FEATURES_PER_THREAD)


def bin_values(
    work_range: WorkRange,
    values: Array,
    sources: Array,
    targets: Array,
    edges: Array,
    starts: Array,
    columns: Array,
    first_row: int,
) -> None:
    """Write the bins of `values` to `columns`.

    A warp bins FEATURES_PER_THREAD features of adjacent rows. The following warps bin the other
    features of the same rows.

    Args:
        work_range: The calling thread's work items.
        values: [row, column].
        sources: The columns of `values` to bin.
        targets: The feature index of each of `sources`.
        edges: All features' bin edges, concatenated.
        starts: [feature]: each feature's offset in `edges`.
        columns: Output, [feature, row].
        first_row: The row of `columns` that corresponds to row 0 of `values`.
    """
    n_segments = -(-len(sources) // FEATURES_PER_THREAD)
    for item in get_thread_range(work_range, count_work_items(len(values), len(sources))):
        tile, segment = divmod(item >> WARP_BITS, n_segments)
        row = u32((tile << WARP_BITS) + (item & (WARP_SIZE - 1)))
        if row < len(values):
            for index in range(
                u32(segment * FEATURES_PER_THREAD),
                u32(min(segment * FEATURES_PER_THREAD + FEATURES_PER_THREAD, len(sources))),
            ):
                value, target = values[row, u32(sources[index])], u32(targets[index])
                columns[target, u32(first_row + row)] = find_bin(edges, starts, target, value)


def group_bins(work_range: WorkRange, columns: Array, group_size: int, packed_bins: Array) -> None:
    """Copy `columns[feature, row]` to row-major groups of `group_size` features.

    Each integer of the output, `packed_bins[group, row, pack]`, holds BUNDLE_ALIGNMENT bins.
    """
    (n_features, n_rows), n_packs = columns.shape, group_size // BUNDLE_ALIGNMENT
    for item in get_thread_range(work_range, n_rows * n_packs):
        row, pack = divmod(item, n_packs)
        for group in range(len(packed_bins)):
            first_feature, bins = group * group_size + pack * BUNDLE_ALIGNMENT, 0
            for position in range(BUNDLE_ALIGNMENT):
                if first_feature + position < n_features:
                    bins |= (
                        int64(columns[first_feature + position, row])
                        << 8 * columns.itemsize * position
                    )
            packed_bins[group, row, pack] = bins
