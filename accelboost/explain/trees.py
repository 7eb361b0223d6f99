"""A read-only view of one tree of a model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..kernels.layout import Array
from ..model import outputs
from ..model.aggregation import Aggregation
from ..model.forest import Forest
from ..model.links import get_class_indices
from ..model.model import Model
from ..model.predictor import Predictor
from .conditions import Condition, make_condition


@dataclass(frozen=True, repr=False, eq=False)
class Tree:
    """A read-only view of one fitted tree. Printing it shows its decision rules."""

    _predictor: Predictor
    index: int

    @property
    def vote(self) -> float:
        """The weight of this tree's boosting round."""
        return float(self._model.votes[self.index // self._forest.trees_per_round])

    @property
    def features(self) -> list[str]:
        """The feature name of each split, in breadth-first order."""
        return [condition.feature for condition in self.conditions.values()]

    @property
    def thresholds(self) -> list[Any]:
        """For each split, the maximum value that goes left, or the categories that go left."""
        return [
            condition.threshold if condition.categories is None else condition.categories
            for condition in self.conditions.values()
        ]

    @cached_property
    def nodes(self) -> Forest:
        """The tree's node arrays, as a forest of one tree."""
        return self._forest.slice_trees(self.index, self.index + 1)

    @cached_property
    def conditions(self) -> dict[int, Condition]:
        """The split condition of each internal node, by node index."""
        internal_nodes = np.flatnonzero(self.nodes.left).tolist()
        return {
            node: make_condition(self._model.encoding, self.nodes, node) for node in internal_nodes
        }

    def predict(self, X: Any) -> Array:
        """Predict with this tree only: class labels if it votes for classes, else raw values."""
        nodes = replace(
            self.nodes, values=self._values, outputs=np.zeros(1, np.int64), trees_per_round=1
        )
        base = np.zeros(nodes.values.shape[1])
        single_tree_model = replace(
            self._model, ensemble=nodes, base=base, aggregation=Aggregation.SUM, votes=np.ones(1)
        )
        output = (
            outputs.compute_labels
            if single_tree_model.has_class_votes
            else outputs.compute_raw_scores
        )
        return replace(self._predictor, model=single_tree_model).predict(output, X)

    def format_prediction(self, node: int) -> str:
        """Return the prediction at `node` as text."""
        if (classes := self._model.classes) is None or not self._model.has_class_votes:
            return ", ".join(f"{value:.4g}" for value in self._values[node])
        return str(classes[get_class_indices(np, self._values[node, :, None])[0]])

    def __repr__(self) -> str:
        return "\n".join(
            [f"Tree {self.index}, vote {self.vote:.4g}", *self._format_subtree(0, "  ")]
        )

    @property
    def _model(self) -> Model:
        return self._predictor.model

    @property
    def _forest(self) -> Forest:
        return self._model.get_forest("Showing a tree")

    @cached_property
    def _values(self) -> Array:
        """The node values, with the sign inversion of a negative vote undone."""
        return self.nodes.values * np.sign(self.vote)

    def _format_subtree(self, node: int, indent: str) -> Iterator[str]:
        """Yield the decision rules of the subtree at `node`, as indented lines."""
        left = int(self.nodes.left[node])
        if not left:
            yield indent + self.format_prediction(node)
            return
        for clause, child in ((f"if {self.conditions[node]}:", left), ("else:", left + 1)):
            if self.nodes.left[child]:
                yield indent + clause
                yield from self._format_subtree(child, indent + "  ")
            else:
                yield f"{indent}{clause} {self.format_prediction(child)}"


def make_tree_views(predictor: Predictor, caller_name: str) -> list[Tree]:
    """Return a view of each tree. `caller_name` is used in the error for external learners."""
    return [
        Tree(predictor, index) for index in range(predictor.model.get_forest(caller_name).n_trees)
    ]
