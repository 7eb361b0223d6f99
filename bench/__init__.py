"""Benchmarks against XGBoost, LightGBM, CatBoost and scikit-learn: `python -m bench --help`."""
