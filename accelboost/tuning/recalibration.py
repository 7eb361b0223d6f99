"""Calibrates the intervals of a fitted model again, with the same entry point as a fit."""

from dataclasses import replace

from ..data.dataset import Dataset
from ..data.dependence import DependenceInfo
from ..data.fit_data import FitData, add_offset_column, check_offsets, read_rows
from ..model.result import FitResult
from ..training.out_of_fold import FoldModel
from ..training.trainer import Inputs
from .tuner import FixedTuner


class CalibrationTuner(FixedTuner):
    """Adds no rounds to the previous model, and calibrates its intervals on unseen rows."""

    def _fit(self, unread: Dataset, data: FitData, validation: FitData | None) -> FitResult:
        result = self.trainer.previous
        assert result is not None
        model, rows = result.model, read_rows(unread, data, self.trainer.read_targets)
        schema = model.encoding.schema
        positions = schema.match_columns(rows.table, "X", self.trainer.name)
        rows = add_offset_column(rows, schema, positions, "X")
        if len(model.base) > 1 or rows.targets.shape[0] > 1:
            raise ValueError("calibrate_intervals needs one target, and at most one quantile.")
        check_offsets(rows.offsets, 1, "offset")
        if rows.n_total < (min_rows := max(self.trainer.parameters.min_category_rows, 2)):
            raise ValueError(
                f"calibrate_intervals needs {min_rows} rows, but X has {rows.n_total}."
            )
        inputs = Inputs(rows, None, DependenceInfo(schema), False, len(rows), rows.n_total)
        calibration = self._calibrate(model.encoding, inputs, [FoldModel(rows, model)])
        return replace(result, calibration=calibration)
