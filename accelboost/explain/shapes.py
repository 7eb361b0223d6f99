"""Shape functions: an additive model as a sum of functions of one or two columns.

A function's values are scalars for a single-output model, and otherwise have a last axis for the
classes or outputs.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from ..backends.cpu.backend import to_numpy
from ..data.tables.columns import ColumnType
from ..data.tables.opening import as_array, open_table
from ..data.tables.schema import Schema
from ..data.tables.table import Table
from ..features.encoding import Encoding
from ..features.transform import Consumer
from ..kernels.layout import Array
from ..limits import check_limit
from ..model.forest import Forest
from ..model.model import Model
from ..model.terms import NO_VARIABLE, find_node_terms, get_feature_variables, get_variable_name
from .conditions import cast_to_column_type, goes_right
from .structure import compute_parents_and_depths, get_node_votes, scatter_to_outputs

MAX_PAIR_ELEMENTS = 2**26


@dataclass(frozen=True, eq=False)
class NumericAxis:
    """The bins of a numeric, date or duration column.

    Bin `i` is the interval `(edges[i - 1], edges[i]]`. An additional last bin holds missing values.
    """

    name: str
    column_type: ColumnType
    thresholds: Array = field(repr=False)  # `edges` in the numeric form that the trees compare
    _schema: Schema = field(repr=False)  # the schema of this axis's column only
    # Computes the calendar feature from the column's values; None for the column itself.
    _extract_component: Callable[[Array], Array] | None = field(repr=False)

    @property
    def edges(self) -> Array:
        """The bin edges, as dates or durations if the column has that type."""
        return cast_to_column_type(self.thresholds, self.column_type)

    @property
    def column(self) -> str:
        """The name of the input column."""
        return self._schema.get_column_name(0)

    def find_bins(self, x: Any) -> Array:
        """Return the bin index of each value in the column `x`, or -1 if it is missing."""
        return self.find_numeric_bins(self._read_values(x))

    def _read_values(self, x: Any) -> Array:
        values = self._schema.read_numbers(_open_column(x, self._schema), None, 0)
        return to_numpy(values).astype(np.float64)

    def find_numeric_bins(self, values: Array) -> Array:
        """Return the bin indices of column `values` in numeric form (dates in microseconds)."""
        if self._extract_component is not None:
            values = self._extract_component(values)
        return np.where(np.isnan(values), -1, np.searchsorted(self.thresholds, values))


@dataclass(frozen=True, eq=False)
class CategoricalAxis:
    """The bins of a categorical column, or of a pair of them that is encoded as one feature.

    Bin `i` is the category `levels[i]`. An additional last bin holds unseen and missing categories.
    """

    name: str
    levels: list[Any]
    _schemas: list[Schema] = field(repr=False)  # one per column

    @property
    def column(self) -> str:
        return self.name

    def find_bins(self, *x: Any) -> Array:
        """Return each row's bin index, or -1 if unseen or missing. Pass one argument per column."""
        if len(x) != len(self._schemas):
            raise TypeError(f"{self.name!r} takes {len(self._schemas)} column(s), not {len(x)}.")
        columns = list(map(_read_categories, x, self._schemas))
        keys = columns[0] if len(x) == 1 else zip(*columns, strict=True)
        bin_indices = {category: index for index, category in enumerate(self.levels)}
        return np.array([bin_indices.get(key, -1) for key in keys], np.int64)


@dataclass(frozen=True, eq=False)
class StepFunction(NumericAxis):
    """The piecewise-constant shape function of a numeric, date or duration column.

    Call it with the column's values.

    Attributes
    ----------
    edges : ndarray
        The bin edges, in ascending order.
    values : ndarray
        `values[i]` is the function's value on the interval `(edges[i - 1], edges[i]]`.
    missing : float or ndarray
        The function's value where the column is missing.
    calendar : dict of str to StepFunction
        For a date, the function of each calendar feature, such as its hour or weekday. Calling the
        date's function adds these to `values`.
    """

    values: Array
    missing: Any
    calendar: dict[str, "StepFunction"] = field(default_factory=dict)
    _component_extractors: dict[str, Callable[[Array], Array]] = field(
        default_factory=dict, repr=False
    )

    def __call__(self, x: Any) -> Array:
        return self._evaluate(self._read_values(x))

    def _evaluate(self, column_values: Array) -> Array:
        trend = np.concatenate([self.values, [self.missing]])[self.find_numeric_bins(column_values)]
        return trend + sum(
            function._evaluate(self._component_extractors[name](column_values))
            for name, function in self.calendar.items()
        )


@dataclass(frozen=True, eq=False)
class LevelFunction(CategoricalAxis):
    """The shape function of a categorical column, or of a pair of them encoded as one feature.

    Call it with the column's values, or with both columns of a pair.

    Attributes
    ----------
    levels : list
        The categories, which are tuples for a pair of columns.
    values : ndarray
        `values[i]` is the function's value for the category `levels[i]`.
    missing : float or ndarray
        The function's value for unseen and missing categories.
    """

    values: Array
    missing: Any

    def __call__(self, *x: Any) -> Array:
        return np.concatenate([self.values, [self.missing]])[self.find_bins(*x)]


