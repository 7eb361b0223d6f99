"""Updates AdaBoost's margins and tracks their minimum.

The minimum is stored negated and rounded to an integer, so that an atomic maximum can reduce it.
"""

from ..jit.primitives import WorkRange, get_thread_range, update_maximum
from ..layout import Array
from ..tree.quantize import quantize_value

NO_MIN_MARGIN = -(2**62)


def find_min_margin(work_range: WorkRange, margins: Array, result: Array) -> None:
    """Set `result[0]` to the maximum of itself and the negated, rounded minimum of `margins`."""
    negated_min = NO_MIN_MARGIN
    for row in get_thread_range(work_range, len(margins)):
        negated_min = max(negated_min, quantize_value(margins[row], -1.0))
    update_maximum(result, 0, negated_min)


def add_margins(
    work_range: WorkRange,
    leaves: Array,
    labels: Array,
    values: Array,
    margins: Array,
    result: Array,
) -> None:
    """Add `values[leaves[row], labels[row]]` to `margins[row]` for every row.

    The same launch updates `result[0]` as `find_min_margin` does.
    """
    for row in get_thread_range(work_range, len(leaves)):
        margins[row] += values[leaves[row], labels[row]]
    find_min_margin(work_range, margins, result)
