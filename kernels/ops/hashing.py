"""Counter-based random numbers: hashes of a seed and an index, independent of execution order.

Seeds and hashes are 32-bit values stored in int64, so that no product here overflows.
"""

from ..jit.primitives import WorkRange, get_thread_range
from ..layout import Array, int64

HASH_RANGE = 2**32
_MASK = HASH_RANGE - 1
_SHUFFLE_STAGES = 4

# Stream ids, hashed with a tree's seed to derive an independent seed for each purpose.
ROUNDING, ROW_SAMPLE, COLUMN_SAMPLE, THRESHOLD_SAMPLE = range(4)


def hash32(seed: int, index: int) -> int:
    """Return a uniform 32-bit hash. For a fixed `seed`, distinct indices give distinct hashes."""
    bits = (index * 0x61C88647 + seed) & _MASK
    bits = ((bits ^ (bits >> 16)) * 0x21F0AAAD) & _MASK
    bits = ((bits ^ (bits >> 15)) * 0x735A2D97) & _MASK
    return bits ^ (bits >> 15)


def hash_row(seed: int, row_ids: Array, row: int) -> int:
    """Hash the global index of `row`: `row_ids[row]`, or `row` on one worker (empty `row_ids`)."""
    return hash32(seed, int64(row_ids[row]) if len(row_ids) else row)


def is_sampled(tree_seed: int, threshold: int, row_ids: Array, row: int) -> bool:
    """Return whether `row` is in the tree's row sample: its hash is below `threshold`."""
    return hash_row(hash32(tree_seed, ROW_SAMPLE), row_ids, row) < threshold


def hash_rows(work_range: WorkRange, seed: int, row_ids: Array, hashes: Array) -> None:
    """Write `hash_row(seed, row_ids, row)` to `hashes[row]` for every row."""
    for row in get_thread_range(work_range, len(hashes)):
        hashes[row] = hash_row(seed, row_ids, row)


def count_draws(
    work_range: WorkRange, seed: int, row_ids: Array, limits: Array, draws: Array
) -> None:
    """Write to `draws[row]` the number of `limits` that exceed the row's hash."""
    for row in get_thread_range(work_range, len(draws)):
        row_hash, n_draws = hash_row(seed, row_ids, row), 0
        for index in range(len(limits)):
            n_draws += int64(row_hash < limits[index])
        draws[row] = n_draws


def permute_index(seed: int, index: int, n_items: int) -> int:
    """Return the position of `index` in a pseudorandom permutation of `range(n_items)`.

    This is a swap-or-not shuffle. After a rotation, each stage pairs the positions at random, and a
    random bit decides whether each pair is swapped.
    """
    index -= hash32(seed, -1) * n_items >> 32
    index += n_items * (index < 0)
    for stage in range(_SHUFFLE_STAGES):
        bits = hash32(seed, -2 - stage)
        partner = (bits * n_items >> 32) - index
        partner += n_items * (partner < 0)
        index += (partner - index) * ((bits >> (max(index, partner) & 15)) & 1)
    return index