@dataclass(frozen=True, eq=False)
class PairFunction:
    """The shape function of a pairwise interaction.

    Call it with the values of its two `columns`.

    Attributes
    ----------
    columns : tuple of str
        The names of the two input columns.
    axes : tuple
        The bins of each column, which have `edges` or `levels`. The last is for missing values.
    values : ndarray
        `values[i, j]` is the function's value in bin `i` of `axes[0]` and bin `j` of `axes[1]`.
    """

    name: str
    axes: tuple[NumericAxis | CategoricalAxis, ...]
    values: Array

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(axis.column for axis in self.axes)

    def __call__(self, first: Any, second: Any) -> Array:
        return self.values[self.axes[0].find_bins(first), self.axes[1].find_bins(second)]


class ShapeFunctions(dict[str, Any]):
    """The shape functions by name. Their sum plus `intercept` is the model's score."""

    intercept: Any


def make_shape_functions(model: Model, shares: bool) -> ShapeFunctions:
    """Decompose `model` into shape functions of the score or, if `shares`, of SAMME's vote."""
    if shares and model.algorithm != "samme":
        raise ValueError("shares=True requires an AdaBoostClassifier with algorithm='samme'.")
    model.check_support(Consumer.SHAPE_FUNCTIONS, "shape_functions")
    forest = model.get_additive_forest("shape_functions")
    scale = model.get_decision_scale(model.n_rounds)
    values = _compute_vote_shares(model, forest) if shares else forest.values * scale
    values = scatter_to_outputs(forest, values, np.arange(len(values)), len(model.base))
    values, base = (values[:, 0], model.base[0]) if len(model.base) == 1 else (values, model.base)

    encoding, roots = model.encoding, forest.roots[:-1]
    builder, functions = _FunctionBuilder(encoding, forest, values), ShapeFunctions()
    functions.intercept = base * scale + values[roots[forest.left[roots] == 0]].sum(axis=0)
    for variable in np.unique(get_feature_variables(encoding)).tolist():
        if len(encoding.get_input_columns(variable)) == 1 and variable >= encoding.schema.n_columns:
            continue  # a calendar feature, which its column's function includes
        function = builder.make_main_effect(variable)
        functions[function.name] = function
    functions.update((pair.name, pair) for pair in map(builder.make_pair_function, builder.pairs))
    return functions


def _compute_vote_shares(model: Model, forest: Forest) -> Array:
    """Return node values as fractions of the total vote, by undoing SAMME's centring of leaves."""
    votes, leaf_size = np.abs(get_node_votes(model, forest))[:, None], forest.values.shape[1]
    class_votes = (
        (forest.values + votes) / 2 if leaf_size == 1 else forest.values + votes / leaf_size
    )
    return class_votes / (np.abs(model.votes).sum() or 1.0)


