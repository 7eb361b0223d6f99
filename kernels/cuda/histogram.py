"""Builds a dense matrix's histograms, which the split search then makes cumulative.

A thread block sums rows for one feature block at a time, in a table in shared memory. Here `block`
is always a feature block, and every bundle is a single feature.
"""

from typing import NamedTuple

import numpy as np

from ..jit.stack import get_tree_slice
from ..jit.thread_block import sync_threads
from ..layout import Array, Record, int64, make_record_dtype
from ..tree.quantize import extract_field, get_row_capacity
from ..tree.root_cache import uses_cached_gradients
from ..tree.tasks import find_row_block_job, get_row_block_range, get_subrange
from ..tree.workspace import (
    BUNDLE_ALIGNMENT,
    START,
    STOP,
    QuantizedGradients,
    SearchBuffers,
    TreeState,
)
from .jit.shared_sums import (
    add_high_half,
    add_low_half,
    clear_shared,
    get_shared_address,
    read_shared,
)
from .jit.target import launch_bounds
from .jit.threads import u32
from .jit.toolkit import cuda

BLOCK_ROWS = 1024  # maximum rows per row block; summing them costs about as much as one flush
PREFETCH_ROWS = 3  # rows that a thread loads per iteration
CURRENT, NEXT = 0, 1  # first axis of the double buffers

# A table is [plane, bin, bundle]. Bundles come last, so that a warp's threads use different banks.
FEATURE_BLOCK = make_record_dtype(
    group=np.int64,
    first_bundle=np.int64,
    first_feature=np.int64,
    n_features=np.int64,
    bundle_bits=np.int64,  # there are 2**bundle_bits bundles, at least BUNDLE_ALIGNMENT
    first_bin=np.int64,
    n_bins=np.int64,  # a multiple of 4
    first_plane=np.int64,
    n_planes=np.int64,
    first_field=np.int64,
    n_fields=np.int64,
)


class _Field(NamedTuple):
    """The members of a FIELD that `extract_field` reads, held in registers."""

    bias: int
    shift: int
    mask: int
    zero_point: int


