"""Converts a forest to a DataFrame with one row per node."""

from typing import Any

import numpy as np

from ..model.model import Model
from .conditions import make_condition
from .structure import (
    compute_parents_and_depths,
    get_local_node_indices,
    get_node_votes,
    get_tree_indices,
)


def to_frame(model: Model) -> Any:
    """Return the pandas DataFrame of `trees_to_frame`. Split columns are missing for leaves."""
    forest = model.get_forest("trees_to_frame")
    try:
        import pandas as pd
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("trees_to_frame requires pandas: pip install pandas.") from error

    tree_indices, internal_nodes = get_tree_indices(forest), np.flatnonzero(forest.left)
    conditions = [make_condition(model.encoding, forest, node) for node in internal_nodes.tolist()]
    splits = {
        "feature": [condition.feature for condition in conditions],
        "threshold": [
            np.nan if condition.threshold is None else condition.threshold
            for condition in conditions
        ],
        "categories": pd.Series(
            [condition.categories for condition in conditions], internal_nodes, object
        ),
        "missing": ["right" if condition.missing_right else "left" for condition in conditions],
        "left": pd.array(forest.left[internal_nodes], "Int64"),
        "right": pd.array(forest.left[internal_nodes] + 1, "Int64"),
        "gain": forest.gain[internal_nodes],
    }
    positions = {
        "tree": tree_indices,
        "round": tree_indices // forest.trees_per_round,
        "output": forest.outputs[tree_indices],
        "node": get_local_node_indices(forest),
        "depth": compute_parents_and_depths(forest)[1],
    }
    values = forest.values[:, 0] if forest.values.shape[1] == 1 else list(forest.values.copy())
    frame = pd.DataFrame(positions).join(pd.DataFrame(splits, internal_nodes))
    return frame.assign(count=forest.count, value=values, vote=get_node_votes(model, forest))
