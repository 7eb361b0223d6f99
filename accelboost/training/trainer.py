"""The steps of a fit: read, encode, make a booster (which bins), boost and finalize."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..backends.reporter import LOCAL_REPORTER, Reporter
from ..boosting.loop import Booster, TrainingContext
from ..boosting.metrics import resolve_metrics
from ..boosting.monitor import History, Monitor, Progress
from ..data.dataset import Dataset
from ..data.dependence import DependenceInfo, detect_dependence
from ..data.dependence.time_column import TimeRequest
from ..data.fit_data import FitData, TargetReader, add_offset_column, read_rows, read_validation
from ..data.tables.column_reader import ColumnReader
from ..data.tables.schema import Schema
from ..features.categorical.target_statistics import compute_centered_targets
from ..features.registry import fit_features, resume_features
from ..features.transform import FitContext
from ..kernels.layout import Array, HostArray
from ..kernels.ops.hashing import hash32
from ..model.aggregation import Aggregation
from ..model.forest import Forest
from ..model.intervals import Calibration
from ..model.links import Link
from ..model.model import Model
from ..model.result import FitResult, RowSummary
from ..parameters import get_declarations, is_auto
from .config import TrainingConfig
from .out_of_fold import FoldModel
from .parameters import EnsembleParameters
from .schema import SchemaOptions, learn_schema
from .seeds import Stream


class Inputs(NamedTuple):
    """The arguments of `fit`, read and checked."""

    rows: Dataset
    validation: Dataset | None
    dependence: DependenceInfo
    had_offset: bool
    n_input_rows: int  # on this worker, including those of weight zero
    n_total_rows: int  # on all workers, before any were split off for validation
    summary: RowSummary | None = None  # with an automatic number of rounds
    is_trial: bool = False  # the rows are a trial's, whose model is discarded


class RefitRequest[Config](NamedTuple):
    """Asks for the fit to be repeated without one fold at a time."""

    config: Config
    row_count: int  # after which no further fold is needed


@dataclass(frozen=True, kw_only=True)
class Trainer[Parameters: EnsembleParameters, Config: TrainingConfig](ABC):
    """Trains one algorithm. It mutates none of its arguments, and can be sent to Dask workers."""

    name: str  # the estimator's, for messages
    parameters: Parameters  # whatever can be "auto" is read from a `Config` instead
    read_targets: TargetReader
    scoring: Any
    has_explicit_scoring: bool
    callbacks: Sequence[Callable[[Progress], bool | None]]  # whose snapshots are `FitResult`s
    device: str
    n_jobs: int | None
    seed: int
    previous: FitResult | None  # which a warm start continues
    calibration: Calibration | None = None  # if it is known before boosting, for every snapshot
    warns: bool = True  # of columns that it cannot use
    reporter: Reporter = LOCAL_REPORTER  # shows the progress bar and runs the callbacks

    @property
    def schema_options(self) -> SchemaOptions:
        parameters = self.parameters
        return SchemaOptions(
            categorical_features=parameters.categorical_features,
            text_features=parameters.text_features,
            min_rows=parameters.min_category_rows,
            allows_text="text_features" in get_declarations(parameters),
        )

    @property
    def time_request(self) -> TimeRequest:
        """The time column. A warm start keeps the one that "auto" found."""
        column = self.parameters.time_column
        if self.previous and is_auto(column):
            column = self.previous.settings.get("time_column", column)
        return TimeRequest(column, may_be_constant=self.previous is not None)

    def read(
        self, unread: Dataset, data: FitData, validation_data: FitData | None, makes_splits: bool
    ) -> Inputs:
        """Read the targets and the schema of `unread`, which has only a table so far.

        If the caller `makes_splits`, this also detects the rows that must stay together.
        """
        classes = unread.classes if self.previous is None else self.previous.model.classes
        rows = read_rows(replace(unread, classes=classes), data, self.read_targets)
        schema, positions = self._get_schema(rows)
        rows = add_offset_column(rows, schema, positions, "X")
        makes_splits = makes_splits or self.may_request_refit(rows)
        rows, dependence = detect_dependence(rows, schema, makes_splits, self.time_request)
        validation = None
        if validation_data is not None:
            validation = read_validation(
                rows, schema, validation_data, self.read_targets, self.name
            )
        return Inputs(
            rows, validation, dependence, data.offset is not None, len(unread), rows.n_total
        )

    def _get_schema(self, rows: Dataset) -> tuple[Schema, Array | None]:
        """Return the schema, and the index in `X` of each column (None if the order matches)."""
        if self.previous is None:
            return learn_schema(rows, self.schema_options, self.warns), None
        schema = self.previous.model.encoding.schema
        offset_column = self.schema_options.offset_column
        if schema.with_offset(offset_column).offset_column != schema.offset_column:
            raise ValueError(f"warm_start cannot change offset_column to {offset_column!r}.")
        return schema, schema.match_columns(rows.table, "X", self.name)

    def check_config(self, inputs: Inputs, config: Config) -> None:  # noqa: B027
        """Raise `ValueError` if the configuration does not suit these rows."""

    def check_distributable(self) -> None:  # noqa: B027
        """Raise `ValueError` if the fit needs all its rows on one worker."""

    def count_outputs(self, rows: Dataset) -> int:
        """Return the number of scores that a regressor predicts for each row."""
        return int(rows.targets.shape[0])

    def encode(self, inputs: Inputs, config: Config) -> TrainingContext:
        """Fit the features, or in a warm start apply those of the previous model."""
        rows, schema = inputs.rows, inputs.dependence.schema
        if self.previous and config.n_estimators < self.previous.model.n_rounds:
            raise ValueError(
                f"n_estimators={config.n_estimators} must be at least the "
                f"{self.previous.model.n_rounds} rounds already fitted when warm_start=True."
            )
        features = fit_features(
            FitContext(
                rows=rows,
                reader=ColumnReader(
                    schema, rows.table, schema.match_columns(rows.table, "X", self.name)
                ),
                dependence=inputs.dependence,
                compute_residuals=partial(self.compute_residuals, rows),
                seed=hash32(self.seed, Stream.FEATURES),
                uses_pairs=config.category_pairs,
                calendar_features=config.calendar_features,
                level_window=config.level_window,
                min_rows=self.parameters.min_category_rows,
                has_checked_categories=not self.previous and rows.n_total == inputs.n_total_rows,
            )
        )
        if self.previous:
            features = resume_features(self.previous.model.encoding, features)
        n_rounds, learning_rate = int(config.n_estimators), float(config.learning_rate)
        return TrainingContext(rows, features, n_rounds, learning_rate)

    def compute_residuals(self, rows: Dataset) -> tuple[list[Array], Dataset]:
        """Return the weighted values that features are fitted to, and rows with those weights."""
        return compute_centered_targets(rows, rows.n_classes)

    @abstractmethod
    def make_booster(self, context: TrainingContext, config: Config) -> Booster:
        """Return the algorithm, whose learner has binned the features."""

    def make_initial_model(
        self,
        context: TrainingContext,
        link: Link,
        compute_base_scores: Callable[[], HostArray],
        aggregation: Aggregation = Aggregation.SUM,
    ) -> Model:
        """Return the model to add rounds to: an empty one, or in a warm start the previous one."""
        if self.previous is None:
            encoding, base = context.features.encoding, compute_base_scores()
            model = Model(encoding, Forest.empty(), base, link, aggregation)
            return replace(model, classes=context.rows.classes, linear=context.linear)
        if (fitted_link := self.previous.model.link) is not link:
            raise ValueError(
                f"warm_start=True requires the fitted model's link ({fitted_link.name.lower()!r}), "
                f"but this loss and target use {link.name.lower()!r}. Fit with warm_start=False."
            )
        return self.previous.model

    def boost(
        self,
        booster: Booster,
        inputs: Inputs,
        config: Config,
        *,
        stops_early: bool,
        is_trial: bool = False,
    ) -> FitResult:
        """Run the rounds. A trial records only its validation scores, and runs no callbacks."""
        n_iter_no_change = config.n_iter_no_change if stops_early else None
        monitor = self._make_monitor(booster, inputs.validation, n_iter_no_change, is_trial)
        history = self._restore_history()
        make_result = partial(self.make_result, inputs, config, history)
        snapshot = partial(_take_snapshot, make_result, booster)
        return make_result(monitor.run(booster, self.seed, history, snapshot))

    def make_result(
        self, inputs: Inputs, config: Config, history: History, model: Model
    ) -> FitResult:
        return FitResult(
            model=model,
            settings=config.to_settings(),
            train_scores=np.array(history.train),
            validation_scores=np.array(history.validation),
            seed=self.seed,
            device=inputs.rows.backend.name,
            had_offset=inputs.had_offset,
            additional_scores={
                name: np.array(scores) for name, scores in history.additional.items()
            },
            calibration=self.calibration,
            row_summary=inputs.summary,
        )

    def _make_monitor(
        self,
        booster: Booster,
        validation: Dataset | None,
        n_iter_no_change: int | None,
        is_trial: bool,
    ) -> Monitor:
        verbose, link = self.parameters.verbose, booster.get_model().link
        is_observed = self.callbacks or verbose or validation is not None
        metric, *additional = resolve_metrics(self.scoring, booster.compute_loss, link)
        return Monitor(
            metric=metric,
            additional=[] if is_trial else additional,
            validation=validation,
            n_iter_no_change=n_iter_no_change,
            tracks_training_score=bool(is_observed or self.has_explicit_scoring) and not is_trial,
            callbacks=[] if is_trial else self.callbacks,
            label=("Trying settings" if is_trial else "Boosting") if verbose else None,
            reporter=self.reporter,
        )

    def _restore_history(self) -> History:
        """Return the scores of the rounds that a warm start keeps."""
        if (previous := self.previous) is None:
            return History()
        kept = slice(previous.model.n_rounds)
        return History(
            list(previous.train_scores[kept]),
            list(previous.validation_scores[kept]),
            {name: list(scores[kept]) for name, scores in previous.additional_scores.items()},
        )

    def may_request_refit(self, rows: Dataset) -> bool:
        """Return whether `request_refit` can ask for folds of these rows."""
        return False

    def request_refit(
        self, result: FitResult, booster: Booster, config: Config
    ) -> RefitRequest[Config] | None:
        """Return the out-of-fold fits that `finalize_result` needs, if any."""
        return None

    def finalize_result(
        self, result: FitResult, booster: Booster, inputs: Inputs, folds: Sequence[FoldModel]
    ) -> FitResult:
        """Add what is known only after the last round. `folds` answers `request_refit`."""
        return result


def _take_snapshot(make_result: Callable[[Model], FitResult], booster: Booster) -> FitResult:
    return make_result(booster.get_model())
