"""Weak learners: the built-in histogram trees, and any scikit-learn estimator."""
