"""A shap.Explanation whose columns of dates and durations are continuous."""

from typing import Any

import numpy as np
import shap

from .description import TimeLabel


class Explanation(shap.Explanation):
    """A `shap.Explanation` that plots a date or duration column on a continuous axis."""

    def __getitem__(self, item: Any) -> Any:
        """Slice as shap does, but drop the labels of a single date or duration column.

        `shap.plots.scatter` would otherwise draw a tick for each label.
        """
        result = super().__getitem__(item)
        labels = result.display_data
        is_one_column = isinstance(item, tuple) and not isinstance(item[0], int | np.integer)
        if (
            is_one_column
            and np.ndim(labels) == 1
            and all(type(label) is TimeLabel for label in labels)
        ):
            result.display_data = result.data
        return result
