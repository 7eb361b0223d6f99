"""Cooperative primitives for the threads of one thread block.

On the CPU a block is a single thread, and the bodies here are its implementations. All threads of a
block must make the same calls in the same order.
"""


def get_strided_range(n_items: int) -> range:
    """Return this thread's indices in a block-strided loop over `n_items`.

    Threads that synchronize in the loop need equal iteration counts, so the range includes indices
    of `n_items` or more. The caller must check the bound.
    """
    return range(n_items)


def is_first_thread() -> bool:
    """Return whether this is thread 0 of the block."""
    return True


def sync_threads() -> None:
    """Wait for all threads of the block, and make their writes visible."""


def exclusive_scan(value: int) -> tuple[int, int]:
    """Synchronize the block. Return the exclusive prefix sum of `value` and the block total."""
    return 0, value