@launch_bounds(640)
def build_dense_histograms(
    trees: TreeState,
    searches: SearchBuffers,
    row_orders: Array,
    packed_bins: Array,
    stacked_quantized: QuantizedGradients,
    blocks: Array,
    max_packed_rows: int,
) -> None:
    """Add each job's rows to its node's histogram, which must be zeroed.

    Each thread block takes an equal range of the tasks. It sums consecutive tasks of one job before
    it flushes, up to the row capacity of the packed fields.

    Args:
        trees: The state of the tree, or of a stack of trees.
        searches: Their search buffers. The histograms in `pool` are the output.
        row_orders: uint32[depth % 2, row]: row indices, grouped by node.
        packed_bins: [group, row, pack], with BUNDLE_ALIGNMENT bins in each integer.
        stacked_quantized: The trees' packed gradients.
        blocks: FEATURE_BLOCK[block].
        max_packed_rows: See `is_flushed_packed`.
    """
    table = cuda.shared.array(0, np.uint32)
    n_tasks = get_tree_slice(trees).state[0].n_row_blocks * len(blocks)
    task_range = get_subrange(0, n_tasks, cuda.blockIdx.x, cuda.gridDim.x)
    task, stop_task = u32(task_range[0]), u32(task_range[1])
    while task < stop_task:
        tree, search, row_order, quantized = get_tree_slice(
            (trees, searches, row_orders, stacked_quantized)
        )
        state = tree.state[0]
        block_index, row_block = divmod(task, u32(state.n_row_blocks))
        block, job = blocks[block_index], tree.jobs[find_row_block_job(state, tree.jobs, row_block)]
        n_merged = min(stop_task - task, job.first_row_block + job.n_row_blocks - row_block)
        n_merged = min(n_merged, get_row_capacity(quantized.fields) // BLOCK_ROWS)
        start = get_row_block_range(job, tree.spans, row_block)[0]
        stop = get_row_block_range(job, tree.spans, row_block + n_merged - 1)[1]
        rows = row_order[tree.nodes[job.source].depth & 1, start:stop]
        cached = search.root_cache.packed_gradients[state.output :]
        values = cached if uses_cached_gradients(state, job) else quantized.values
        task, slot = u32(task + n_merged), u32(tree.nodes[job.node].slot)
        is_packed = is_flushed_packed(tree, job, max_packed_rows)
        clear_shared(table, get_table_size(block))
        sync_threads()
        # With labels, a row has one packed gradient, and one pass covers all planes.
        for plane in range(u32(1 if len(quantized.labels) else block.n_planes)):
            array_index, offset = locate_plane(quantized.width, block.first_plane + plane)
            packed_gradients = values[array_index, offset :: quantized.width]
            _add_rows(
                rows,
                packed_bins[block.group],
                packed_gradients,
                quantized.labels,
                block,
                plane,
                table,
            )
        sync_threads()
        search, quantized = get_tree_slice((searches, stacked_quantized))
        _flush_table(table, quantized.fields, search.features, block, search.pool[slot], is_packed)
        sync_threads()


def is_flushed_packed(tree: TreeState, job: Record, max_packed_rows: int) -> bool:
    """Return whether `job` has at most `max_packed_rows`, so that its sums stay packed.

    Packed sums are stored in the histogram's first channel. That takes a third of the atomics here,
    and a third of the prefix sums in the split search.
    """
    return tree.spans[job.source, STOP] - tree.spans[job.source, START] <= max_packed_rows


def get_table_size(block: Record) -> int:
    """Return the number of 64-bit sums in the shared memory table of `block`."""
    return (block.n_planes * block.n_bins) << block.bundle_bits


def locate_plane(width: int, plane: int) -> tuple[int, int]:
    """Return `(array_index, offset)`: rows add `values[array_index, offset::width]` to `plane`."""
    return (0, 0) if width == 1 else (plane >> 1, plane & 1)


class _ThreadLayout(NamedTuple):
    """A thread's view of the shared memory table. Addresses, strides and offsets are in bytes."""

    base_address: int
    plane_stride: int
    bin_stride: int
    high_half_offset: int  # from a sum's low half to its high half
    first_bin: int
    n_bins: int
    bin_bits: int
    rotation: int  # the position in the packed bins at which the thread starts


def _add_rows(
    rows: Array,
    packed_bins: Array,
    packed_gradients: Array,
    labels: Array,
    block: Record,
    plane: int,
    table: Array,
) -> None:
    """Add the packed gradients of `rows` to the shared memory `table`.

    Adjacent threads load the packed bins of one row, so a warp reads whole sectors. Each of a
    warp's rows starts at a different position in its packed bins, which avoids bank conflicts.

    To hide memory latency, a row is loaded one iteration before it is added, and its index one
    iteration before that.

    Args:
        rows: The row indices.
        packed_bins: [row, pack], of the block's feature group.
        packed_gradients: int64[row].
        labels: int32[row]: each row's plane, or empty.
        block: The FEATURE_BLOCK record.
        plane: The plane within `block`, if `labels` is empty.
        table: Output, in the layout of `shared_sums`.
    """
    row_indices = cuda.local.array(PREFETCH_ROWS, u32)
    planes = cuda.local.array((2, PREFETCH_ROWS), u32)
    gradient_buffer = cuda.local.array((2, PREFETCH_ROWS), np.int64)
    bin_buffer = cuda.local.array((2, PREFETCH_ROWS), packed_bins.dtype)
    n_bundles, n_rows = u32(1 << block.bundle_bits), u32(len(rows))
    first_bundle = u32((cuda.threadIdx.x * BUNDLE_ALIGNMENT) & (n_bundles - 1))
    index = u32((cuda.threadIdx.x * BUNDLE_ALIGNMENT) >> block.bundle_bits)
    stride = u32((cuda.blockDim.x * BUNDLE_ALIGNMENT) >> block.bundle_bits)
    if first_bundle >= block.n_features or index >= n_rows:
        return
    layout = _ThreadLayout(
        u32(get_shared_address(table) + 4 * first_bundle),
        u32(4 * n_bundles * block.n_bins),
        u32(4 * n_bundles),
        u32(4 * get_table_size(block)),
        u32(block.first_bin),
        u32(block.n_bins),
        np.iinfo(packed_bins.dtype).bits >> 2,
        index,
    )
    first_plane, n_planes = u32(block.first_plane), u32(block.n_planes)
    column = packed_bins[:, u32((block.first_bundle + first_bundle) >> 2)]
    source = column, packed_gradients, labels, u32(first_plane + plane)
    _load_row_indices(rows, index, stride, row_indices)
    _load_rows(source, row_indices, bin_buffer, gradient_buffer, planes)
    _load_row_indices(rows, u32(index + PREFETCH_ROWS * stride), stride, row_indices)
    while index < n_rows:
        for entry in range(PREFETCH_ROWS):
            bin_buffer[CURRENT, entry], gradient_buffer[CURRENT, entry] = (
                bin_buffer[NEXT, entry],
                gradient_buffer[NEXT, entry],
            )
            planes[CURRENT, entry] = planes[NEXT, entry] - first_plane
        _load_rows(source, row_indices, bin_buffer, gradient_buffer, planes)
        _load_row_indices(rows, u32(index + 2 * PREFETCH_ROWS * stride), stride, row_indices)
        for entry in range(PREFETCH_ROWS):
            if (index < n_rows) & (planes[CURRENT, entry] < n_planes):
                _add_packed_bins(
                    layout,
                    planes[CURRENT, entry],
                    bin_buffer[CURRENT, entry],
                    gradient_buffer[CURRENT, entry],
                )
            index = u32(index + stride)


def _load_row_indices(rows: Array, index: int, stride: int, row_indices: Array) -> None:
    """Load the thread's next PREFETCH_ROWS row indices. The last row repeats past the end."""
    for entry in range(PREFETCH_ROWS):
        row_indices[entry] = rows[min(u32(index + entry * stride), u32(len(rows) - 1))]


def _load_rows(
    source: tuple[Array, Array, Array, int],
    row_indices: Array,
    bin_buffer: Array,
    gradient_buffer: Array,
    planes: Array,
) -> None:
    """Load the bins, gradients and planes of `row_indices` from `source` into the NEXT buffers."""
    all_bins, all_gradients, labels, plane = source
    for entry in range(PREFETCH_ROWS):
        row = row_indices[entry]
        bin_buffer[NEXT, entry], gradient_buffer[NEXT, entry] = (
            all_bins[row],
            all_gradients[row],
        )
        planes[NEXT, entry] = labels[row] if len(labels) else plane


def _add_packed_bins(
    layout: _ThreadLayout, plane: int, packed_bins: int, packed_gradient: int
) -> None:
    """Add one row's packed gradient to the table, at each of its `packed_bins`.

    All low halves are added first, so that the latencies of their carries overlap.
    """
    old_halves = cuda.local.array(BUNDLE_ALIGNMENT, u32)
    for step in range(BUNDLE_ALIGNMENT):
        address, is_in_block = _get_bin_address(layout, plane, packed_bins, step)
        if is_in_block:
            old_halves[step] = add_low_half(address, packed_gradient)
    for step in range(BUNDLE_ALIGNMENT):
        address, is_in_block = _get_bin_address(layout, plane, packed_bins, step)
        if is_in_block:
            add_high_half(u32(address + layout.high_half_offset), packed_gradient, old_halves[step])


def _get_bin_address(
    layout: _ThreadLayout, plane: int, packed_bins: int, step: int
) -> tuple[int, bool]:
    """Return a bin's address in the table, and whether the feature block contains that bin.

    One-byte bins are never divided among feature blocks.
    """
    index, is_byte = u32((step + layout.rotation) & (BUNDLE_ALIGNMENT - 1)), layout.bin_bits == 8
    bin = u32(
        _extract_bin(packed_bins, index, layout.bin_bits) - (0 if is_byte else layout.first_bin)
    )
    base = u32(plane * layout.plane_stride + layout.base_address)
    return u32(bin * layout.bin_stride + u32(base + u32(4 * index))), is_byte or bin < layout.n_bins


def _extract_bin(packed: int, index: int, bin_bits: int) -> int:
    if bin_bits == 8:
        return u32(
            cuda.libdevice.byte_perm(np.int32(packed), np.int32(0), np.int32(0x4440 + index))
        )
    return u32(u32(packed >> u32(index * bin_bits)) & u32((1 << bin_bits) - 1))


def _flush_table(
    table: Array, fields: Array, features: Array, block: Record, histogram: Array, is_packed: bool
) -> None:
    """Add the shared memory `table` to `histogram[channel, element]` in global memory.

    Four adjacent threads flush four bins of a bundle, which are one sector of the histogram.
    """
    bundle_bits = u32(block.bundle_bits)
    table_size = u32(get_table_size(block))
    thread = cuda.threadIdx.x
    bundle, stride = (thread >> 2) & ((1 << bundle_bits) - 1), cuda.blockDim.x >> bundle_bits
    if bundle >= block.n_features:
        return
    histogram_offset = features[block.first_feature + bundle].histogram_offset
    n_bins = u32(block.n_bins)
    for index in range(block.first_field, block.first_field + (1 if is_packed else block.n_fields)):
        field = fields[index]
        plane_offset = u32((field.plane - block.first_plane) * n_bins)
        channel_sums = histogram[field.channel, histogram_offset + block.first_bin :]
        local_field = _Field(field.bias, field.shift, field.mask, field.zero_point)
        if is_packed:
            local_field = _Field(int64(0), int64(0), int64(-1), int64(0))
        bin = u32((thread >> (2 + bundle_bits) << 2) + (thread & 3))
        while bin < n_bins:
            table_index = u32((u32(plane_offset + bin) << bundle_bits) + bundle)
            value = extract_field(read_shared(table, table_index, table_size), local_field)
            if value:
                cuda.atomic.add(channel_sums, bin, value)
            bin = u32(bin + stride)
