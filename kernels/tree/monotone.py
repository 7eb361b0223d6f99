"""Monotone constraints. Each node has a lower and an upper bound on the values in its subtree."""

import math

from ..layout import Array

type Bounds = tuple[float, float]  # lower, upper


def compute_child_bounds(
    bounds: Bounds, left_value: float, right_value: float, monotone_type: int
) -> tuple[Bounds, Bounds]:
    """Return the bounds of a node's left and right children.

    A constrained split divides `bounds` at the midpoint of the children's values, so that the value
    ranges of the two subtrees cannot overlap.
    """
    (lower, upper), midpoint = bounds, 0.0
    for value in (left_value, right_value):
        midpoint += min(max(value, lower), upper) / 2
    if monotone_type > 0:
        return (lower, midpoint), (midpoint, upper)
    if monotone_type < 0:
        return (midpoint, upper), (lower, midpoint)
    return bounds, bounds


def enforce_monotonicity(
    splits: Array, monotone_constraints: Array, counts: Array, values: Array, bounds: Array
) -> None:
    """Clip a grown tree's `values` to their monotone bounds.

    This works for any leaf values, whether from a Newton step or a line search.

    Args:
        splits: SPLIT[node].
        monotone_constraints: [feature]: -1, 0 or 1.
        counts: [node]: the row counts.
        values: [node], updated in place. An internal node gets its children's weighted mean.
        bounds: [node, lower or upper], a scratch buffer.
    """
    for node in range(len(splits) - 1, -1, -1):
        bounds[node, 0], bounds[node, 1] = -math.inf, math.inf
        left = splits[node].left
        if left:
            left_fraction = counts[left] / counts[node]
            values[node] = left_fraction * values[left] + (1 - left_fraction) * values[left + 1]
    for node in range(len(splits)):
        lower, upper, left = bounds[node, 0], bounds[node, 1], splits[node].left
        values[node] = min(max(values[node], lower), upper)
        if left:
            monotone_type = monotone_constraints[splits[node].feature]
            child_bounds = compute_child_bounds(
                (lower, upper), values[left], values[left + 1], monotone_type
            )
            for side in range(2):
                bounds[left + side, 0], bounds[left + side, 1] = child_bounds[side]
