"""Writes and reads a `FitResult`: the model, its labels, settings and training history."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..file_fields import get_array, get_field, get_integer, require
from ..kernels.layout import Array
from ..kernels.ops.hashing import HASH_RANGE
from ..model.result import FitResult, OutOfBag
from ..parameters import LIST
from ..release import VERSION
from .container import Contents
from .extras import read_extras, write_extras
from .labels import read_labels, write_labels
from .model import read_model, write_model
from .values import decode_value, encode_value

_NONE_TYPE = type(None)


def write_result(result: FitResult, arrays: dict[str, Array]) -> dict[str, Any]:
    """Add the arrays of `result` to `arrays`, and return its header fields."""
    model = result.model
    header = {
        "written_by": f"accelboost {VERSION}",
        "model": write_model(model, arrays),
        "training": {
            "seed": int(result.seed),
            "device": result.device,
            "offset": result.had_offset,
            "algorithm": model.algorithm,
            "out_of_bag": result.out_of_bag and encode_value(result.out_of_bag.score),
            "settings": {
                name: encode_value(list(value) if LIST.accepts(value) else value)
                for name, value in result.settings.items()
            },
        },
    }
    arrays["history.train"] = np.asarray(result.train_scores, "<f8")
    arrays["history.validation"] = np.asarray(result.validation_scores, "<f8")
    if result.additional_scores:
        header["further_scores"] = list(result.additional_scores)
        for index, scores in enumerate(result.additional_scores.values()):
            arrays[f"history.further.{index}"] = np.asarray(scores, "<f8")
    if model.classes is not None:
        header["labels"] = write_labels(model.classes, arrays)
    return header | write_extras(result, arrays)


def read_result(contents: Contents) -> FitResult:
    """Read and validate the fit result in `contents`."""
    header, arrays = contents
    training = get_field(header, "training", dict)
    labels = get_field(header, "labels", dict, _NONE_TYPE)
    model = replace(
        read_model(get_field(header, "model", dict), arrays),
        classes=None if labels is None else read_labels(labels, arrays),
        algorithm=get_field(training, "algorithm", str, _NONE_TYPE),
    )
    settings = get_field(training, "settings", dict, _NONE_TYPE) or {}
    return FitResult(
        model,
        {name: decode_value(value) for name, value in settings.items()},
        get_array(arrays, "history.train", "<f8", None),
        get_array(arrays, "history.validation", "<f8", None),
        get_integer(training, "seed", 0, HASH_RANGE - 1),
        get_field(training, "device", str),
        bool(get_field(training, "offset", bool, _NONE_TYPE)),
        out_of_bag=_read_out_of_bag(training),
        additional_scores=_read_additional_scores(contents),
        **read_extras(contents, model),
    )


def _read_additional_scores(contents: Contents) -> dict[str, Array]:
    names = get_field(contents.header, "further_scores", list, _NONE_TYPE) or []
    require(all(type(name) is str for name in names), "'further_scores' must contain only strings")
    return {
        name: get_array(contents.arrays, f"history.further.{index}", "<f8", None)
        for index, name in enumerate(names)
    }


def _read_out_of_bag(training: dict[str, Any]) -> OutOfBag | None:
    score = decode_value(training.get("out_of_bag"))
    require(type(score) in (float, _NONE_TYPE), "its out-of-bag score is not a number")
    return None if score is None else OutOfBag(score)
