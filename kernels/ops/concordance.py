"""Harrell's concordance index in one pass, with a Fenwick tree of weights by risk rank."""

from ..layout import Array


def compute_harrell_index(
    times: Array, events: Array, ranks: Array, weights: Array, fenwick_tree: Array
) -> float:
    """Return the weighted concordance index, or 0.5 if no pair of rows is comparable.

    Rows must be sorted by descending time, with censored rows before events at equal times.

    Args:
        times: [row], the time of the event or of censoring.
        events: [row], whether the event was observed.
        ranks: [row], the dense rank of the predicted risk, from 0.
        weights: [row], the sample weights.
        fenwick_tree: Scratch buffer, [rank + 1], initially zero.
    """
    concordant = comparable = survivor_weight = 0.0
    n_inserted = 0
    for row in range(len(times)):
        if events[row]:
            while times[n_inserted] > times[row] or not events[n_inserted]:
                _add_weight(fenwick_tree, ranks[n_inserted], weights[n_inserted])
                survivor_weight += weights[n_inserted]
                n_inserted += 1
            lower_risk_weight = (
                _sum_weights_below(fenwick_tree, ranks[row])
                + _sum_weights_below(fenwick_tree, ranks[row] + 1)
            ) / 2
            concordant += weights[row] * lower_risk_weight
            comparable += weights[row] * survivor_weight
    return concordant / comparable if comparable > 0 else 0.5


def _add_weight(fenwick_tree: Array, rank: int, weight: float) -> None:
    index = rank + 1
    while index < len(fenwick_tree):
        fenwick_tree[index] += weight
        index += index & -index


def _sum_weights_below(fenwick_tree: Array, rank: int) -> float:
    total = 0.0
    while rank > 0:
        total += fenwick_tree[rank]
        rank -= rank & -rank
    return total
