"""The rules that resolve "auto" in gradient boosting.

With `n_estimators="auto"`, a trial at a high learning rate finds how far boosting goes before it
overfits: its total shrinkage, the learning rate times the rounds. A large total means a rich
signal, which needs large trees. The final fit reaches that total on all rows, in small steps.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from ..limits import MAX_ROUNDS
from ..training.config import GradientConfig
from .curves import Trial, is_improvement
from .request import Request

N_ITER_NO_CHANGE = 50
TRIAL_RATE, TRIAL_LEAVES = 0.2, 32
TRIAL_ROWS = 100_000  # a larger table is sampled for the trials
SCARCE_ROWS = 100  # with fewer informative rows, trials are more cautious
MIN_LEAVES, CHEAP_LEAVES, MAX_LEAVES = 8, 64, 256
MIN_LEAF_ROWS, TAIL_ROWS = 3, 2
# Multiples of a trial's total shrinkage, since small steps go further before they overfit. Going
# too far makes a classifier overconfident, and costs other models little.
CLASSIFIER_MULTIPLIER, REGRESSOR_MULTIPLIER = 1.25, 2.0
UNTUNED_SHRINKAGE, MAX_SHRINKAGE, MIN_RATE = 8.0, 60.0, 0.025
CONSERVATIVE_SHRINKAGE = 0.75  # where no rows can be split off for validation
MAX_SHRINKAGE_PER_ROW = 0.6  # because a few rows can fit a column perfectly by chance
SMALL_TABLE_ROUNDS, LARGE_TABLE_ROUNDS, MIN_ROUNDS = 1200, 800, 300
TIME_ROUNDS = 700  # the error on later rows gains little from smaller steps
SHARED_CLASS_ROWS = 2000  # with fewer rows each, classes learn better from shared trees
UNTUNED_LEVEL_WINDOW = 0.04
MAX_PAIR_ROWS = 500_000  # the statistics of pairs take much memory


class Problem(NamedTuple):
    """The properties of the training rows that the rules depend on."""

    n_rows: int
    n_outputs: int
    n_classes: int  # 0 for a numeric target
    allows_pairs: bool
    is_dependent: bool = False  # its effective sample size is below `n_rows`
    tail: float | None = None  # the fraction of the rows beyond the outermost quantile, if any
    allows_derived_features: bool = False
    allows_linear_base: bool = False
    has_time: bool = False
    is_panel: bool = False  # it has a row for each series and time
    is_scarce: bool = False  # it has few rows, or few outside its commonest class


def make_initial_config(request: Request, problem: Problem) -> GradientConfig:
    """Resolve every "auto" without trials. An explicit number of rounds means plain boosting."""
    is_tuned, n_rows, n_classes = request.is_auto("n_estimators"), problem.n_rows, problem.n_classes
    is_shared = request.explicit.get("multi_strategy") == "shared"
    if request.is_auto("multi_strategy"):
        is_shared = n_rows < SHARED_CLASS_ROWS * n_classes
    is_shared = is_shared and is_tuned and n_classes > 2
    untuned_leaf_rows = min(20, max(n_rows // 25, 1))
    automatic = {
        "multi_strategy": "shared" if is_shared else "per_class",
        "max_leaf_nodes": min(TRIAL_LEAVES, max(n_rows // 20, 4)) if is_tuned else 31,
        "min_samples_leaf": _choose_min_leaf_rows(problem) if is_tuned else untuned_leaf_rows,
        # A shared tree weighs it against the mean of the classes' hessians, which is small.
        "l2_regularization": max(round(1 / n_classes, 3), 0.01) if is_shared else 1.0,
        "subsample": 0.8 if is_tuned else 1.0,
        "max_features": 1.0,
        "random_thresholds": is_tuned,
        "split_noise": 1.5 if is_tuned else 0.0,
        "path_smoothing": min(10.0, n_rows / 100) if is_tuned else 0.0,
        "level_window": 0.0 if is_tuned else UNTUNED_LEVEL_WINDOW,
        "category_pairs": is_tuned and problem.allows_pairs and n_rows <= MAX_PAIR_ROWS,
    }
    config = GradientConfig(
        n_estimators=1,
        learning_rate=0.1,
        n_iter_no_change=N_ITER_NO_CHANGE,
        tree=request.tree,
        max_bins=request.max_bins,
        setting_names=request.names,
    ).update(**request.explicit | request.select_auto(automatic))
    return choose_steps(request, config, problem, UNTUNED_SHRINKAGE) if is_tuned else config


def _choose_min_leaf_rows(problem: Problem) -> int:
    """Return a leaf size that leaves some rows beyond each quantile, or it would be biased."""
    if problem.tail is None:
        return MIN_LEAF_ROWS
    return max(min(round(TAIL_ROWS / problem.tail), problem.n_rows // 25), MIN_LEAF_ROWS)


def choose_model_size(
    request: Request,
    config: GradientConfig,
    problem: Problem,
    run_trial: Callable[[GradientConfig], Trial],
    n_trial_rows: int,
) -> tuple[GradientConfig, Trial]:
    """Choose the tree size and the steps. Also return the trial, which trains on `n_trial_rows`."""
    trial = run_trial(config)
    shrinkage = trial.total_shrinkage * (problem.n_rows / n_trial_rows) ** 0.25
    if request.is_auto("max_leaf_nodes") and (trial_leaves := config.tree.max_leaf_nodes):
        n_leaves = round(math.sqrt(problem.n_rows * shrinkage) / 10)
        n_leaves = min(max(n_leaves, min(MIN_LEAVES, trial_leaves)), MAX_LEAVES)
        # Large trees are slow, and overfit if columns hardly interact.
        small_trees = config.update(max_leaf_nodes=MIN_LEAVES)
        if n_leaves > CHEAP_LEAVES and not is_improvement(trial, run_trial(small_trees)):
            n_leaves = trial_leaves
        config = config.update(max_leaf_nodes=n_leaves)
        shrinkage *= math.sqrt(trial_leaves / n_leaves)
    shrinkage *= CLASSIFIER_MULTIPLIER if problem.n_classes else REGRESSOR_MULTIPLIER
    shrinkage = min(shrinkage, MAX_SHRINKAGE, MAX_SHRINKAGE_PER_ROW * problem.n_rows)
    return choose_steps(request, config, problem, shrinkage), trial


def choose_steps(
    request: Request, config: GradientConfig, problem: Problem, total_shrinkage: float
) -> GradientConfig:
    """Choose `learning_rate` and `n_estimators` whose product is `total_shrinkage`.

    Larger trees and more outputs get fewer rounds.
    """
    rate = config.learning_rate
    if request.is_auto("learning_rate"):
        n_leaves = config.tree.max_leaf_nodes or 2 ** (config.tree.max_depth or 0)
        n_rounds: float = SMALL_TABLE_ROUNDS if problem.n_rows <= TRIAL_ROWS else LARGE_TABLE_ROUNDS
        n_rounds = TIME_ROUNDS if problem.has_time else n_rounds
        n_rounds /= math.sqrt(max(n_leaves / CHEAP_LEAVES, 1)) * problem.n_outputs ** (1 / 6)
        rate = round(max(total_shrinkage / max(n_rounds, MIN_ROUNDS), MIN_RATE), 3)
    n_estimators = min(math.ceil(total_shrinkage / rate), MAX_ROUNDS)
    return config.update(learning_rate=rate, n_estimators=n_estimators)
