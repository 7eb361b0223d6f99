"""A binary max-heap of `HEAP_ENTRY` records, ordered by priority. The caller tracks its size."""

from ..layout import Array


def push_heap(heap: Array, size: int, priority: float, payload: int) -> None:
    """Insert the integer `payload` into a heap that currently has `size` entries."""
    index = size
    while index > 0 and heap[(index - 1) >> 1].priority < priority:
        _copy_entry(heap, (index - 1) >> 1, index)
        index = (index - 1) >> 1
    heap[index].priority, heap[index].payload = priority, payload


def pop_heap(heap: Array, size: int) -> int:
    """Remove the highest-priority entry from a heap of `size` entries, and return its payload."""
    top, last = heap[0].payload, size - 1
    index = 0
    while 2 * index + 1 < last:
        child = 2 * index + 1
        if child + 1 < last and heap[child + 1].priority > heap[child].priority:
            child += 1
        if heap[child].priority <= heap[last].priority:
            break
        _copy_entry(heap, child, index)
        index = child
    _copy_entry(heap, last, index)
    return top


def _copy_entry(heap: Array, source: int, target: int) -> None:
    heap[target].priority, heap[target].payload = heap[source].priority, heap[source].payload
