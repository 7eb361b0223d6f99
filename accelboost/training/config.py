"""The resolved configuration of a fit, which has a value in place of every "auto"."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from ..learners.parameters import TreeParameters
from ..model.result import Settings
from ..parameters import get_declarations

_TREE_NAMES = frozenset(get_declarations(TreeParameters))


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """What every algorithm needs. The fields are named as the estimators' parameters are."""

    n_estimators: int
    learning_rate: float
    n_iter_no_change: int
    category_pairs: bool = False
    calendar_features: bool | Sequence[str] = True
    level_window: float = 0.0
    # The parameters that the result of the fit records.
    setting_names: tuple[str, ...] = ("n_estimators", "learning_rate", "n_iter_no_change")

    def update(self, **changes: Any) -> Self:
        """Return a copy with these parameters changed."""
        return replace(self, **changes)

    def to_settings(self) -> Settings:
        return {name: getattr(self, name) for name in self.setting_names}


@dataclass(frozen=True, kw_only=True)
class GradientConfig(TrainingConfig):
    """The configuration of gradient boosting. `update` also takes the parameters of `tree`."""

    tree: TreeParameters
    max_bins: int
    multi_strategy: str = "per_class"
    derived_features: int = False  # the number of rotation sets
    time_column: str | int | None = None
    linear_base: float = False  # its shrinkage factor
    trend: str = "global"
    half_life: float | None = None
    quantile_shift: float | Sequence[float] = 0.0
    label_rounds: Sequence[int | None] | None = None

    def update(self, **changes: Any) -> Self:
        tree_changes = {name: changes.pop(name) for name in changes.keys() & _TREE_NAMES}
        return replace(self, tree=replace(self.tree, **tree_changes), **changes)

    def to_settings(self) -> Settings:
        return {x: getattr(self.tree if x in _TREE_NAMES else self, x) for x in self.setting_names}

    def count_tree_outputs(self, n_outputs: int) -> int:
        """Return how many of the model's outputs one tree fits."""
        return n_outputs if self.multi_strategy == "shared" else 1


@dataclass(frozen=True, kw_only=True)
class AdditiveConfig(GradientConfig):
    """The configuration of an additive model."""

    main_rounds: int
    n_interactions: list[tuple[str, ...]] | None = None  # pairs of variables; None allows any
