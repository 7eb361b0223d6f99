"""The CPU compilation target. No other package imports `numba.core`."""
