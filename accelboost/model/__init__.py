"""The fitted model: flat arrays on the host, and the way from them to predictions."""
