"""Exports a model as an ONNX graph that computes in float64."""

import json
from typing import Any

import numpy as np

from ..features.transform import Consumer
from ..kernels.layout import Array
from ..model.aggregation import Aggregation, quantize_vote
from ..model.forest import Forest
from ..model.links import MAX_EXPONENT, PROBABILITY_SHIFT, Link
from ..model.model import Model
from .description import make_metadata, to_json_labels
from .onnx_features import add_features
from .onnx_graph import Graph
from .onnx_trees import add_individual_trees, add_summed_trees, encode_categorical_splits

_CLASSIFIER_OUTPUTS, _REGRESSOR_OUTPUTS = ("label", "probabilities", "decision"), ("prediction",)


def to_onnx(model: Model, dtype: Any) -> Any:
    """Return `model` as an `onnx.ModelProto` whose numeric inputs have type `dtype`."""
    if dtype not in ("float64", "float32", np.float64, np.float32):
        raise ValueError(f"dtype must be 'float64' or 'float32', but is {dtype!r}.")
    model.check_support(Consumer.ONNX, "ONNX export")
    forest = model.get_forest("ONNX export")
    graph, n_outputs, labels = Graph(), len(model.base), model.classes
    is_classifier = labels is not None or model.link.is_multilabel
    for name in _CLASSIFIER_OUTPUTS if is_classifier else _REGRESSOR_OUTPUTS:
        graph.reserve_name(name)
    features, linear_scores = add_features(graph, model.encoding, model.linear, np.dtype(dtype))
    features, forest = encode_categorical_splits(graph, features, forest, model.encoding.n_features)
    if not model.is_additive and model.n_rounds:
        scores = _add_weighted_median(graph, features, forest, model.votes.tolist())
    elif model.aggregation is Aggregation.MEAN and model.n_rounds:
        # Summing before dividing keeps ties exact, as in `predict`.
        total = add_summed_trees(graph, features, forest, np.zeros_like(model.base))
        scores = graph.apply("Add", graph.apply("Div", total, float(model.n_rounds)), model.base)
    else:
        scores = add_summed_trees(graph, features, forest, model.base)
    if linear_scores is not None:
        scores = graph.apply("Add", scores, linear_scores)
    if (offset_column := model.encoding.schema.offset_column) is not None:
        scores = graph.apply(
            "Add", scores, graph.apply("Gather", features, [offset_column], axis=1)
        )
    if not is_classifier:
        _add_squeezed_output(
            graph, "prediction", _add_inverse_link(graph, model, scores), n_outputs
        )
    else:
        if labels is None:
            _add_multilabel_outputs(graph, scores, n_outputs, model.link)
        else:
            _add_class_outputs(graph, scores, _make_label_tensor(labels), model.link)
        decisions = graph.apply("Mul", scores, model.get_decision_scale(model.n_rounds))
        _add_squeezed_output(graph, "decision", decisions, n_outputs)
    metadata = make_metadata(model.encoding.schema, labels)
    return graph.make_model({name: json.dumps(value) for name, value in metadata.items()})


def _add_weighted_median(graph: Graph, features: str, forest: Forest, votes: list[float]) -> str:
    """Add the smallest tree prediction that has at least half of the weight at or below it."""
    weights = np.array([quantize_vote(vote, votes[0]) for vote in votes])
    values, tree_indices = graph.sort_rows(
        add_individual_trees(graph, features, forest), len(votes)
    )
    cumulative_weights = graph.apply("CumSum", graph.apply("Gather", weights, tree_indices), 1)
    is_below_half = graph.cast(
        graph.apply("Less", cumulative_weights, (weights.sum() + 1) // 2), np.int64
    )
    return graph.apply(
        "GatherElements", values, graph.apply("ReduceSum", is_below_half, [1]), axis=1
    )


def _add_inverse_link(graph: Graph, model: Model, scores: str) -> str:
    if model.link is Link.LOG:
        return graph.apply("Exp", graph.apply("Min", scores, MAX_EXPONENT))
    if model.link is Link.SORTED:
        return graph.sort_rows(scores, len(model.base))[0]
    return scores


def _add_multilabel_outputs(graph: Graph, scores: str, n_labels: int, link: Link) -> None:
    """Add the "label" and "probabilities" outputs of a multilabel classifier."""
    graph.add_output(
        "label", graph.cast(graph.apply("Greater", scores, 0.0), np.int64), np.int64, n_labels
    )
    if link is Link.LABEL_PROBABILITY:
        probabilities = graph.apply("Clip", graph.apply("Add", scores, PROBABILITY_SHIFT), 0.0, 1.0)
    else:
        exponent = graph.apply("Min", graph.apply("Neg", scores), MAX_EXPONENT)
        probabilities = graph.apply(
            "Reciprocal", graph.apply("Add", graph.apply("Exp", exponent), 1.0)
        )
    graph.add_output("probabilities", probabilities, np.float64, n_labels)


def _add_class_outputs(graph: Graph, scores: str, labels: Array, link: Link) -> None:
    """Add the "label" and "probabilities" outputs of a binary or multiclass classifier."""
    are_probabilities = link is Link.PROBABILITY and len(labels) > 1
    if len(labels) == 2 and are_probabilities:
        scores = graph.apply("Add", graph.apply("Mul", scores, [-1.0, 1.0]), PROBABILITY_SHIFT)
    elif len(labels) == 2:  # the first class has a raw score of zero
        scores = graph.apply("Pad", scores, [0, 1, 0, 0])
    class_indices = graph.apply("ArgMax", scores, axis=1, keepdims=0)
    graph.add_output("label", graph.apply("Gather", labels, class_indices), labels.dtype)
    probabilities = (
        graph.apply("Clip", scores, 0.0, 1.0)
        if are_probabilities
        else graph.apply("Softmax", scores, axis=1)
    )
    graph.add_output("probabilities", probabilities, np.float64, len(labels))


def _make_label_tensor(labels: Array) -> Array:
    """Return numeric `labels` in native byte order, and any others as strings."""
    if labels.dtype.kind in "biuf" and labels.dtype.itemsize <= 8:
        return labels.astype(labels.dtype.newbyteorder("="))
    return np.array([str(label) for label in to_json_labels(labels)], object)


def _add_squeezed_output(graph: Graph, name: str, matrix: str, n_outputs: int) -> None:
    """Declare `matrix` as the output `name`, without its last axis if `n_outputs` is 1."""
    if n_outputs == 1:
        graph.add_output(name, graph.apply("Squeeze", matrix, [1]), np.float64)
    else:
        graph.add_output(name, matrix, np.float64, n_outputs)
