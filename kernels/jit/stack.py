"""Primitives for kernels that process several trees in one GPU launch.

Per-tree arrays, such as the gradients or the tree state, are then passed as a stack with one slice
per tree. The bodies here are the CPU implementations, which process one tree at a time.
"""


def get_tree_slice[Arrays](arrays: Arrays) -> Arrays:
    """Return the current tree's slice of a stack, or of each stack in a tuple.

    Other values are returned unchanged.
    """
    return arrays


def get_tree_index() -> int:
    """Return the index of the current tree within the launch."""
    return 0
