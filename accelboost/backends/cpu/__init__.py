"""The CPU backend and its thread pool."""
