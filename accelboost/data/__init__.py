"""Converts the arguments of `fit` to a dataset: tables, targets, holdouts and row dependence."""
