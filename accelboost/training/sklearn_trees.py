"""Converts scikit-learn decision trees to settings for the built-in grower, where possible."""

import math
from typing import Any

import sklearn  # its submodules are imported lazily

from ..kernels.layout import ENTROPY, ERROR, GINI
from ..learners.parameters import TreeSettings, make_baseline_parameters
from ..limits import MAX_DEPTH
from ..parameters import to_python_scalar

CRITERIA = {"gini": GINI, "entropy": ENTROPY, "error": ERROR}
SKLEARN_CRITERIA = {
    "gini": GINI,
    "entropy": ENTROPY,
    "log_loss": ENTROPY,
    "squared_error": GINI,
    "friedman_mse": GINI,
}
_SUPPORTED_PARAMETERS = {
    "criterion",
    "max_depth",
    "max_leaf_nodes",
    "min_samples_leaf",
    "min_weight_fraction_leaf",
    "max_features",
    "random_state",
}


def resolve_row_count(size: float, n_rows: int) -> int:
    """Return `size` as a row count, at most `n_rows + 1`. A float is a fraction of `n_rows`."""
    return min(math.ceil(size * n_rows) if isinstance(size, float) else size, n_rows + 1)


def convert_sklearn_tree(tree: Any, n_rows: int) -> TreeSettings | None:
    """Return the settings equivalent to `tree`, a scikit-learn decision tree.

    Return None for any other estimator, or for a tree with an unsupported parameter value.
    """
    if type(tree) not in (sklearn.tree.DecisionTreeClassifier, sklearn.tree.DecisionTreeRegressor):
        return None
    tree_parameters = {name: to_python_scalar(value) for name, value in tree.get_params().items()}
    defaults, tree = type(tree)().get_params(), type(tree)(**tree_parameters)
    tree._validate_params()
    non_default = {
        name for name, value in tree.get_params().items() if repr(value) != repr(defaults[name])
    }
    if (
        not non_default <= _SUPPORTED_PARAMETERS
        or tree.criterion not in SKLEARN_CRITERIA
        or (tree.max_depth or 0) > MAX_DEPTH
    ):
        return None
    parameters = make_baseline_parameters(
        max_depth=tree.max_depth,
        max_leaf_nodes=tree.max_leaf_nodes,
        min_samples_leaf=resolve_row_count(tree.min_samples_leaf, n_rows),
        max_features=tree.max_features,
    )
    criterion = SKLEARN_CRITERIA[tree.criterion]
    return TreeSettings(parameters, criterion, min_hessian_fraction=tree.min_weight_fraction_leaf)
