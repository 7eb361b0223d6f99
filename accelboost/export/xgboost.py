"""Exports a model as an XGBoost booster, with one feature per input column.

XGBoost trains one round on a dummy table with the model's columns, and serializes it in the format
of the installed release. The exported trees then replace that round in the JSON document.
"""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from ..binning.binner import round_down_to_float32
from ..data.tables.schema import Schema
from ..explain.conditions import goes_right
from ..features.encoding import Encoding
from ..kernels.layout import Array
from ..model.forest import NODE_DTYPES, Forest
from ..model.links import PROBABILITY_SHIFT, Link
from ..model.model import Model
from .description import check_additive_trees, import_extra, make_metadata

_NO_PARENT = 2**31 - 1
_FLOAT32_MAX = np.finfo(np.float32).max


def to_xgboost(model: Model, is_ranker: bool) -> Any:
    """Return `model` as an `xgboost.Booster`. Its first round holds the base scores."""
    check_additive_trees(model, "XGBoost")
    xgboost, forest = import_extra("xgboost"), model.get_additive_forest("XGBoost export")
    schema, n_outputs = model.encoding.schema, len(model.base)
    base = model.base + model.link.get_shift(n_outputs)
    trees = [(output, _make_constant_tree(value)) for output, value in enumerate(base.tolist())]
    for index, first_output in enumerate(forest.outputs.tolist()):
        tree = _mirror_infinite_splits(forest.slice_trees(index, index + 1), model.encoding)
        splits = _convert_splits(tree, model.encoding)
        for output, values in enumerate(tree.values.T, first_output):
            trees.append((output, _merge_values(splits, values)))

    document = _make_template(xgboost, schema, _choose_objective(model, is_ranker), n_outputs)
    ensemble = document["learner"]["gradient_booster"]["model"]
    tree_param = ensemble["trees"][0]["tree_param"]
    ensemble["trees"] = [
        tree | {"id": tree_id, "tree_param": tree_param | {"num_nodes": str(len(tree["parents"]))}}
        for tree_id, (_, tree) in enumerate(trees)
    ]
    ensemble["tree_info"] = [output for output, _ in trees]
    ensemble["iteration_indptr"] = list(range(0, len(trees) + 1, n_outputs))
    ensemble["gbtree_model_param"]["num_trees"] = str(len(trees))
    booster = xgboost.Booster(model_file=bytearray(json.dumps(document).encode()))
    booster.set_attr(accelboost=json.dumps(make_metadata(schema, model.classes)))
    return booster


def _choose_objective(model: Model, is_ranker: bool) -> dict[str, Any]:
    """Return the objective's parameters, with the `base_score` that maps to a raw score of zero."""
    if model.link is Link.LOGIT and len(model.base) > 1:
        return {"objective": "multi:softprob", "num_class": len(model.base), "base_score": 0.0}
    if model.link in (Link.LOGIT, Link.SIGMOID):
        return {"objective": "binary:logistic", "base_score": PROBABILITY_SHIFT}
    if model.link is Link.LOG:
        return {"objective": "count:poisson", "base_score": 1.0}
    return {"objective": "rank:ndcg" if is_ranker else "reg:squarederror", "base_score": 0.0}


def _make_template(xgboost: Any, schema: Schema, objective: dict[str, Any], n_outputs: int) -> Any:
    """Return the JSON document of a one-round XGBoost model with the columns of `schema`."""
    names = [schema.get_column_name(column) for column in range(schema.n_columns)]
    if invalid_names := [name for name in names if set(name) & set("[]<")]:
        raise ValueError(
            "XGBoost feature names cannot contain [, ] or <. "
            f"Rename the column {invalid_names[0]!r}."
        )
    table: Any = np.zeros((1, schema.n_columns))
    if schema.names is not None and schema.categories:
        pd = import_extra("xgboost", "pandas")
        table = pd.DataFrame(table, columns=names)
        for column, categories in schema.categories.items():
            are_integers = all(type(category) is int for category in categories)
            labels = categories if are_integers else list(map(str, categories))
            table[names[column]] = pd.Categorical.from_codes([0], labels or [0])
    dummy_matrix = xgboost.DMatrix(
        table,
        np.zeros((1, 1 if "num_class" in objective else n_outputs)),
        feature_names=None if schema.names is None else names,
        feature_types=[
            "c" if column in schema.categories else "q" for column in range(schema.n_columns)
        ],
        enable_categorical=True,
        nthread=1,
    )
    return json.loads(xgboost.train(objective | {"nthread": 1}, dummy_matrix, 1).save_raw("json"))


