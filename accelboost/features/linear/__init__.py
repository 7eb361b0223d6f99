"""The linear model that boosting can start from."""
