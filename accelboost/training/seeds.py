"""The independent random streams of a fit. Changing a value changes every model."""

from enum import IntEnum

from ..kernels.ops.hashing import hash32


class Stream(IntEnum):
    """Streams of the fit's seed. Boosting rounds use the indices from 0."""

    SPLITS = -1
    FEATURES = -2
    LINEAR_SAMPLE = -3


class SplitStream(IntEnum):
    """Streams of the splits' seed. Validation splits use the indices from 0."""

    TRIAL_SAMPLE = -1
    CALIBRATION_FOLDS = -2
    DERIVED_FEATURES = -3
    INTERVALS = -4


def make_split_seed(seed: int, stream: int) -> int:
    """Return the seed of a `SplitStream`, or of the validation split with that index."""
    return hash32(hash32(seed, Stream.SPLITS), stream)
