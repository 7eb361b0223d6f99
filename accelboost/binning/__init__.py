"""Replaces the values of features by bin indices."""
