"""Ordinal, count and target encodings of categorical columns, and of pairs of them."""
