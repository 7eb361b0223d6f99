"""AdaBoost and gradient boosting for large tables, on the CPU or a GPU."""

from importlib import import_module
from types import ModuleType

from .binning.binned_table import BinnedTable
from .estimators.adaboost import AdaBoostClassifier, AdaBoostRegressor
from .estimators.additive import AdditiveBoostingClassifier, AdditiveBoostingRegressor
from .estimators.callbacks import Checkpoint, LogToMLflow
from .estimators.cross_validation import CrossValidation, cross_validate
from .estimators.forest import RandomForestClassifier, RandomForestRegressor
from .estimators.gradient import GradientBoostingClassifier, GradientBoostingRegressor
from .estimators.loading import load
from .estimators.ranker import GradientBoostingRanker
from .estimators.registry import ESTIMATORS
from .estimators.survival import GradientBoostingSurvival
from .release import VERSION
from .storage.old_pickles import register_legacy_names
from .versions import show_versions

__version__ = VERSION

#: The classes to pass as trusted types to skops, and so to `mlflow.sklearn.log_model`.
SKOPS_TYPES = [f"accelboost.{cls.__name__}" for cls in (*ESTIMATORS, Checkpoint, LogToMLflow)]

__all__ = [
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "AdditiveBoostingClassifier",
    "AdditiveBoostingRegressor",
    "BinnedTable",
    "Checkpoint",
    "CrossValidation",
    "GradientBoostingClassifier",
    "GradientBoostingRanker",
    "GradientBoostingRegressor",
    "GradientBoostingSurvival",
    "LogToMLflow",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "cross_validate",
    "load",
    "show_versions",
]

register_legacy_names(import_module(__name__))


def __getattr__(name: str) -> ModuleType:
    """Import `accelboost.plot` on first use, because it needs matplotlib."""
    if name == "plot":
        return import_module(".plot", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
