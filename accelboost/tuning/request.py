"""The parameters of gradient boosting that the tuner may choose, as the user set them."""

from dataclasses import dataclass
from typing import Self

from ..learners.parameters import TreeParameters, has_size_limit
from ..model.result import Settings
from ..parameters import get_declarations, is_auto
from ..training.parameters import GradientParameters

_TREE_SIZES = ("max_depth", "max_leaf_nodes")  # chosen only if both are None
_NOT_TUNED = ("device", "early_stopping", "text_features")  # their "auto" is resolved elsewhere


@dataclass(frozen=True)
class Request:
    """What the user has fixed, and what is left to the tuner."""

    names: tuple[str, ...]  # of this estimator's tunable parameters
    explicit: Settings  # those that are not "auto"
    tree: TreeParameters  # which may still hold "auto"
    max_bins: int

    @classmethod
    def from_parameters(cls, parameters: GradientParameters, n_derived_sets: int) -> Self:
        """Read an estimator's parameters. `derived_features=True` means `n_derived_sets`."""
        automatic = [name for name, x in get_declarations(parameters).items() if is_auto(x.default)]
        names = tuple(sorted({*automatic, *_TREE_SIZES}.difference(_NOT_TUNED)))
        explicit = {x: value for x in names if not is_auto(value := getattr(parameters, x))}
        if explicit.get("derived_features") is True:
            explicit["derived_features"] = n_derived_sets
        tree = TreeParameters(
            **{x: getattr(parameters, x) for x in get_declarations(TreeParameters)}
        )
        return cls(names, explicit, tree, parameters.max_bins)

    def is_auto(self, name: str) -> bool:
        """Return whether the estimator has this parameter, and the tuner chooses it."""
        if name == "max_leaf_nodes":
            return not has_size_limit(self.tree)
        return name in self.names and name not in self.explicit

    def select_auto(self, values: Settings) -> Settings:
        """Return those of `values` that are for parameters that the tuner chooses."""
        return {name: value for name, value in values.items() if self.is_auto(name)}
