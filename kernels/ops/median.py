"""A running weighted median for each row, maintained with a pair of heaps."""

from ..jit.primitives import WorkRange, get_thread_range
from ..layout import Array
from .heap import pop_heap, push_heap

N_LOW, LOW_WEIGHT = 0, 1  # second axis of `balance`


def update_medians(
    work_range: WorkRange,
    values: Array,
    weight: int,
    n_seen: int,
    total_weight: int,
    heaps: Array,
    balance: Array,
    medians: Array,
) -> None:
    """Insert one value per row, and update each row's weighted median.

    The low heap holds the shortest ascending prefix of the values that reaches half of the weight.
    The high heap holds the other values, negated.

    Args:
        values: [row], the new values.
        weight: The integer weight of each new value.
        n_seen: The number of values per row before this call.
        total_weight: The total weight per row, including `weight`.
        heaps: HEAP_ENTRY[row, entry], updated. The two heaps grow from opposite ends of a row.
        balance: int64[row, N_LOW or LOW_WEIGHT], updated. The low heap's size and weight.
        medians: Output, [row].
    """
    for row in get_thread_range(work_range, len(values)):
        low, high = heaps[row], heaps[row, ::-1]
        n_low, low_weight = balance[row, N_LOW], balance[row, LOW_WEIGHT]
        n_high = n_seen - n_low
        if n_low and values[row] > low[0].priority:
            push_heap(high, n_high, -values[row], weight)
            n_high += 1
        else:
            push_heap(low, n_low, values[row], weight)
            n_low, low_weight = n_low + 1, low_weight + weight
        while 2 * low_weight < total_weight:
            low_weight += _transfer_top(high, n_high, low, n_low)
            n_low, n_high = n_low + 1, n_high - 1
        while 2 * (low_weight - low[0].payload) >= total_weight:
            low_weight -= _transfer_top(low, n_low, high, n_high)
            n_low, n_high = n_low - 1, n_high + 1
        balance[row, N_LOW], balance[row, LOW_WEIGHT] = n_low, low_weight
        medians[row] = low[0].priority


def _transfer_top(source: Array, n_source: int, target: Array, n_target: int) -> int:
    """Move the top entry of `source` to `target`, negating its priority. Return its weight."""
    priority = source[0].priority
    weight = pop_heap(source, n_source)
    push_heap(target, n_target, -priority, weight)
    return weight
