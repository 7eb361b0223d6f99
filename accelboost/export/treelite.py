"""Exports a model to Treelite, with one feature per input column."""

from typing import Any

import numpy as np

from ..data.tables.schema import MISSING_CATEGORY
from ..explain.conditions import goes_right
from ..features.encoding import Encoding
from ..kernels.layout import Array
from ..model.forest import Forest
from ..model.links import Link
from ..model.model import Model
from .description import check_additive_trees, import_extra, make_metadata

_ALL = -1  # the target or class ID of a tree that predicts all of them
_POSTPROCESSORS = {  # (single output, multiple outputs)
    Link.IDENTITY: ("identity", "identity"),
    Link.LOG: ("exponential", "exponential"),
    Link.LOGIT: ("sigmoid", "softmax"),
    Link.SIGMOID: ("sigmoid", "sigmoid"),
    Link.PROBABILITY: ("identity", "identity_multiclass"),
    Link.LABEL_PROBABILITY: ("identity", "identity"),
    Link.SORTED: ("identity", "identity"),
}


def to_treelite(model: Model, is_ranker: bool) -> Any:
    """Return `model` as a `treelite.Model`."""
    check_additive_trees(model, "Treelite")
    forest = model.get_additive_forest("Treelite export")
    builder = _make_builder(model, forest, model.classes, is_ranker)
    for index in range(forest.n_trees):
        _add_tree(builder, forest.slice_trees(index, index + 1), model.encoding)
    return builder.commit()


def _make_builder(model: Model, forest: Forest, labels: Array | None, is_ranker: bool) -> Any:
    """Return a Treelite `ModelBuilder` with the model's metadata and no trees.

    Multiple outputs are the classes of one target or, if `labels` is None, single-class targets.
    """
    api = import_extra("treelite").model_builder
    n_outputs, leaf_size, schema = len(model.base), forest.values.shape[1], model.encoding.schema
    outputs = [_ALL] * forest.n_trees if leaf_size > 1 else forest.outputs.tolist()
    zeros = [0] * forest.n_trees
    postprocessor = _POSTPROCESSORS[model.link][n_outputs > 1]
    base = model.base + model.link.get_shift(n_outputs)
    if labels is None:
        task = "kBinaryClf" if model.link.is_multilabel else "kRegressor"
        task = "kLearningToRank" if is_ranker else task
        n_classes = [1] * n_outputs
        leaf_shape = (leaf_size, 1)
        target_and_class_ids = (outputs, zeros)
    else:
        task = "kMultiClf" if n_outputs > 1 else "kBinaryClf"
        n_classes = [n_outputs]
        leaf_shape = (1, leaf_size)
        target_and_class_ids = (zeros, outputs)
    return api.ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=api.Metadata(schema.n_columns, task, False, len(n_classes), n_classes, leaf_shape),
        tree_annotation=api.TreeAnnotation(forest.n_trees, *target_and_class_ids),
        postprocessor=api.PostProcessorFunc(postprocessor),
        base_scores=base.tolist(),
        attributes=make_metadata(schema, labels),
    )


def _add_tree(builder: Any, tree: Forest, encoding: Encoding) -> None:
    builder.start_tree()
    for node, values in enumerate(tree.values.tolist()):
        builder.start_node(node)
        if tree.left[node]:
            _add_split(builder, tree, node, encoding)
            builder.gain(tree.gain[node])
        else:
            builder.leaf(values if len(values) > 1 else values[0])
        builder.data_count(int(tree.count[node]))
        builder.end_node()
    builder.end_tree()


def _add_split(builder: Any, tree: Forest, node: int, encoding: Encoding) -> None:
    """Add the split at `node` as a numerical test, or as a categorical test on its column.

    A split on any category encoding partitions the column's categories. The test lists those that
    go the opposite way to missing values, so that an unseen code follows the missing values.
    """
    feature, left = int(tree.feature[node]), int(tree.left[node])
    children = {"left_child_key": left, "right_child_key": left + 1}
    if (tabulation := encoding.tabulate(feature)) is None:
        threshold, default_left = tree.threshold[node], not tree.missing_right[node]
        builder.numerical_test(
            feature, threshold, opname="<=", default_left=default_left, **children
        )
        return
    is_right = goes_right(tree, node, tabulation.values)
    default_left = not is_right[MISSING_CATEGORY]
    builder.categorical_test(
        int(encoding.columns[feature]),
        category_list=np.flatnonzero(is_right[1:] == default_left).tolist(),
        category_list_right_child=default_left,
        default_left=default_left,
        **children,
    )
