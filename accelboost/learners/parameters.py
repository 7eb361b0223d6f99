"""Tree hyperparameters.

Each is declared only here. The gradient boosting estimators inherit it, and if it has a `dtype`,
kernels read it as `state.<name>`.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from .. import parameters as p
from ..kernels.layout import NEWTON, Array
from ..limits import MAX_DEPTH
from ..parameters import parameter


@dataclass(kw_only=True, eq=False, repr=False)
class TreeParameters:
    """The public tree parameters. Every "auto" is resolved before a learner receives them."""

    max_depth: int | None = parameter(
        None,
        p.NONE | p.DEPTH,
        "The maximum depth of a tree, in splits from the root to a leaf. Without "
        "`max_leaf_nodes`, trees grow level-wise. If both are `None`, the tree size is chosen "
        "automatically.",
    )
    max_leaf_nodes: int | None = parameter(
        None,
        p.NONE | p.integer_range(2),
        "The maximum number of leaves per tree. If set, trees grow best-first (leaf-wise). If "
        "this and `max_depth` are `None`, it is chosen by trial fits, or is 31 with a fixed "
        "number of rounds.",
    )
    min_samples_leaf: Any = parameter(
        "auto",
        p.AUTO | p.integer_range(1),
        "The minimum number of training rows per leaf. Larger values give a smoother model. "
        '`"auto"` is usually 3 with an automatic number of rounds, and 20 with a fixed number.',
        dtype=np.int64,
    )
    l2_regularization: Any = parameter(
        "auto",
        p.AUTO | p.NON_NEGATIVE,
        'The L2 penalty on leaf values, which shrinks leaves with few rows the most. `"auto"` is '
        "1, or less for classes that share trees.",
        dtype=np.float64,
    )
    l1_regularization: float = parameter(
        0.0,
        p.NON_NEGATIVE,
        "The L1 penalty on leaf values, which sets the leaves with the smallest gradient sums to "
        "zero.",
        dtype=np.float64,
    )
    min_split_gain: float = parameter(
        0.0,
        p.NON_NEGATIVE,
        "The minimum gain required to split a node. A node's score is G²/(H + λ), where G and H "
        "are its sums of gradients and hessians and λ is `l2_regularization`. The gain is the "
        "sum of the children's scores minus the parent's.",
        dtype=np.float64,
    )
    subsample: Any = parameter(
        "auto",
        p.AUTO | p.FRACTION,
        "The fraction of rows sampled to choose a tree's splits. Leaf values are fitted to all "
        'rows. `"auto"` is 0.8 with an automatic number of rounds, and otherwise 1.',
    )
    max_features: Any = parameter(
        "auto",
        p.one_of("auto", "sqrt", "log2") | p.FRACTION | p.integer_range(1) | p.NONE,
        "The number of features sampled for each node's split search: a fraction, a count, "
        '`"sqrt"` or `"log2"`. `"auto"` and `None` use all features.',
    )
    random_thresholds: Any = parameter(
        "auto",
        p.AUTO | p.BOOLEAN,
        "Whether three in four trees search only a random grid of thresholds at each node, which "
        'smooths the model. `"auto"` enables it with an automatic number of rounds.',
        dtype=np.int64,
    )
    split_noise: Any = parameter(
        "auto",
        p.AUTO | p.real_interval("[0, 100]"),
        "The strength of the random noise in feature selection, which decorrelates the trees. At "
        "each node, each feature's best gain is multiplied by eᵘ, with u drawn between 0 and "
        'this value. `"auto"` is 1.5 with an automatic number of rounds, and otherwise 0.',
        dtype=np.float64,
    )
    path_smoothing: Any = parameter(
        "auto",
        p.AUTO | p.NON_NEGATIVE,
        "Shrinks a node's value towards its parent's, which is weighted as this many rows. It "
        'does not apply where leaf values come from a line search, as for quantiles. `"auto"` is '
        "up to 10 with an automatic number of rounds, and otherwise 0.",
    )


def has_size_limit(tree: TreeParameters) -> bool:
    """Return whether `max_depth` or `max_leaf_nodes` is set."""
    return tree.max_depth is not None or tree.max_leaf_nodes is not None


def make_baseline_parameters(**overrides: Any) -> TreeParameters:
    """Return parameters with no regularization, sampling or noise, except for `overrides`."""
    sampling = {"subsample": 1.0, "max_features": None, "random_thresholds": False}
    penalties = {"min_samples_leaf": 1, "l2_regularization": 0.0, "path_smoothing": 0.0}
    return TreeParameters(**{**sampling, **penalties, "split_noise": 0.0, **overrides})


class InteractionConstraints(NamedTuple):
    """Interaction constraints: a path may use the features of one set, or of a few columns."""

    sets: Array | None = None  # bool[set, feature]
    max_path_columns: int = 0  # the maximum number of columns per path: 1, 2, or 0 for no limit
    columns: Array = 0  # [feature]: its input column


@dataclass(frozen=True)
class TreeSettings:
    """The tree parameters, plus the settings that depend on the algorithm and the data."""

    parameters: TreeParameters
    criterion: int = NEWTON
    min_hessian: float = 0.0  # the minimum hessian sum of a leaf
    min_hessian_fraction: float = 0.0  # the same, as a fraction of the sum over all rows
    monotone_constraints: Array | None = None  # -1, 0 or 1 for each feature
    interactions: InteractionConstraints = field(default_factory=InteractionConstraints)
    min_samples_split: int = 2

    @property
    def max_depth(self) -> int:
        return self.parameters.max_depth or MAX_DEPTH

    @property
    def max_leaves(self) -> int:
        """The maximum number of leaves, or 0 for level-wise growth."""
        return self.parameters.max_leaf_nodes or 0

    def select_features(self, features: Array) -> Self:
        """Return the settings for a table that has only the features at indices `features`."""
        monotone, (sets, max_path_columns, columns) = self.monotone_constraints, self.interactions
        return replace(
            self,
            monotone_constraints=None if monotone is None else monotone[features],
            interactions=InteractionConstraints(
                None if sets is None else sets[:, features],
                max_path_columns,
                columns[features] if np.ndim(columns) else columns,
            ),
        )

    def count_sampled_features(self, n_features: int) -> int:
        """Return the features sampled per node, interpreting `max_features` like scikit-learn."""
        max_features = self.parameters.max_features
        if max_features is None or isinstance(max_features, float):
            return max(round((max_features or 1.0) * n_features), 1)
        rule = {"sqrt": math.sqrt, "log2": math.log2}.get(max_features)
        return max(min(int(rule(n_features) if rule else max_features), n_features), 1)
