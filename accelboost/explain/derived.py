"""Distributes a derived feature's importance and interactions among its source columns.

The feature's main effect, a step function of its value, is decomposed over its columns. An unknown
column takes its background values. The feature's interactions with other features are distributed
in proportion to how much each column varies the main effect.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ..backends.cpu.backend import to_numpy
from ..features.encoding import Encoding, Features
from ..features.formulas import Formula, Operator
from ..features.operations import ArrayOperations, Operations
from ..kernels.layout import Array, HostArray
from ..model.forest import Forest
from .structure import compute_parents_and_depths, get_source_columns, scatter_to_outputs

GRID_SIZE = 64  # quantiles per column


class Curve(NamedTuple):
    """A tabulated function of one variable. `values` and `missing` have a last axis for outputs."""

    points: HostArray
    values: HostArray
    missing: HostArray

    def evaluate_step(self, x: HostArray) -> HostArray:
        """Return `values[i]` where `points[i - 1] < x <= points[i]`. The last point is infinite."""
        return self._fill_missing(x, self.values[np.searchsorted(self.points[:-1], x)])

    def interpolate(self, x: HostArray) -> HostArray:
        """Evaluate at `x` by linear interpolation between `points`."""
        per_output = [np.interp(x, self.points, values) for values in self.values.T]
        return self._fill_missing(x, np.stack(per_output, axis=-1))

    def _fill_missing(self, x: HostArray, values: HostArray) -> HostArray:
        return np.where(np.isnan(x)[..., None], self.missing, values)


@dataclass(frozen=True)
class DerivedEffect:
    """The main effect of a derived feature, and its decomposition over the formula's terms."""

    formula: Formula
    main_effect: Curve
    term_effects: list[Curve]  # [term]: the expected effect given only that term
    term_means: list[HostArray]  # [term]: the unconditional mean effect on that term's grid
    shares: HostArray  # [term]: its fraction of the variation in the main effect

    @classmethod
    def from_formula(cls, formula: Formula, main_effect: Curve, encoding: Encoding) -> Self:
        """Decompose `main_effect` on a grid of quantiles of each column's background values."""
        backgrounds = {column: np.sort(encoding.backgrounds[column]) for column in formula.columns}
        grids = {
            column: values[:: len(values) // GRID_SIZE or 1]
            for column, values in backgrounds.items()
        }
        operations = ArrayOperations(encoding.schema, grids.__getitem__)
        rng, term_effects, term_means, magnitudes = np.random.default_rng(0), [], [], []
        with np.errstate(all="ignore"):
            term_grids = [rng.permutation(term.evaluate(operations)) for term in formula.terms]
            for term_index, (term_values, complement) in enumerate(
                _pair_with_complements(formula, term_grids)
            ):
                values = _combine_with_complement(
                    operations, formula, term_index, term_values[:, None], complement[None, :]
                )
                effect_grid = main_effect.evaluate_step(values)
                term_effects.append(
                    _make_curve(term_values, effect_grid.mean(axis=1), main_effect.missing)
                )
                term_means.append(effect_grid.mean(axis=(0, 1)))
                magnitudes.append(np.abs(effect_grid - effect_grid.mean(axis=0)).mean())
        shares = _normalize_to_fractions(np.array(magnitudes))
        return cls(formula, main_effect, term_effects, term_means, shares)

    def compute_interaction(self, features: Features) -> HostArray:
        """Return `[row, output]`: the part of the main effect that no single term explains."""
        operands = {
            column: to_numpy(features.reader.read_operand(column))
            for column in self.formula.columns
        }
        operations = ArrayOperations(features.encoding.schema, operands.__getitem__)
        with np.errstate(all="ignore"):
            effect_values = self.main_effect.evaluate_step(self.formula.evaluate(operations))
            residual = effect_values - np.mean(self.term_means, axis=0)
            for term, curve, mean in zip(
                self.formula.terms, self.term_effects, self.term_means, strict=True
            ):
                residual -= curve.interpolate(term.evaluate(operations)) - mean
        return residual


def compute_derived_effects(
    forest: Forest, encoding: Encoding, n_outputs: int
) -> dict[int, DerivedEffect]:
    """Return the effect of each derived feature that `forest` splits on, by feature index."""
    return {
        feature: DerivedEffect.from_formula(encoding.decompositions[feature], main_effect, encoding)
        for feature, main_effect in _compute_main_effects(
            forest, list(encoding.decompositions), n_outputs
        )
    }


def distribute_interactions(
    extended: HostArray,
    contributions: HostArray,
    effects: dict[int, DerivedEffect],
    features: Features,
) -> HostArray:
    """Return `[row, output, column, column]`, whose last axis sums to `contributions`.

    The last two axes of `extended` cover the input columns, the derived features and the base
    value.
    """
    projection = drop_derived_columns(np.eye(extended.shape[-1]), features.encoding)
    intra_feature = np.zeros((*extended.shape[:2], projection.shape[1], projection.shape[1]))
    for extended_column, effect in _iterate_by_extended_column(effects, features.encoding):
        columns = np.array(effect.formula.columns)
        pair_weights = np.outer(effect.shares, effect.shares)
        projection[extended_column, columns] = effect.shares
        np.fill_diagonal(pair_weights, 0.0)
        pair_weights /= pair_weights.sum() or 1.0
        intra_feature[..., columns[:, None], columns] += np.multiply.outer(
            effect.compute_interaction(features), pair_weights
        )
    interactions = (
        projection.T @ (extended * (1 - np.eye(extended.shape[-1]))) @ projection + intra_feature
    )
    residual = contributions - interactions.sum(axis=-1)
    return interactions + residual[..., None] * np.eye(projection.shape[1])


def drop_derived_columns(extended: Array, encoding: Encoding) -> Array:
    """Drop the derived features from the last axis."""
    return extended[..., [*range(encoding.schema.n_columns), -1]]


def _iterate_by_extended_column(
    effects: dict[int, DerivedEffect], encoding: Encoding
) -> Iterator[tuple[int, DerivedEffect]]:
    """Yield each effect, preceded by its feature's index among the extended columns."""
    extended_columns = get_source_columns(encoding)[:, 0]
    return ((extended_columns[feature], effect) for feature, effect in effects.items())


def _pair_with_complements(
    formula: Formula, terms: list[HostArray]
) -> list[tuple[HostArray, HostArray]]:
    """Pair each term's values with the other terms' total. Only a sum has more than two terms."""
    if len(terms) == 2:
        return [(terms[0], terms[1]), (terms[1], terms[0])]
    total = sum(terms)
    return [(term, total - term) for term in terms]


def _combine_with_complement(
    operations: Operations,
    formula: Formula,
    term_index: int,
    term_values: HostArray,
    complement: HostArray,
) -> HostArray:
    """Evaluate `formula` from the values of term `term_index` and those of its complement."""
    if formula.operator is Operator.SUM:
        return term_values + complement
    return formula.combine(
        operations, (complement, term_values) if term_index else (term_values, complement)
    )


def _make_curve(points: HostArray, values: HostArray, missing: HostArray) -> Curve:
    """Return a curve through the distinct finite `points`, or a constant if there are none."""
    finite_points, indices = np.unique(points[np.isfinite(points)], return_index=True)
    if not len(finite_points):
        return Curve(np.zeros(1), values[:1], missing)
    return Curve(finite_points, values[np.isfinite(points)][indices], missing)


def _normalize_to_fractions(magnitudes: HostArray) -> HostArray:
    """Scale `magnitudes` to sum to 1 along the last axis. All zeros become equal fractions."""
    totals = magnitudes.sum(axis=-1, keepdims=True)
    uniform = np.full(magnitudes.shape, 1 / magnitudes.shape[-1])
    return np.divide(magnitudes, totals, out=uniform, where=totals > 0)


def _compute_main_effects(
    forest: Forest, selected_features: list[int], n_outputs: int
) -> Iterator[tuple[int, Curve]]:
    """Yield each selected feature that `forest` splits on, and its main effect.

    The main effect is the expected score given only that feature, minus the mean score. Each split
    on the feature adds a child's value minus its parent's, over the interval that is routed to that
    child, weighted by the cover of the path's splits on other features.
    """
    parents, depths = compute_parents_and_depths(forest)
    nodes = np.flatnonzero((depths > 0) & np.isin(forest.feature[parents], selected_features))
    features = forest.feature[parents[nodes]]
    lower_bounds, upper_bounds = np.full(len(nodes), -math.inf), np.full(len(nodes), math.inf)
    is_unbounded_below, receives_missing = np.ones((2, len(nodes)), bool)
    covers, path_nodes = np.ones(len(nodes)), nodes
    while (is_below_root := depths[path_nodes] > 0).any():
        path_parents = parents[path_nodes]
        is_right = (parents[path_nodes - 1] == path_parents) & (depths[path_nodes - 1] > 0)
        is_same_feature = is_below_root & (forest.feature[path_parents] == features)
        threshold = forest.threshold[path_parents]
        lower_bounds = np.where(
            is_same_feature & is_right, np.maximum(lower_bounds, threshold), lower_bounds
        )
        upper_bounds = np.where(
            is_same_feature & ~is_right, np.minimum(upper_bounds, threshold), upper_bounds
        )
        is_unbounded_below &= ~(is_same_feature & is_right)
        receives_missing &= ~is_same_feature | (forest.missing_right[path_parents] == is_right)
        covers *= np.where(
            is_same_feature, 1.0, forest.count[path_nodes] / forest.count[path_parents]
        )
        path_nodes = path_parents
    increments = (
        scatter_to_outputs(forest, forest.values - forest.values[parents], nodes, n_outputs)
        * covers[:, None]
    )
    for feature in np.unique(features).tolist():
        is_feature = features == feature
        points = np.unique(np.r_[forest.threshold[parents[nodes[is_feature]]], math.inf])
        starts = np.where(
            is_unbounded_below[is_feature], 0, np.searchsorted(points, lower_bounds[is_feature]) + 1
        )
        stops = np.maximum(np.searchsorted(points, upper_bounds[is_feature]) + 1, starts)
        differences = np.zeros((len(points) + 1, n_outputs))
        np.add.at(differences, starts, increments[is_feature])
        np.add.at(differences, stops, -increments[is_feature])
        missing_effect = increments[is_feature & receives_missing].sum(axis=0)
        yield feature, Curve(points, differences[:-1].cumsum(axis=0), missing_effect)
