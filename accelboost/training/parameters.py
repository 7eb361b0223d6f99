"""The parameters that several estimators share. Each estimator declares its others itself."""

from dataclasses import dataclass
from typing import Any

from .. import parameters as p
from ..data.tables.categories import MIN_CATEGORY_ROWS
from ..features.calendar.components import CalendarComponent
from ..features.linear.design import Trend
from ..learners.parameters import TreeParameters
from ..limits import MAX_FEATURE_SETS
from ..parameters import parameter


@dataclass(kw_only=True, eq=False, repr=False)
class EnsembleParameters:
    """The parameters of every estimator."""

    categorical_features: Any = parameter(
        "from_dtype",
        p.COLUMNS,
        "Names, indices or a boolean mask of the categorical columns that cannot be detected from "
        "their dtype. It also prevents their strings from being parsed as numbers or dates.",
    )
    text_features: Any = parameter(
        "auto",
        p.AUTO | p.NONE | p.LIST,
        "Names, indices or a boolean mask of the free-text columns, whose words are used as "
        'features. `"auto"` detects columns of varied sentences, and titles or tags whose words '
        "are predictive.",
    )
    min_category_rows: int = parameter(
        MIN_CATEGORY_ROWS,
        p.integer_range(1),
        "The minimum number of distinct rows that must support a value or a statistic for the "
        "model to store it. A rarer category, category pair or word is treated as unseen. With 1, "
        "a pickle also keeps the per-row training results.",
    )
    early_stopping: bool | str = parameter(
        "auto",
        p.AUTO | p.BOOLEAN,
        "Whether to stop when the validation score no longer improves, and truncate the model at "
        'its best round. `"auto"` enables it with `n_estimators="auto"`, or with `X_val` and an '
        "integer `n_iter_no_change`.",
    )
    validation_fraction: float = parameter(
        0.1,
        p.OPEN_FRACTION,
        "The fraction of rows held out for validation, for early stopping without `X_val`.",
    )
    time_column: str | int | None = parameter(
        "auto",
        p.NONE | p.STRING | p.integer_range(0),
        "The name or index of the column that orders the rows in time: a date, or a number such "
        'as a year. Validation rows are then the latest ones. `"auto"` detects it, and `None` '
        "means that there is none.",
    )
    n_iter_no_change: int | str = parameter(
        "auto",
        p.AUTO | p.integer_range(1),
        'The number of rounds without improvement before early stopping. `"auto"` is 50.',
    )
    warm_start: bool = parameter(
        False,
        p.BOOLEAN,
        "Whether to add rounds to the fitted model, up to `n_estimators`. On the same data, this "
        "equals one longer fit. On other data, the existing trees are unchanged, and "
        '`n_estimators="auto"` adds as many rounds as validation on the new rows supports.',
    )
    callbacks: Any = parameter(
        None,
        p.NONE | p.CALLABLE | p.list_of(p.CALLABLE),
        "A function, or a list of functions, called after each round. Its one argument has the "
        "attributes `n_iter`, `train_score`, `validation_score` and `snapshot()`. Return `True` "
        "to stop the fit.",
    )
    device: str = parameter(
        "auto",
        p.DEVICE,
        'The device for fitting and prediction. `"auto"` selects a GPU for data that is already '
        "on it, or for a large table if a GPU is available, and otherwise the CPU.",
    )
    n_jobs: int | None = parameter(
        None,
        p.NONE | p.N_JOBS,
        "The number of threads. `None` uses as many as improve speed, and −1 uses all. The model "
        "does not depend on it.",
    )
    random_state: Any = parameter(
        None,
        p.NONE | p.SEED,
        "The seed for sampling and validation splits. `None` is a fixed seed, so fits are "
        "reproducible.",
    )
    verbose: int = parameter(
        0, p.BOOLEAN | p.integer_range(0), "Whether to show a progress bar with the scores."
    )


