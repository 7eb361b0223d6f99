"""Histograms of small nodes, which are stored as packed words.

While no bit field can overflow, prefix sums and subtraction operate on the packed words. That needs
a third of the memory traffic, which dominates the cost of a small node. A packed histogram is
int64[plane, element]. One FIELD record per channel describes how to read either format.
"""

from typing import Any

from ..layout import HISTOGRAM_ALIGNMENT, Array, Record
from ..tree.quantize import get_row_capacity
from ..tree.workspace import COUNT, NONE, TOTAL, QuantizedGradients, TreeState
from .jit.simd import broadcast, load, store
from .workspace import Blocking


def is_packed(
    tree: TreeState, blocking: Blocking, quantized: QuantizedGradients, node: int
) -> bool:
    """Return whether the histogram of `node` is stored packed.

    The parent's row count decides, so that siblings share a format and subtraction works.
    """
    parent = tree.nodes[node].parent
    n_rows = tree.state[0].n_rows if parent == NONE else tree.sums[parent, TOTAL, COUNT]
    return blocking.allows_packing and n_rows <= get_row_capacity(quantized.fields)


def count_planes(fields: Array) -> int:
    """Return the length of the first axis of a histogram whose format is `fields`."""
    return fields[len(fields) - 1].plane + 1


def pack_histogram(histogram: Array, fields: Array, block: Record) -> None:
    """Pack the channels of `block` into planes, in place.

    This is safe because no plane is built from a channel with a lower index.
    """
    for element in range(
        block.histogram_offset, block.histogram_offset + block.histogram_size, HISTOGRAM_ALIGNMENT
    ):
        word, plane = broadcast(0, HISTOGRAM_ALIGNMENT), 0
        for field in fields:
            if field.plane != plane:
                word, plane = broadcast(0, HISTOGRAM_ALIGNMENT), field.plane
            word = word | (
                load(histogram[field.channel], element, HISTOGRAM_ALIGNMENT) << field.shift
            )
            store(histogram[plane], element, word)


def read_element(histogram: Array, field: Record, element: int) -> int:
    """Return the value of `field` at index `element` of `histogram`.

    No bias is needed: below the top field, only the deltas of the root cache can be negative.
    """
    return (histogram[field.plane, element] >> field.shift) & field.mask


def read_vector(histogram: Array, field: Record, element: int) -> Any:
    """Return a vector of the values of `field`, from index `element` of `histogram`."""
    words = load(histogram, field.plane * histogram.shape[1] + element, HISTOGRAM_ALIGNMENT)
    return (words >> field.shift) & field.mask


def unpack_histogram(
    histogram: Array, fields: Array, start: int, histogram_size: int, unpacked: Array
) -> None:
    """Unpack `histogram_size` entries from index `start` into `unpacked[channel, element]`."""
    for channel in range(len(unpacked)):
        for element in range(0, histogram_size, HISTOGRAM_ALIGNMENT):
            store(
                unpacked[channel], element, read_vector(histogram, fields[channel], start + element)
            )
