"""The interface of every kind of feature."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

from ..data.dataset import Dataset
from ..data.dependence import DependenceInfo
from ..data.holdout import assign_folds
from ..data.tables.column_reader import ColumnReader
from ..data.tables.schema import Schema
from ..kernels.layout import Array, HostArray
from .formulas import Formula
from .operations import Operations, Value
from .overrides import Override

# Gives each target less its mean and times the row weights, and the rows with those weights.
type Residuals = Callable[[], tuple[list[Array], Dataset]]
type Record = dict[str, Any]  # a JSON object in a model file


class Consumer(Enum):
    """A use of a model that cannot express every feature."""

    ONNX = auto()
    COLUMN_TREES = auto()  # formats whose trees split on raw columns: Treelite and XGBoost
    SHAPE_FUNCTIONS = auto()

    @property
    def alternative(self) -> str:
        """What an error suggests in its place."""
        return "to_onnx, which can" if self is Consumer.COLUMN_TREES else "predict_contributions"


class Tabulation(NamedTuple):
    """A feature that has one value for each category of its columns."""

    values: HostArray  # [code]; the code 0 is for missing and unknown categories
    list_categories: Callable[[Schema], list[Any]]  # those of the codes from 1
    is_statistic: bool  # a threshold on it means more to a reader than a list of categories


@dataclass(frozen=True, kw_only=True)
class FitContext:
    """The training rows and the options from which features are fitted."""

    rows: Dataset
    reader: ColumnReader
    dependence: DependenceInfo
    compute_residuals: Residuals
    seed: int
    uses_pairs: bool
    calendar_features: bool | Sequence[str]  # the components that a date may get
    level_window: float  # the fraction of the latest rows whose level later dates get
    min_rows: int  # the privacy rule: the fewest distinct rows behind a stored statistic
    has_checked_categories: bool  # the schema's categories met that rule on these very rows

    @cached_property
    def folds(self) -> Array:
        """The fold of each row, for out-of-fold statistics."""
        return assign_folds(self.rows, self.seed)


class FittedFeature(NamedTuple):
    """One result of `FeatureTransform.fit`."""

    transform: "FeatureTransform | None"  # None keeps the raw values of `replaced_column`
    override: Override | None = None
    replaced_column: int | None = None  # whose index the feature takes; None appends it


class FeatureTransform(ABC):
    """One feature, as a function of some columns. A subclass is a kind of feature.

    The abstract members are enough to fit, predict, save, explain and export to ONNX. The others
    state further properties, which shape functions and other exports can use.
    """

    section: ClassVar[str]  # the key of this kind's records in a model file

    @property
    @abstractmethod
    def columns(self) -> tuple[int, ...]:
        """The input columns. More than two need a `decomposition`."""

    @abstractmethod
    def get_name(self, schema: Schema) -> str:
        """Return the name under which users see the feature."""

    @abstractmethod
    def evaluate(self, operations: Operations) -> Value:
        """Compute the feature for a table, for one row or in an ONNX graph."""

    @classmethod
    @abstractmethod
    def fit(cls, context: FitContext) -> Iterator[FittedFeature]:
        """Yield the features of this kind for the training rows, alike on every worker."""

    @abstractmethod
    def write(self, feature: int, arrays: dict[str, HostArray]) -> Record:
        """Return the record of the feature at index `feature`, and add its arrays."""

    @classmethod
    @abstractmethod
    def read(cls, record: Record, schema: Schema, arrays: Mapping[str, HostArray]) -> Self:
        """Validate and restore what `write` gave. `record["feature"]` is the feature's index."""

    @classmethod
    def write_section(
        cls, transforms: Mapping[int, Self], arrays: dict[str, HostArray]
    ) -> list[Record]:
        """Return the records of all the features of this kind."""
        return [
            {"feature": int(feature)} | transform.write(feature, arrays)
            for feature, transform in transforms.items()
        ]

    @classmethod
    def match_overrides(
        cls, old: Mapping[int, Self], new: Mapping[int, Self], overrides: Mapping[int, Override]
    ) -> Iterator[tuple[int, Override]]:
        """Yield overrides for the `old` features of a warm start, from those of a `new` fit.

        Rows that the old features were fitted on would otherwise find their own targets in them.
        """
        yield from ()

    @classmethod
    def list_component_names(cls, schema: Schema) -> list[str]:
        """Return the names of all features with a `component` that these columns could get."""
        return []

    def count_subset_categories(self) -> int | None:
        """Count the codes that a split divides into two subsets; None for a threshold split."""
        return None

    def tabulate(self) -> Tabulation | None:
        """Return the value of each category, if the feature is a function of categories."""
        return None

    @property
    def component(self) -> str | None:
        """The part of a numeric column that it isolates, which gets its own shape function."""
        return None

    @property
    def decomposition(self) -> Formula | None:
        """The feature as a formula, through which SHAP credits each of its columns."""
        return None

    @property
    def rotation_set(self) -> int | None:
        """The set of features, used in turn by the rounds, that has it; None if all rounds do."""
        return None

    @property
    def variable(self) -> Hashable:
        """A key that is equal for the features that form one variable of an additive model."""
        return self.columns if self.component is None else (self.columns, self.component)

    def find_obstacle(self, consumer: Consumer, schema: Schema, is_used: bool) -> str | None:
        """Return what `consumer` cannot express and a remedy, or None if it can.

        `is_used` tells whether any tree splits on the feature.
        """
        if not is_used or consumer is Consumer.ONNX:
            return None
        is_tabulated = self.tabulate() is not None
        if consumer is Consumer.COLUMN_TREES:
            is_expressible = is_tabulated and len(self.columns) == 1
        else:
            is_expressible = is_tabulated or self.component is not None
        if is_expressible:
            return None
        description, alternative = self.describe_kind()
        alternative = f", or {alternative}" if alternative else ""
        remedy = f"Use {consumer.alternative}{alternative}"
        return f"{description}, here {self.get_name(schema)!r}. {remedy}"

    def describe_kind(self) -> tuple[str, str | None]:
        """Return, for errors, what the feature is and how to fit a model without it."""
        return "a computed feature", None
