"""The maximum sizes of inputs and models."""

MAX_ROWS = 2**31 - 1  # row indices are 32-bit, and 31 bits per row sum to less than 2**62
MAX_COLUMNS = 2**24
MAX_CLASSES = 2**12
MAX_DEPTH = 128
MAX_BINS = 2**16 - 1  # together with the missing bin, a bin index fits in 16 bits
MAX_ROUNDS = 10**6
MAX_MAGNITUDE = 1e30  # of a target, offset or weight; gradients are float32
MAX_LINEAR_COLUMNS = 2**10  # in a linear base model, whose solver is cubic in them
MAX_FEATURE_SETS = 64  # sets of derived features; each has its own copy of the bins


def check_limit(count: int, limit: int, description: str) -> None:
    """Raise ValueError, prefixed with `description`, if `count` exceeds `limit`."""
    if count > limit:
        raise ValueError(f"{description}: found {count:,}, and the limit is {limit:,}.")
