"""Sums, products and ratios of columns."""
