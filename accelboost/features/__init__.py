"""Turns the columns of a table into the numeric features that trees split on.

Each kind of feature is a `FeatureTransform` in a package of its own, listed in `registry`. Code
outside this package uses only that interface, through an `Encoding`.
"""
