"""The kinds of feature, and the steps that apply to all of them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from ..data.tables.opening import to_device
from ..data.tables.schema import Schema
from .calendar.feature import CalendarFeature
from .categorical.feature import CategoricalFeature
from .categorical.groupings import mask_ids
from .derived.feature import DerivedFeature
from .encoding import Encoding, Features
from .overrides import Override
from .text.feature import TextFeature
from .transform import FeatureTransform, FitContext

FEATURE_TYPES: list[type[FeatureTransform]] = [
    CategoricalFeature,
    CalendarFeature,
    TextFeature,
    DerivedFeature,
]


def fit_features(context: FitContext) -> Features:
    """Fit every kind of feature, and return the features of the training rows."""
    context = replace(context, compute_residuals=cache(context.compute_residuals))
    schema, rows = context.reader.schema, context.rows
    transforms, overrides = dict[int, FeatureTransform](), dict[int, Override]()
    n_features = schema.n_columns
    for feature_type in FEATURE_TYPES:
        for transform, override, column in feature_type.fit(context):
            feature = n_features if column is None else column
            n_features += column is None
            if transform is not None:
                transforms[feature] = transform
            if override is not None:
                overrides[feature] = override
    reader = replace(context.reader, masks=dict(mask_ids(context)))
    features = Features(Encoding(schema, transforms), reader, overrides)
    if not features.encodes_targets:
        return features
    folds = rows.backend.to_host(context.folds).astype(np.uint8)
    return replace(features, folds=to_device(folds, rows.table.gpu))


def resume_features(old: Encoding, new: Features) -> Features:
    """Return the features for a warm start of a model with the `old` encoding, which stays fixed.

    `new` is what `fit_features` gave for the same rows.
    """
    transforms = new.encoding.transforms
    overrides = {x: new.overrides[x] for x in new.overrides if x not in transforms}
    for feature_type in FEATURE_TYPES:
        versions = select_type(old.transforms, feature_type), select_type(transforms, feature_type)
        overrides.update(feature_type.match_overrides(*versions, new.overrides))
    return replace(new, encoding=old, overrides=overrides)


def list_component_names(schema: Schema) -> list[str]:
    """Return the names of all components, such as "sold (weekday)", that these columns allow."""
    return [name for cls in FEATURE_TYPES for name in cls.list_component_names(schema)]


def select_type[T: FeatureTransform](
    transforms: Mapping[int, FeatureTransform], feature_type: type[T]
) -> dict[int, T]:
    """Return the transforms of one kind, by feature."""
    return {feature: x for feature, x in transforms.items() if isinstance(x, feature_type)}
