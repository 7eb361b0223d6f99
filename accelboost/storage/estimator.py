"""Writes and reads a complete model file: the estimator type, its parameters and its fit result."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..file_fields import ModelFileError, get_field, require
from ..kernels.layout import Array
from ..model.aggregation import Aggregation
from ..model.links import Link
from ..model.result import FitResult
from ..parameters import Declaration, get_declarations
from .container import Contents, pack, unpack
from .parameters import read_parameters, write_parameters
from .result import read_result, write_result

_PREDICTION_PARAMETERS = ("device", "n_jobs")  # `fit` validates the other parameters


class EstimatorSpec(NamedTuple):
    """An estimator's name in model files, and the constraints that its models satisfy."""

    name: str
    links: tuple[Link, ...]
    aggregation: Aggregation = Aggregation.SUM
    min_classes: int = 0  # 0 if the estimator is not a classifier
    algorithms: tuple[str | None, ...] = (None,)
    is_single_output: bool = False
    has_settings: bool = False
    is_ranker: bool = False


def write_estimator(
    estimator_class: type, spec: EstimatorSpec, parameters: Mapping[str, Any], result: FitResult
) -> bytes:
    """Return the bytes of a model file. Raise ValueError if they would fail to load."""
    arrays: dict[str, Array] = {}
    header = {"kind": spec.name, "parameters": write_parameters(parameters)}
    file_bytes = pack(Contents(header | write_result(result, arrays), arrays))
    try:
        read_estimator(estimator_class, spec, unpack(file_bytes))
    except ModelFileError as error:
        raise ValueError(f"Cannot save a model that would not load: {error}.") from None
    return file_bytes


def read_estimator(
    estimator_class: type, spec: EstimatorSpec, contents: Contents
) -> tuple[dict[str, Any], FitResult]:
    """Return the parameters and the fit result in `contents`, validated for `estimator_class`."""
    declared, result = get_declarations(estimator_class), read_result(contents)
    _check_spec(result, spec, estimator_class.__name__)
    for name in result.settings.keys() & declared.keys():  # a resumed fit passes them to kernels
        _check_rule(declared, name, result.settings[name])
    parameters = read_parameters(get_field(contents.header, "parameters", dict))
    return _filter_parameters(parameters, declared), result


def _check_spec(result: FitResult, spec: EstimatorSpec, name: str) -> None:
    """Check that `result` satisfies `spec`. `name` is the estimator's class name."""
    model, n_classes = result.model, result.model.n_classes
    require(
        model.link in spec.links and model.aggregation is spec.aggregation,
        f"a {name} cannot have link '{model.link}' with aggregation '{model.aggregation}'",
    )
    require(model.algorithm in spec.algorithms, f"a {name} has no 'algorithm' {model.algorithm!r}")
    min_classes = 0 if model.link.is_multilabel else spec.min_classes
    require(
        n_classes >= min_classes and bool(n_classes) == bool(min_classes),
        f"a {name} cannot have {n_classes} labels",
    )
    if n_classes or spec.is_single_output:
        n_outputs, expected = len(model.base), n_classes if n_classes > 2 else 1
        require(n_outputs == expected, f"it has {n_outputs} outputs instead of {expected}")
    if spec.has_settings:
        require("learning_rate" in result.settings, "its settings lack 'learning_rate'")


def _filter_parameters(
    parameters: dict[str, Any], declared: dict[str, Declaration]
) -> dict[str, Any]:
    """Validate the parameters that prediction uses, and drop undeclared ones with a warning.

    A parameter that the file lacks keeps its default, so a later release may add parameters.
    """
    for name in parameters.keys() & _PREDICTION_PARAMETERS:
        _check_rule(declared, name, parameters[name])
    if unknown := sorted(parameters.keys() - declared.keys()):
        warnings.warn(
            f"This release does not support the saved parameters {unknown}. Predictions are not "
            "affected, but another fit would ignore them; upgrade accelboost to use them.",
            stacklevel=4,
        )
    return {name: value for name, value in parameters.items() if name in declared}


def _check_rule(declared: dict[str, Declaration], name: str, value: Any) -> None:
    rule = declared[name].rule
    require(rule.accepts(value), f"{name!r} must be {rule.description}, but is {value!r}")
