"""Runs a fit from start to finish: chooses its configuration, and calls the trainer's steps."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from ..backends.communicator import Communicator
from ..backends.devices import open_backend
from ..boosting.loop import Booster, TrainingContext
from ..data.dataset import Dataset
from ..data.fit_data import FitData
from ..data.holdout import CALIBRATION_ROWS, generate_calibration_splits
from ..data.tables.opening import open_table
from ..features.encoding import Encoding
from ..kernels.layout import HostArray
from ..learners.growers.base import estimate_max_bytes
from ..model.intervals import Calibration
from ..model.result import FitResult
from ..parameters import is_auto
from ..training.config import TrainingConfig
from ..training.out_of_fold import FoldModel
from ..training.seeds import SplitStream, make_split_seed
from ..training.trainer import Inputs, Trainer
from .defaults import N_ITER_NO_CHANGE
from .intervals import adjust_to_final_model, calibrate_intervals, measure_training_error
from .splits import list_time_splits, split_rows


class Choice[Config](NamedTuple):
    """A configuration, and the results of any trials behind it."""

    config: Config
    trial_scores: HostArray | None = None  # the validation score after each round
    trial_models: Sequence[FoldModel] = ()  # the best model on each split


@dataclass(frozen=True, kw_only=True)
class Tuner[T: Trainer[Any, Any], Config: TrainingConfig](ABC):
    """One fit. It mutates none of its arguments, and can be sent to Dask workers."""

    trainer: T
    intervals: bool | None = False  # None calibrates them if there were trials

    def update_trainer(self, **changes: Any) -> Self:
        """Return a copy whose trainer has these fields changed."""
        return replace(self, trainer=replace(self.trainer, **changes))

    @property
    def device(self) -> str:
        return self.trainer.device

    def with_device(self, device: str) -> Self:
        return self.update_trainer(device=device)

    def fit(
        self, data: FitData, validation: FitData | None, communicator: Communicator
    ) -> FitResult:
        """Train on this worker's rows, in lockstep with any other workers."""
        table = open_table(data.X, may_be_empty=not communicator.is_single_worker)
        # The maximum, so that all workers select the same type of device.
        n_elements = max(communicator.allgather(table.n_elements))
        n_jobs = self.trainer.n_jobs
        with open_backend(self.device, n_jobs, n_elements, table.gpu, warn=True) as backend:
            communicator.check_same_device(backend.name)
            backend.required_bytes = estimate_max_bytes(table.n_elements, table.n_rows, 1)
            # No local here holds a device array, so an error releases them all.
            return self._fit(Dataset(backend, communicator, table, data.ids), data, validation)

    def _fit(self, unread: Dataset, data: FitData, validation: FitData | None) -> FitResult:
        inputs = self.read(unread, data, validation)
        choice = self.choose_config(inputs)
        # Trials have already chosen the number of rounds, unless there is an `X_val` to stop on.
        has_validation = inputs.validation is not None
        stops_early = self.stops_early(has_validation) and (has_validation or not self.is_tuned)
        inputs = self._add_validation(inputs) if stops_early else inputs
        context = self.encode(inputs, choice.config)
        trainer = replace(
            self.trainer, calibration=self._calibrate_on_trials(context, inputs, choice)
        )
        booster = trainer.make_booster(context, choice.config)
        result = trainer.boost(booster, inputs, choice.config, stops_early=stops_early)
        return self.finalize_result(result, booster, inputs, choice)

    @property
    def is_tuned(self) -> bool:
        return is_auto(self.trainer.parameters.n_estimators)

    def stops_early(self, has_validation: bool) -> bool:
        """Return whether validation rows decide the number of rounds."""
        parameters = self.trainer.parameters
        if not is_auto(parameters.early_stopping):
            return bool(parameters.early_stopping)
        return self.is_tuned or (has_validation and not is_auto(parameters.n_iter_no_change))

    def read(self, unread: Dataset, data: FitData, validation: FitData | None) -> Inputs:
        """Read and check the arguments of `fit`."""
        makes_splits = bool(self.intervals) or self.stops_early(has_validation=False)
        inputs = self.trainer.read(unread, data, validation, makes_splits and validation is None)
        if self.intervals and self.trainer.count_outputs(inputs.rows) > 1:
            raise ValueError("intervals=True needs one target, and at most one quantile.")
        return inputs

    @abstractmethod
    def choose_config(self, inputs: Inputs) -> Choice[Config]:
        """Resolve every "auto", by rules or by trials."""

    def encode(self, inputs: Inputs, config: Config) -> TrainingContext:
        """Fit the features, including any that trials select."""
        return self.trainer.encode(inputs, config)

    def finalize_result(
        self, result: FitResult, booster: Booster, inputs: Inputs, choice: Choice[Config]
    ) -> FitResult:
        """Run the refits that the trainer requests, let it complete the result, and calibrate."""
        config = choice.config.update(**result.settings)
        request = self.trainer.request_refit(result, booster, config)
        folds = self._refit_on_folds(inputs, *request) if request else []
        result = self.trainer.finalize_result(result, booster, inputs, folds)
        if not self._has_intervals(inputs):
            return result
        return replace(result, calibration=self._calibrate_on_model(result, inputs, config))

    def _add_validation(self, inputs: Inputs) -> Inputs:
        """Split validation rows off the training rows, unless there are some already."""
        rows, validation = inputs.rows, inputs.validation
        if validation is None:
            splits = list_time_splits(self.trainer, rows, 1)
            rows, validation = splits[0] if splits else split_rows(self.trainer, rows, 0, False)
        if validation.n_total == 0:
            raise ValueError(
                f"Early stopping has no rows to validate on: validation_fraction="
                f"{self.trainer.parameters.validation_fraction} of {rows.n_total} is too few. "
                "Raise it, or pass X_val."
            )
        return inputs._replace(rows=rows, validation=validation)

    def _refit_on_folds(self, inputs: Inputs, config: Config, row_count: int) -> list[FoldModel]:
        """Repeat the fit without one fold at a time, until the folds have `row_count` rows."""
        tuner, folds = self.update_trainer(previous=None, callbacks=[]), []
        seed = make_split_seed(self.trainer.seed, SplitStream.CALIBRATION_FOLDS)
        for training, validation in generate_calibration_splits(inputs.rows, seed, row_count):
            subset = inputs._replace(rows=training, validation=None)
            booster = tuner.trainer.make_booster(tuner.encode(subset, config), config)
            result = tuner.trainer.boost(booster, subset, config, stops_early=False)
            folds.append(FoldModel(validation, result.model))
        return folds

    def _has_intervals(self, inputs: Inputs) -> bool:
        """Return whether the result gets intervals. By default, a warm start keeps having them."""
        previous = self.trainer.previous
        is_default = self.is_tuned or bool(previous and previous.calibration)
        is_requested = is_default if self.intervals is None else self.intervals
        return is_requested and self.trainer.count_outputs(inputs.rows) == 1

    def _calibrate_on_trials(
        self, context: TrainingContext, inputs: Inputs, choice: Choice[Config]
    ) -> Calibration | None:
        """Return the calibration that precedes boosting: the trials', or the previous model's."""
        if not self._has_intervals(inputs):
            return None
        is_replaced = self.intervals or inputs.validation is not None
        folds = () if is_replaced and not self.trainer.callbacks else choice.trial_models
        if (calibration := self._calibrate(context.features.encoding, inputs, folds)) is None:
            return self.trainer.previous.calibration if self.trainer.previous else None
        if inputs.rows.times is not None:  # the error on later rows is mostly drift
            return calibration
        error = measure_training_error(folds[0].model, inputs.rows, self._interval_seed)
        return replace(calibration, trial_error=error)

    def _calibrate_on_model(
        self, result: FitResult, inputs: Inputs, config: Config
    ) -> Calibration | None:
        """Return the final calibration: from validation rows, from refits, or the one so far."""
        model, calibration = result.model, result.calibration
        if inputs.validation is not None:
            return self._calibrate(model.encoding, inputs, [FoldModel(inputs.validation, model)])
        if self.intervals:
            folds = self._refit_on_folds(inputs, config, CALIBRATION_ROWS)
            return self._calibrate(model.encoding, inputs, folds) or calibration
        if calibration is None or calibration.trial_error is None:
            return calibration
        error = measure_training_error(model, inputs.rows, self._interval_seed)
        return adjust_to_final_model(calibration, error)

    @property
    def _interval_seed(self) -> int:
        return make_split_seed(self.trainer.seed, SplitStream.INTERVALS)

    def _calibrate(
        self, encoding: Encoding, inputs: Inputs, folds: Sequence[FoldModel]
    ) -> Calibration | None:
        return calibrate_intervals(
            encoding,
            folds,
            is_nonnegative=inputs.rows.min(inputs.rows.targets[0, ...]) >= 0,
            seed=self._interval_seed,
            min_rows=self.trainer.parameters.min_category_rows,
        )


@dataclass(frozen=True, kw_only=True)
class FixedTuner(Tuner[Trainer[Any, TrainingConfig], TrainingConfig]):
    """Takes the parameters as they are, for AdaBoost and random forests."""

    learning_rate: float = 1.0

    def choose_config(self, inputs: Inputs) -> Choice[TrainingConfig]:
        parameters = self.trainer.parameters
        n_iter_no_change = parameters.n_iter_no_change
        config = TrainingConfig(
            n_estimators=parameters.n_estimators,
            learning_rate=self.learning_rate,
            n_iter_no_change=N_ITER_NO_CHANGE if is_auto(n_iter_no_change) else n_iter_no_change,
        )
        self.trainer.check_config(inputs, config)
        return Choice(config)
