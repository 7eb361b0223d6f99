"""Chooses the configuration of a fit by trials on validation rows, and runs the trainer."""