@dataclass(kw_only=True, eq=False, repr=False)
class AdaBoostParameters(EnsembleParameters):
    """The parameters of the AdaBoost estimators."""

    estimator: Any = parameter(
        None,
        p.NONE | p.ESTIMATOR,
        "A scikit-learn base estimator, which replaces the built-in trees and their parameters.",
        kw_only=False,
    )
    n_estimators: int = parameter(
        50,
        p.ROUNDS,
        "The maximum number of rounds, each of which adds a weak learner. The fit ends early if a "
        "learner has zero error.",
    )
    learning_rate: float = parameter(
        1.0,
        p.LEARNING_RATE,
        "The shrinkage factor on each round's vote. A lower value requires more rounds.",
    )
    min_weight_fraction_leaf: float = parameter(
        0.0,
        p.real_interval("[0, 0.5]"),
        "The minimum fraction of the round's total row weight per leaf.",
    )
    max_bins: Any = parameter(
        "auto",
        p.AUTO | p.BINS,
        'The maximum number of histogram bins per feature. `"auto"` uses exact splits on up to '
        "5,000 rows, and is otherwise 255.",
    )


@dataclass(kw_only=True, eq=False, repr=False)
class ForestParameters(EnsembleParameters):
    """The parameters of the random forests."""

    n_estimators: int = parameter(100, p.ROUNDS, "The number of trees.", kw_only=False)
    max_depth: int | None = parameter(
        None, p.NONE | p.DEPTH, "The maximum depth of a tree, in splits from the root to a leaf."
    )
    max_leaf_nodes: int | None = parameter(
        None,
        p.NONE | p.integer_range(2),
        "The maximum number of leaves per tree. If set, trees grow best-first (leaf-wise).",
    )
    min_samples_split: int | float = parameter(
        2,
        p.integer_range(2) | p.FRACTION,
        "The minimum number of distinct sampled rows required to split a node, or a fraction of "
        "all rows.",
    )
    min_samples_leaf: int | float = parameter(
        1,
        p.integer_range(1) | p.OPEN_FRACTION,
        "The minimum number of distinct sampled rows per leaf, or a fraction of all rows.",
    )
    min_weight_fraction_leaf: float = parameter(
        0.0,
        p.real_interval("[0, 0.5]"),
        "The minimum fraction of the sample's total weight per leaf.",
    )
    bootstrap: bool = parameter(
        True,
        p.BOOLEAN,
        "Whether to sample each tree's rows with replacement. If not, every tree uses all rows.",
    )
    max_samples: int | float | None = parameter(
        None,
        p.NONE | p.integer_range(1) | p.FRACTION,
        "The expected size of each tree's bootstrap sample: a count, or a fraction of all rows.",
    )
    oob_score: bool = parameter(
        False,
        p.BOOLEAN,
        "Whether to compute out-of-bag predictions and their score. Each training row is "
        "predicted by the trees that did not sample it.",
    )
    max_bins: int = parameter(
        255,
        p.BINS,
        "The maximum number of histogram bins per feature. Trees split only at bin edges.",
    )