def _make_constant_tree(value: float) -> dict[str, Any]:
    """Return a single-leaf tree that predicts `value`."""
    return _merge_values(
        _make_node_arrays(np.zeros(1, np.int64), np.ones(1), np.zeros(1)), np.array([value])
    )


def _make_node_arrays(left: Array, count: Array, gain: Array) -> dict[str, Any]:
    """Return a tree's JSON arrays, with placeholders for the splits and without values.

    XGBoost's SHAP weights nodes by `sum_hessian`, so that field holds the row counts.
    """
    internal_nodes, parents = np.flatnonzero(left), np.full(len(left), _NO_PARENT)
    parents[left[internal_nodes]] = parents[left[internal_nodes] + 1] = internal_nodes
    return {
        "left_children": np.where(left, left, -1).tolist(),
        "right_children": np.where(left, left + 1, -1).tolist(),
        "parents": parents.tolist(),
        "sum_hessian": count.astype(np.float64).tolist(),
        "loss_changes": np.minimum(gain, float(_FLOAT32_MAX)).tolist(),
        **{key: [0] * len(left) for key in ("split_indices", "split_type", "default_left")},
        "split_conditions": [0.0] * len(left),
        **{f"categories{key}": [] for key in ("", "_nodes", "_segments", "_sizes")},
    }


def _mirror_infinite_splits(tree: Forest, encoding: Encoding) -> Forest:
    """Swap the children of each numeric split with threshold +inf, and set its threshold to NaN.

    No XGBoost condition routes +inf left, but a condition of -inf routes every value right.
    """
    is_numeric = ~np.isin(tree.feature, list(encoding.transforms))
    is_mirrored = (tree.left > 0) & is_numeric & (tree.threshold == np.inf)
    order, left_children = np.arange(len(tree.left)), tree.left[is_mirrored]
    order[left_children], order[left_children + 1] = left_children + 1, left_children
    tree = replace(
        tree,
        threshold=np.where(is_mirrored, np.nan, tree.threshold),
        missing_right=tree.missing_right ^ is_mirrored,
    )
    return replace(tree, **{name: getattr(tree, name)[order] for name in NODE_DTYPES})


def _compute_conditions(tree: Forest, encoding: Encoding) -> Array:
    """Return each split's exclusive float32 upper bound on the values that go left.

    Dates and durations are rounded to the nearest float32. A time that equals a threshold, as whole
    minutes often do, must still go left.
    """
    schema, max_left_values = encoding.schema, round_down_to_float32(tree.threshold)
    is_time = np.isin(tree.feature, list(schema.column_types.keys() - schema.categories.keys()))
    max_left_values[is_time] = tree.threshold[is_time]
    conditions = np.nextafter(np.minimum(max_left_values, _FLOAT32_MAX), _FLOAT32_MAX)
    return np.where(np.isnan(tree.threshold), -np.inf, conditions)


def _convert_splits(tree: Forest, encoding: Encoding) -> dict[str, Any]:
    """Return the JSON arrays of `tree`, without values.

    XGBoost routes values below a float32 condition left, and listed categories right.
    """
    nodes = _make_node_arrays(tree.left, tree.count, tree.gain)
    conditions = _compute_conditions(tree, encoding)
    for node in np.flatnonzero(tree.left).tolist():
        feature, missing_right = int(tree.feature[node]), tree.missing_right[node]
        if (tabulation := encoding.tabulate(feature)) is None:
            nodes["split_conditions"][node] = float(conditions[node])
        else:
            missing_right, *is_right = goes_right(tree, node, tabulation.values)
            feature = int(encoding.columns[feature])
            # XGBoost rejects an empty list, so an unused code is listed instead.
            right_categories = np.flatnonzero(is_right).tolist() or [len(is_right)]
            nodes["split_type"][node] = 1
            nodes["categories_nodes"].append(node)
            nodes["categories_segments"].append(len(nodes["categories"]))
            nodes["categories_sizes"].append(len(right_categories))
            nodes["categories"] += right_categories
        nodes["split_indices"][node], nodes["default_left"][node] = feature, int(not missing_right)
    return nodes


def _merge_values(nodes: dict[str, Any], values: Array) -> dict[str, Any]:
    """Return `nodes` with `values`. XGBoost stores a leaf's value in `split_conditions`."""
    conditions = np.where(np.array(nodes["left_children"]) < 0, values, nodes["split_conditions"])
    return nodes | {"base_weights": values.tolist(), "split_conditions": conditions.tolist()}
