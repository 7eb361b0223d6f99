"""The scikit-learn estimators, whose methods delegate to the lower layers."""
