"""Finds the variables that each path of a forest depends on.

A variable is a column with all the features that encode it, one calendar feature of a date, or a
pair of categorical columns that is encoded as one. Its index is that of its first feature.
"""

from collections.abc import Hashable

import numpy as np

from ..features.encoding import Encoding
from ..kernels.layout import HostArray
from .forest import Forest

NO_VARIABLE = -1


def get_feature_variables(encoding: Encoding) -> HostArray:
    """Return the variable index of each feature."""
    n_columns, result = encoding.schema.n_columns, np.arange(encoding.n_features)
    first_features: dict[Hashable, int] = {(column,): column for column in range(n_columns)}
    for feature in range(n_columns, encoding.n_features):
        result[feature] = first_features.setdefault(encoding.transforms[feature].variable, feature)
    return result


def get_variable_name(encoding: Encoding, variable: int) -> str:
    """Return the name of a calendar feature, or the names of the columns joined by " & "."""
    if encoding.get_component(variable) is not None:
        return encoding.get_name(variable)
    return " & ".join(map(encoding.schema.get_column_name, encoding.get_input_columns(variable)))


def find_node_terms(forest: Forest, encoding: Encoding) -> HostArray | None:
    """Return `[node, 2]`: the variables that each internal node and its ancestors split on.

    Each pair is ascending, with `NO_VARIABLE` first as padding. A leaf has no variables. Return
    None if some path has more than two.
    """
    split_variables = get_feature_variables(encoding)[forest.feature]
    node_terms = np.full((len(split_variables), 2), NO_VARIABLE)
    nodes = roots = forest.roots[:-1]
    path_terms = node_terms[nodes]
    while (is_internal := forest.left[nodes] > 0).any():
        nodes, roots, path_terms = nodes[is_internal], roots[is_internal], path_terms[is_internal]
        is_new = np.all(path_terms != split_variables[nodes, None], axis=1)
        if np.any(path_terms[is_new, 0] != NO_VARIABLE):
            return None
        path_terms[is_new, 0] = split_variables[nodes[is_new]]
        node_terms[nodes] = path_terms = np.sort(path_terms, axis=1)
        left = roots + forest.left[nodes]
        nodes, roots = np.r_[left, left + 1], np.tile(roots, 2)
        path_terms = np.tile(path_terms, (2, 1))
    return node_terms
