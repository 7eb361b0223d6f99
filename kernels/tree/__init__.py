"""The parts of tree growth that both devices share."""
