"""Writes and reads a `Model`: its schema, features, trees, aggregation and link."""

from typing import Any

import numpy as np

from ..features.linear.serialization import read_linear_model, write_linear_model
from ..features.serialization import read_features, write_features
from ..file_fields import get_array, get_choice, get_choice_name, get_field, require
from ..kernels.layout import Array
from ..limits import MAX_ROUNDS
from ..model.aggregation import Aggregation
from ..model.forest import Forest
from ..model.links import Link
from ..model.model import Model
from .forest import read_forest, write_forest
from .schema import read_schema, write_schema
from .values import UnstorableError

_LINKS = {
    "identity": Link.IDENTITY,
    "log": Link.LOG,
    "logit": Link.LOGIT,
    "sigmoid": Link.SIGMOID,
    "probability": Link.PROBABILITY,
    "label probability": Link.LABEL_PROBABILITY,
    "sorted": Link.SORTED,
}
_VOTE_RANGE = 1e-140, 1e140  # so that sums and ratios of votes are finite


def write_model(model: Model, arrays: dict[str, Array]) -> dict[str, Any]:
    """Add the model's arrays to `arrays`, and return its header record.

    Raise `UnstorableError` if its learners are external estimators.
    """
    if not isinstance(model.ensemble, Forest):
        raise UnstorableError("the fitted clones of its estimator= to predict")
    arrays["base"] = np.asarray(model.base, "<f8")
    arrays["rounds.votes"] = np.asarray(model.votes, "<f8")
    arrays["rounds.errors"] = np.asarray(model.errors, "<f8")
    return {
        "link": get_choice_name(model.link, _LINKS),
        "combine": model.aggregation.value,
        "columns": write_schema(model.encoding.schema),
        **write_features(model.encoding, arrays),
        **write_forest(model.ensemble, arrays),
        "linear": model.linear and write_linear_model(model.linear, arrays),
    }


def read_model(header: dict[str, Any], arrays: dict[str, Array]) -> Model:
    """Read and validate a model, without its `classes` and `algorithm`."""
    base = get_array(arrays, "base", "<f8", None)
    require(len(base) and np.isfinite(base).all(), "its base scores are missing or not finite")
    encoding = read_features(header, read_schema(get_field(header, "columns", dict)), arrays)
    forest = read_forest(header, arrays, encoding, len(base))
    require(forest.n_rounds <= MAX_ROUNDS, f"it has more than {MAX_ROUNDS:,} rounds")
    votes = get_array(arrays, "rounds.votes", "<f8", forest.n_rounds)
    errors = get_array(arrays, "rounds.errors", "<f8", forest.n_rounds)
    aggregation = get_choice(header, "combine", {member.value: member for member in Aggregation})
    is_median = aggregation is Aggregation.MEDIAN
    require(not (is_median and base.any()), "its base score must be 0 for a weighted median")
    magnitudes, (min_vote, max_vote) = votes if is_median else np.abs(votes), _VOTE_RANGE
    require(
        np.all((magnitudes >= min_vote) & (magnitudes <= max_vote)),
        "a round's vote is out of range",
    )
    terms = get_field(header, "linear", list, type(None))
    linear = read_linear_model(terms, encoding.schema, len(base), arrays) if terms else None
    link = get_choice(header, "link", _LINKS)
    return Model(encoding, forest, base, link, aggregation, votes, errors, linear=linear)
