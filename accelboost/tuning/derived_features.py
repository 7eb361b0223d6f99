"""Selects the sets of derived features, by the gain of columns and proposals in short fits."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..boosting.loop import TrainingContext
from ..data.holdout import subsample_rows
from ..data.tables.columns import ColumnType
from ..data.tables.opening import to_device
from ..data.tables.schema import Schema
from ..data.tables.table import Table
from ..features.derived.feature import DerivedFeature
from ..features.derived.proposals import FormulaProposer
from ..features.encoding import Encoding
from ..features.formulas import Formula, Operator, Term
from ..features.overrides import RowValues
from ..kernels.layout import HostArray
from ..kernels.ops.hashing import hash32
from ..model.result import Settings
from ..training.config import GradientConfig
from ..training.constraints import find_unconstrained_columns
from ..training.gradient import GradientTrainer
from ..training.parameters import GradientParameters
from ..training.seeds import SplitStream, make_split_seed
from ..training.trainer import Inputs

SAMPLE_ROWS, TREE_ROWS = 10_000, 2000
MAX_OPERANDS = 32
MAX_DESIGN_COLUMNS = 160  # in a regression on the operands, with one for each category
SET_SIZE = 16
N_PROBES, PROBE_FACTOR = 6, 1.5  # an operand gains so many times the mean of random features
SHORT_FIT: Settings = {
    "n_estimators": 30,
    "learning_rate": 0.25,
    "max_leaf_nodes": 16,
    "max_bins": 63,
    "max_features": 0.5,
    "min_samples_leaf": 5,
    "random_thresholds": False,
    "split_noise": 0.0,
    "path_smoothing": 0.0,
    "category_pairs": False,
    "derived_features": 1,
}


def _list_operands(schema: Schema, parameters: GradientParameters) -> list[int]:
    """Return the unconstrained columns of numbers or of few categories."""
    free = find_unconstrained_columns(schema, parameters.monotonic_cst, parameters.interaction_cst)
    times = {
        column for column, kind in schema.column_types.items() if kind is not ColumnType.CATEGORY
    }
    return sorted(free.difference(times, schema.high_cardinality_columns, [schema.offset_column]))


def is_applicable(inputs: Inputs, parameters: GradientParameters) -> bool:
    """Return whether to try derived features. Trees that have shape functions get none."""
    table, schema = inputs.rows.table, inputs.dependence.schema
    has_operands = len(_list_operands(schema, parameters)) > 1
    return has_operands and table.is_exact and not parameters.has_shape_functions


def check_table(table: Table) -> None:
    """Raise `ValueError` if features cannot be derived from this table."""
    if not table.is_exact:
        raise ValueError(
            "derived_features needs exact and dense columns, but X is binned or sparse. "
            "Pass derived_features=False."
        )


def check_resumable(old: Encoding, parameters: GradientParameters) -> None:
    """Raise `ValueError` if a warm start constrains a column that the model derives from."""
    if constrained := old.backgrounds.keys() - _list_operands(old.schema, parameters):
        name = old.schema.get_column_name(min(constrained))
        raise ValueError(
            f"warm_start cannot add a constraint on {name!r}, from which the model derives "
            "features. Fit with warm_start=False."
        )


class DerivedSets(NamedTuple):
    """The selected features, and the synthetic rows that explain them."""

    features: list[DerivedFeature]
    backgrounds: dict[int, HostArray]

    def add_to(self, context: TrainingContext) -> TrainingContext:
        encoding = context.features.encoding.with_rotated(self.features)
        encoding = replace(encoding, backgrounds=self.backgrounds)
        return context._replace(features=replace(context.features, encoding=encoding))


def encode_with_derived(
    trainer: GradientTrainer[Any], inputs: Inputs, config: GradientConfig
) -> TrainingContext:
    """Fit the features, and add the derived ones that `config` asks for."""
    context = trainer.encode(inputs, config)
    if config.derived_features and not trainer.previous:
        return select_derived_features(trainer, inputs, config).add_to(context)
    return context


def select_derived_features(
    trainer: GradientTrainer[Any], inputs: Inputs, config: GradientConfig
) -> DerivedSets:
    """Select `config.derived_features` sets from the training rows, and from no others."""
    rows, seed = inputs.rows, make_split_seed(trainer.seed, SplitStream.DERIVED_FEATURES)
    rows = subsample_rows(rows, SAMPLE_ROWS, rows.n_classes, seed)
    short = config.update(**SHORT_FIT, subsample=min(TREE_ROWS / rows.n_total, 0.8))
    short = short.update(multi_strategy="shared") if rows.n_classes > 2 else short
    sample = trainer.encode(inputs._replace(rows=rows), short)
    encoding, search = sample.features.encoding, _GainSearch(trainer, sample, short, seed)
    if not (columns := _list_operands(encoding.schema, trainer.parameters)):
        return DerivedSets([], {})
    importances = _rank_columns(encoding, columns, search.measure_with_probes(columns[0]))
    residuals = trainer.compute_residuals(sample.rows)
    min_rows = trainer.parameters.min_category_rows
    proposer = FormulaProposer(sample.features.reader, importances, residuals, seed, min_rows)
    sets = itertools.islice(search.generate_sets(proposer), config.derived_features)
    features = [DerivedFeature(x, index) for index, formulas in enumerate(sets) for x in formulas]
    return DerivedSets(features, proposer.make_backgrounds([x.formula for x in features]))


class _GainSearch:
    """Measures the gain of features in short fits on a sample, each with its own seed."""

    def __init__(
        self,
        trainer: GradientTrainer[Any],
        sample: TrainingContext,
        config: GradientConfig,
        seed: int,
    ):
        self._trainer, self._sample, self._config = trainer, sample, config
        self._seeds = (hash32(seed, index) for index in itertools.count())

    def measure_with_probes(self, column: int) -> HostArray:
        """Return the gain of each feature, and then of each random probe."""
        placeholders = [Formula(Operator.SUM, (Term(column),))] * N_PROBES
        return self._measure_gains(_add_probes(self._sample, next(self._seeds)), placeholders)

    def generate_sets(self, proposer: FormulaProposer) -> Iterator[list[Formula]]:
        """Yield sets of four families in a cycle, each time from more columns."""
        for cycle in itertools.count():
            yield self._select_best(proposer.propose_arithmetic(min(8 + 2 * cycle, 12)))
            yield self._select_best(proposer.propose_local_regressions(4 * SET_SIZE, 5))
            yield self._broadcast(
                [
                    *proposer.propose_linear_models(8),
                    *proposer.propose_principal_components(min(4 + 2 * cycle, 8)),
                ]
            )
            yield self._broadcast(
                [
                    *proposer.propose_deviations(min(4 + cycle, 6), 3),
                    *proposer.propose_local_regressions(SET_SIZE, 12),
                ]
            )

    def _select_best(self, proposals: Iterable[Formula]) -> list[Formula]:
        if not (formulas := self._broadcast(proposals)):
            return []
        gains = self._measure_gains(self._sample, formulas)[-len(formulas) :]
        return [formulas[x] for x in np.argsort(-gains, kind="stable")[:SET_SIZE] if gains[x] > 0]

    def _broadcast(self, proposals: Iterable[Formula]) -> list[Formula]:
        """Return the first worker's distinct proposals, since matrix products vary by machine."""
        return self._sample.rows.communicator.broadcast(list(dict.fromkeys(proposals)))

    def _measure_gains(self, context: TrainingContext, formulas: list[Formula]) -> HostArray:
        """Return the gain of each feature, in a fit that has `formulas` after the others."""
        context = DerivedSets(list(map(DerivedFeature, formulas)), {}).add_to(context)
        booster = self._trainer.make_booster(context, self._config)
        for _ in booster.run(next(self._seeds)):
            pass
        forest = booster.get_model().get_forest("derived_features")
        return np.bincount(forest.feature, forest.gain, context.features.encoding.n_features)


def _add_probes(sample: TrainingContext, seed: int) -> TrainingContext:
    """Give the first derived features random values, whose gain is what chance alone yields."""
    rows, features = sample.rows, sample.features
    probes = {
        features.encoding.n_features + index: RowValues(
            to_device(rows.draw_uniform(hash32(seed, index), rows.groups), rows.table.gpu)
        )
        for index in range(N_PROBES)
    }
    return sample._replace(features=replace(features, overrides={**features.overrides, **probes}))


def _rank_columns(encoding: Encoding, columns: list[int], gains: HostArray) -> dict[int, float]:
    """Return the fraction of the gain of each column that beats the probes, in descending order."""
    fractions = gains / (gains.sum() or 1.0)
    by_column = np.bincount(encoding.columns, fractions[:-N_PROBES])
    columns = [x for x in columns if by_column[x] > PROBE_FACTOR * fractions[-N_PROBES:].mean()]
    ranked = sorted(columns, key=lambda column: -by_column[column])[:MAX_OPERANDS]
    sizes = np.cumsum([len(encoding.schema.categories.get(x, ())) + 1 for x in ranked])
    return {x: float(by_column[x]) for x in ranked[: np.count_nonzero(sizes <= MAX_DESIGN_COLUMNS)]}
