"""Writes the features of a model to the header and the arrays of a file, and reads them back."""

from collections.abc import Mapping

import numpy as np

from ..data.tables.schema import Schema
from ..file_fields import get_array, get_field, get_integer, require
from ..kernels.layout import HostArray
from .encoding import Encoding
from .registry import FEATURE_TYPES, select_type
from .transform import FeatureTransform, Record


def write_features(encoding: Encoding, arrays: dict[str, HostArray]) -> dict[str, list[Record]]:
    """Return a section of records for each kind of feature, and add their arrays."""
    sections = {
        cls.section: cls.write_section(select_type(encoding.transforms, cls), arrays)
        for cls in FEATURE_TYPES
    }
    for column, values in encoding.backgrounds.items():
        arrays[f"background.{column}"] = np.asarray(values, "<f8")
    return sections


def read_features(header: Record, schema: Schema, arrays: Mapping[str, HostArray]) -> Encoding:
    """Validate and restore what `write_features` gave. An absent section is empty."""
    records = [
        (cls, record)
        for cls in FEATURE_TYPES
        for record in get_field(header, cls.section, list, type(None)) or []
    ]
    transforms: dict[int, FeatureTransform] = {}
    for cls, record in records:
        feature = get_integer(record, "feature", 0, schema.n_columns + len(records))
        require(feature not in transforms, f"feature {feature} is described twice")
        transforms[feature] = cls.read(record, schema, arrays)
    encoding = Encoding(schema, transforms)
    _check_indices(encoding)
    return Encoding(schema, transforms, _read_backgrounds(encoding, arrays))


def _check_indices(encoding: Encoding) -> None:
    schema, transforms = encoding.schema, encoding.transforms
    replaced = {
        feature: transform.tabulate() and transform.columns
        for feature, transform in transforms.items()
        if feature < schema.n_columns
    }
    require(
        replaced == {column: (column,) for column in schema.categories},
        "the categorical columns, and no others, must each be a lookup of their own categories",
    )
    require(max(transforms, default=0) < encoding.n_features, "a feature has no record")
    first = encoding.n_features - len(encoding.decompositions)
    require(
        list(encoding.decompositions) == list(range(first, encoding.n_features)),
        "its derived features are not the last features, in order",
    )


def _read_backgrounds(encoding: Encoding, arrays: Mapping[str, HostArray]) -> dict[int, HostArray]:
    columns = sorted({x for formula in encoding.decompositions.values() for x in formula.columns})
    backgrounds = {
        column: get_array(arrays, f"background.{column}", "<f8", None) for column in columns
    }
    sizes, categories = set(map(len, backgrounds.values())), encoding.schema.categories
    require(len(sizes) <= 1 and 0 not in sizes, "its backgrounds are empty, or differ in length")
    for column in backgrounds.keys() & categories.keys():
        codes = range(len(categories[column]) + 1)
        require(np.isin(backgrounds[column], codes).all(), "a background has an unknown category")
    return backgrounds