class _FunctionBuilder:
    """Builds shape functions by summing a forest's node values by term.

    A split belongs to the term of the variables on its path. It adds each child's value minus its
    parent's to that term. The root's value is not subtracted.
    """

    def __init__(self, encoding: Encoding, forest: Forest, values: Array):
        if (node_terms := find_node_terms(forest, encoding)) is None:
            raise ValueError(
                "shape_functions needs trees whose paths have at most two columns. Fit an "
                "AdditiveBoosting model, use max_depth=2 or less, or call predict_contributions."
            )
        self._encoding = encoding
        self._forest = forest
        self._variables = get_feature_variables(encoding)
        self._parents, self._depths = compute_parents_and_depths(forest)
        self._increments = values.copy()
        self._increments[self._depths > 1] -= values[self._parents[self._depths > 1]]
        self._nodes_by_term = defaultdict[tuple[int, int], list[int]](list)
        for node in np.flatnonzero(self._depths).tolist():
            self._nodes_by_term[tuple(node_terms[self._parents[node]].tolist())].append(node)
        self.pairs = sorted(term for term in self._nodes_by_term if NO_VARIABLE not in term)
        if self.pairs and any(
            len(encoding.get_input_columns(variable)) > 1 for variable in set(self._variables)
        ):
            raise ValueError(
                "shape_functions needs stumps if the model encodes pairs of categorical columns. "
                "Fit with max_depth=1 or category_pairs=False."
            )

    def make_main_effect(self, variable: int) -> StepFunction | LevelFunction:
        """Return the shape function of `variable`, including those of its calendar features."""
        nodes = self._nodes_by_term[NO_VARIABLE, variable]
        axis, reaches_node = self._bin_variable(variable, nodes)
        bin_values = np.einsum("nc,n...->c...", reaches_node, self._increments[nodes])
        if isinstance(axis, CategoricalAxis):
            return LevelFunction(**vars(axis), values=bin_values[:-1], missing=bin_values[-1])
        if axis._extract_component is not None:
            # A calendar feature's own function takes the hour or the weekday, not the date.
            axis = replace(axis, _schema=Schema(1, [axis.name], {}, {}), _extract_component=None)
        encoding = self._encoding
        features = {
            transform.component: feature
            for feature, transform in encoding.transforms.items()
            if transform.component is not None and transform.columns == (variable,)
        }
        calendar: dict[str, Any] = {
            name: self.make_main_effect(feature) for name, feature in features.items()
        }
        return StepFunction(
            **vars(axis),
            values=bin_values[:-1],
            missing=bin_values[-1],
            calendar=calendar,
            _component_extractors={
                name: partial(encoding.evaluate_column, feature)
                for name, feature in features.items()
            },
        )

    def make_pair_function(self, term: tuple[int, int]) -> PairFunction:
        """Return the shape function of the interaction between the two variables in `term`."""
        nodes = self._nodes_by_term[term]
        axes, (first_reaches, second_reaches) = zip(
            *(self._bin_variable(variable, nodes) for variable in term), strict=True
        )
        name, increments = " & ".join(axis.name for axis in axes), self._increments[nodes]
        n_elements = (
            first_reaches.shape[1] * second_reaches.shape[1] * math.prod(increments.shape[1:])
        )
        check_limit(n_elements, MAX_PAIR_ELEMENTS, f"Values in the shape function of {name!r}")
        scaled = np.einsum("nc,n...->nc...", second_reaches, increments)
        return PairFunction(name, axes, np.tensordot(first_reaches, scaled, (0, 0)))

    def _bin_variable(
        self, variable: int, nodes: list[int]
    ) -> tuple[NumericAxis | CategoricalAxis, Array]:
        """Return the axis of `variable`, and the mask `bool[node, bin]` for `nodes`.

        The mask is true where the splits on `variable` route the bin to the node.
        """
        forest, encoding = self._forest, self._encoding
        paths = [list(self._iterate_path(node, variable)) for node in nodes]
        split_nodes = sorted({self._parents[path_node] for path in paths for path_node in path})
        axis = self._make_axis(variable, forest.threshold[split_nodes])
        if isinstance(axis, NumericAxis):
            bin_inputs = np.r_[axis.thresholds, np.inf, np.nan]
            right_masks = {
                split_node: goes_right(forest, split_node, bin_inputs) for split_node in split_nodes
            }
        else:
            bin_inputs = np.roll(np.arange(len(axis.levels) + 1), -1)
            tabulations = {
                split_node: encoding.tabulate(forest.feature[split_node])
                for split_node in split_nodes
            }
            right_masks = {
                split_node: goes_right(forest, split_node, tabulation.values[bin_inputs])
                for split_node, tabulation in tabulations.items()
                if tabulation
            }
        reaches_node = np.ones((len(nodes), len(bin_inputs)), bool)
        for node_mask, path in zip(reaches_node, paths, strict=True):
            for path_node in path:
                is_right = (
                    self._parents[path_node - 1] == self._parents[path_node]
                    and self._depths[path_node - 1]
                )
                node_mask &= right_masks[self._parents[path_node]] == bool(is_right)
        return axis, reaches_node

    def _iterate_path(self, node: int, variable: int) -> Iterator[int]:
        """Yield the nodes on the path from `node` to its root whose parent splits on `variable`."""
        while self._depths[node]:
            if self._variables[self._forest.feature[self._parents[node]]] == variable:
                yield node
            node = self._parents[node]

    def _make_axis(self, variable: int, thresholds: Array) -> NumericAxis | CategoricalAxis:
        """Return the axis of `variable`. If it is numeric, `thresholds` give its edges."""
        encoding, schema = self._encoding, self._encoding.schema
        name = get_variable_name(encoding, variable)
        schemas = list(map(schema.select_column, encoding.get_input_columns(variable)))
        if (tabulation := encoding.tabulate(variable)) is not None:
            return CategoricalAxis(name, list(tabulation.list_categories(schema)), schemas)
        is_component = encoding.get_component(variable) is not None
        extract_component = partial(encoding.evaluate_column, variable) if is_component else None
        column_type = schema.column_types.get(variable, ColumnType.NUMBER)
        edges = np.unique(thresholds)
        return NumericAxis(name, column_type, edges[edges < np.inf], schemas[0], extract_component)


def _open_column(x: Any, schema: Schema | None = None) -> Table:
    """Open `x` as a one-column table, and validate it against `schema` if that is given."""
    series = nw.from_native(x, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        table = open_table(series.to_frame().to_native(), "x")
    elif (array := as_array(x, "x")).ndim > 1:
        raise ValueError(f"x must be one column, but has shape {array.shape}.")
    else:
        table = open_table(array.reshape(-1, 1), "x")
    if schema is not None and (mismatch := schema.find_mismatch(0, table, 0)):
        raise ValueError(
            f"{schema.get_column_name(0)!r} held {schema.describe_column(0)} in fit, "
            f"but x holds {mismatch}."
        )
    return table


def _read_categories(x: Any, schema: Schema) -> list[Any]:
    """Return the training category of each value in `x`, or None if unseen or missing."""
    factors, categories = _open_column(x).get_column(0).factorize(), [None, *schema.categories[0]]
    codes = factors.look_up(schema.encode_categories(0, factors.categories))
    return [categories[code] for code in to_numpy(codes).tolist()]
