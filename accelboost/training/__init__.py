"""Trains one model from a resolved configuration: read, encode, bin, boost, finalize."""
