"""Portable kernels for operations other than tree growth."""
