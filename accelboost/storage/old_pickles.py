"""Loads pickles from 0.3.0 and earlier, which refer to private modules that no longer exist.

Those names are bound to placeholders that only hold the pickled attributes, from which
`migrate_state` builds the current objects.
"""

import sys
from types import ModuleType
from typing import Any

import numpy as np

from ..data.tables.columns import ColumnType
from ..data.tables.schema import Schema
from ..features.categorical.feature import CategoricalFeature
from ..features.categorical.target_statistics import EncodingType
from ..features.encoding import Encoding
from ..features.transform import FeatureTransform
from ..learners.external import ExternalEnsemble, Member
from ..model.aggregation import Aggregation
from ..model.forest import Forest
from ..model.links import Link
from ..model.model import Model
from ..model.result import FitResult


class _Placeholder:
    """Replaces a removed function, or a removed class that was pickled as its `__dict__`."""


_LEGACY_NAMES: dict[str, Any] = {
    "model.Model": _Placeholder,
    "trees.forest.Forest": _Placeholder,
    "foreign.ForeignEnsemble": _Placeholder,
    "foreign.Member": _Placeholder,
    "boosting.adaboost.ballot": _Placeholder,
    "tables.schema.Schema": _Placeholder,
    "tables.encoding.Encoding": _Placeholder,
    "tables.encoding.Lookup": _Placeholder,
    "tables.encoding.Role": EncodingType,
    "tables.columns.Kind": ColumnType,
    "links.Link": Link,
    # A binned table is not migrated, but a pickle may contain one together with a model.
    "binned.BinnedTable": _Placeholder,
    "tables.columns.Factors": _Placeholder,
}
_PRIVATE_FITTED_ATTRIBUTES = ("_model", "_seed", "_width", "_class_weights")
_NODE_ATTRIBUTES = (
    "left",
    "feature",
    "threshold",
    "members",
    "categorical",
    "missing_right",
    "values",
    "count",
    "gain",
)


def register_legacy_names(package: ModuleType) -> None:
    """Register the legacy module paths in `sys.modules`. Call this after `package` is imported."""
    moved = {
        "estimators.gradient_tasks.GradientBoostingClassifier": package.GradientBoostingClassifier,
        "estimators.gradient_tasks.GradientBoostingRegressor": package.GradientBoostingRegressor,
        "callbacks.Checkpoint": package.Checkpoint,
    }
    for path, value in (_LEGACY_NAMES | moved).items():
        *parts, name = path.split(".")
        for depth in range(1, len(parts) + 1):
            module = ".".join([package.__name__, *parts[:depth]])
            sys.modules.setdefault(module, ModuleType(module))
        setattr(sys.modules[module], name, value)


def migrate_state(state: dict[str, Any]) -> tuple[dict[str, Any], FitResult | None]:
    """Convert a legacy pickled state to the estimator's unfitted attributes and its fit result."""
    fitted = {
        key: value
        for key, value in state.items()
        if key.endswith("_") or key in _PRIVATE_FITTED_ATTRIBUTES
    }
    attributes = {key: value for key, value in state.items() if key not in fitted}
    if (old := state.get("_model")) is None:
        return attributes, None
    model = Model(
        encoding=_migrate_encoding(old.encoding),
        ensemble=_migrate_ensemble(old.ensemble),
        base=old.base,
        link=old.link,
        aggregation=Aggregation.MEDIAN if old.median else Aggregation.SUM,
        votes=old.votes,
        errors=old.errors,
        classes=state.get("classes_"),
        algorithm=state.get("algorithm_"),
    )
    return attributes, FitResult(
        model=model,
        settings=state.get("settings_", {}),
        train_scores=state["train_score_"],
        validation_scores=state["validation_score_"],
        seed=state["_seed"],
        device=state["device_"],
        had_offset=False,
        row_weights=state.get("row_weights_"),
    )


def _migrate_encoding(old: Any) -> Encoding:
    lookups: dict[int, FeatureTransform] = {
        feature: CategoricalFeature(
            (lookup.column,) if lookup.other is None else (lookup.column, lookup.other),
            lookup.role,
            lookup.values,
            lookup.pairs,
        )
        for feature, lookup in old.lookups.items()
    }
    schema = old.schema
    return Encoding(Schema(schema.n_columns, schema.names, schema.kinds, schema.levels), lookups)


def _migrate_ensemble(old: Any) -> Forest | ExternalEnsemble:
    if hasattr(old, "roots"):
        nodes = (getattr(old, name) for name in _NODE_ATTRIBUTES)
        return Forest(old.roots, old.outputs, old.trees_per_round, *nodes)
    return ExternalEnsemble([list(map(_migrate_member, members)) for members in old.rounds])


def _migrate_member(old: Any) -> Member:
    transform_names = {np.multiply: "scale", np.add: "shift", _Placeholder: "vote"}
    transforms = [
        (transform_names[transform.func], *transform.args) for transform in old.transforms
    ]
    return Member(old.estimator, old.method, old.n_classes, old.output, transforms)
