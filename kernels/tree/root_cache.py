"""The root histogram cache, which updates the previous tree's root from the changed rows.

5-bit gradients that are rounded with the same seed mostly stay the same from one tree to the next.
So each row's current packed gradient is moved to `RootCache.packed_gradients`, where the tree's
other nodes read it, and is replaced by its difference from the cached one. The root sums only those
differences, and adds its previous histogram. Sums are integers, so the result is exactly the sum
over all rows.
"""

from ..layout import Array, Record
from .workspace import NONE


def has_changed(current: Array, cached: Array, row: int, is_sampled: int) -> bool:
    """Return whether the row's packed gradient, 0 if not sampled, differs from the cached one."""
    return current[row] * is_sampled != cached[row]


def update_cached_gradient(current: Array, cached: Array, row: int, is_sampled: int) -> None:
    """Store the row's packed gradient in `cached`, and leave the difference in `current`."""
    packed_gradient = current[row] * is_sampled
    current[row], cached[row] = packed_gradient - cached[row], packed_gradient


def uses_cached_gradients(state: Record, job: Record) -> bool:
    """Return whether `job` reads its packed gradients from the root cache."""
    return state.output != NONE and job.source == job.node