@dataclass(kw_only=True, eq=False, repr=False)
class GradientParameters(TreeParameters, EnsembleParameters):
    """The parameters of the gradient boosting estimators."""

    n_estimators: int | str = parameter(
        "auto",
        p.AUTO | p.ROUNDS,
        'The number of boosting rounds, each of which adds one tree, or one per output. `"auto"` '
        "tunes it and the other hyperparameters by short trial fits with validation rows, then "
        "fits on all rows. An integer runs standard boosting, with no trial fits.",
    )
    effort: str = parameter(
        "normal",
        p.one_of("low", "normal", "high"),
        'The time budget of `n_estimators="auto"`, which trades speed for accuracy. `"low"` fits '
        'one baseline model. `"normal"` also tries derived features, on up to 200,000 rows. '
        '`"high"` tries more features and hyperparameters on a table of any size, and uses twice '
        "as many rounds.",
    )
    derived_features: bool | int | str = parameter(
        "auto",
        p.AUTO | p.BOOLEAN | p.integer_range(0, MAX_FEATURE_SETS),
        "Whether trees may split on sums, products and ratios of columns, such as `price / area`. "
        '`"auto"` keeps them if `effort` tries them and the validation score improves. An '
        "integer is the number of feature sets that the rounds use in rotation, and `True` is as "
        "many as `effort` would try.",
    )
    linear_base: bool | float | str = parameter(
        "auto",
        p.AUTO | p.BOOLEAN | p.real_interval("[0, 1]"),
        "Whether boosting starts from a linear model of the columns, which extrapolates trends "
        "and lags as trees cannot. A fraction shrinks the effects of all columns but the time, and "
        'leaves the rest to the trees. `"auto"` is chosen on validation rows, and is off with a '
        "fixed number of rounds.",
    )
    trend: str = parameter(
        "auto",
        p.one_of("auto", *map(str, Trend)),
        'The slopes of the linear base on `time_column`: one for all rows (`"global"`), a '
        'further one for each series, such as a shop (`"series"`), or `"none"`. `"auto"` is '
        'chosen on validation rows, and is `"global"` with a fixed number of rounds.',
    )
    half_life: float | str | None = parameter(
        "auto",
        p.AUTO | p.NONE | p.real_interval("[1e-6, 1e6]"),
        "The fraction of the distinct times over which a row's weight in the linear base halves, "
        'back from the latest. `None` weights all times equally. `"auto"` is chosen on validation '
        "rows, and is `None` with a fixed number of rounds.",
    )
    calendar_features: Any = parameter(
        "auto",
        p.AUTO | p.BOOLEAN | p.list_of(p.one_of(*map(str, CalendarComponent))),
        "The features that a date gets, if the rows span their cycle: `True` for all, or a list "
        f"of {p.format_options(*CalendarComponent)}. "
        '`"auto"` drops those that raise the validation loss, and is `True` with a fixed number '
        "of rounds.",
    )
    level_window: float | str = parameter(
        "auto",
        p.AUTO | p.real_interval("[0, 0.5]"),
        "The fraction of the latest rows whose mean level the trees predict for later dates. With "
        '0, that is the level of the last few rows. `"auto"` is chosen on validation rows, and is '
        "0.04 with a fixed number of rounds.",
    )
    learning_rate: float | str = parameter(
        "auto",
        p.AUTO | p.LEARNING_RATE,
        "The shrinkage factor on each tree. A lower rate requires more rounds, and is often more "
        'accurate. `"auto"` is chosen by the trial fits, or is 0.1 with a fixed number of rounds.',
    )
    max_bins: int = parameter(
        255,
        p.BINS,
        "The maximum number of histogram bins per feature. Trees split only at bin edges.",
    )
    monotonic_cst: Any = parameter(
        None,
        p.NONE | p.DICT | p.LIST,
        "Monotonic constraints: the prediction is non-decreasing (1) or non-increasing (−1) in a "
        "column. Pass −1, 0 or 1 for each column, or a dict by name or index. Numeric, ordered "
        "categorical and date columns are supported; a constrained date gets no calendar "
        "features. The constraints hold for every loss, but are not supported with more than two "
        "classes or with shared trees.",
    )
    interaction_cst: Any = parameter(
        None,
        p.NONE | p.one_of("pairwise", "no_interactions") | p.list_of(p.LIST),
        "Interaction constraints: the columns that may share a path from the root to a leaf. Pass "
        'a list of sets of columns; those in no set form an additional set. `"pairwise"` allows '
        'any two columns per path, and `"no_interactions"` only one.',
    )
    category_pairs: bool | str = parameter(
        "auto",
        p.AUTO | p.BOOLEAN,
        "Whether to also encode pairs of categories, such as a shop and a product, by their "
        "counts and mean targets. The first nine columns with more than 32 categories are paired. "
        '`"auto"` enables it with an automatic number of rounds, on up to 500,000 rows.',
    )
    offset_column: str | int | None = parameter(
        None,
        p.NONE | p.STRING | p.integer_range(0),
        "The name or index of a column of X that is added to each row's raw score, like `offset` "
        "in `fit`. Trees do not split on it.",
    )

    @property
    def has_shape_functions(self) -> bool:
        """Whether the trees are so small that no path has more than two columns."""
        return self.max_depth in (1, 2) or self.max_leaf_nodes in (2, 3)
