"""Writes and reads an estimator's parameters.

Prediction needs none of them, so a parameter that cannot be stored never prevents saving.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import sklearn  # imports its submodules lazily

from ..file_fields import get_choice, get_choice_name, get_field
from ..parameters import to_python_scalar
from .values import UnstorableError, decode_value, encode_value


def _get_tree_classes() -> dict[str, Any]:
    """Return scikit-learn's decision tree classes, by their names in model files."""
    return {
        "classifier": sklearn.tree.DecisionTreeClassifier,
        "regressor": sklearn.tree.DecisionTreeRegressor,
    }


@dataclass(frozen=True)
class NotSaved:
    """A placeholder for a parameter value that could not be stored.

    No parameter accepts it, so `fit` raises an error that shows its repr.
    """

    name: str

    def __repr__(self) -> str:
        return f"<{self.name}, which a model file cannot store: pass it again with set_params>"


def write_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return `parameters` as a JSON object, with null for transient values."""
    return {
        name: None if _is_transient(name, value) else _write_parameter(value)
        for name, value in parameters.items()
    }


def read_parameters(record: dict[str, Any]) -> dict[str, Any]:
    """Return the parameters in `record`, with `NotSaved` for those that could not be stored."""
    return {name: _read_parameter(stored) for name, stored in record.items()}


def _is_transient(name: str, value: Any) -> bool:
    """Return whether a fit resumes to the same model without this parameter.

    That holds for callbacks, and for a random generator, whose seed has already been drawn.
    """
    return name == "callbacks" or isinstance(value, np.random.RandomState | np.random.Generator)


def _write_parameter(value: Any) -> Any:
    """Encode one value. A scikit-learn decision tree is stored as its non-default parameters."""
    if type(value) in _get_tree_classes().values():
        defaults = type(value)().get_params()
        non_default = {
            name: setting
            for name, setting in value.get_params().items()
            if repr(setting) != repr(defaults[name])
        }
        task = get_choice_name(type(value), _get_tree_classes())
        return {"decision tree": {"task": task, "parameters": write_parameters(non_default)}}
    if isinstance(value, NotSaved):
        return {"not saved": value.name}
    try:
        return encode_value(_to_builtin_containers(value))
    except UnstorableError:
        return {"not saved": getattr(value, "__name__", type(value).__name__)}


def _to_builtin_containers(value: Any) -> Any:
    """Recursively convert arrays, indexes, ranges and similar collections to lists.

    Tuples and sets keep their types, mappings become dicts, and NumPy scalars become Python's.
    """
    if isinstance(value, Mapping):
        return {key: _to_builtin_containers(item) for key, item in value.items()}
    if callable(value) or hasattr(value, "fit") or isinstance(value, str | bytes):
        return value
    if isinstance(value, np.ndarray):
        return _to_builtin_containers(value.tolist())
    if isinstance(value, Collection):
        container: Any = type(value) if type(value) in (tuple, set) else list
        return container(map(_to_builtin_containers, value))
    return to_python_scalar(value) if isinstance(value, np.generic) else value


def _read_parameter(stored: Any) -> Any:
    """Decode one value, which may be a scikit-learn decision tree."""
    if type(stored) is dict and "decision tree" in stored:
        record = stored["decision tree"]
        tree = get_choice(record, "task", _get_tree_classes())()
        tree_parameters = get_field(record, "parameters", dict)
        if tree_parameters.keys() <= tree.get_params().keys():
            return tree.set_params(
                **{name: _read_value(value) for name, value in tree_parameters.items()}
            )
        return NotSaved(f"a {type(tree).__name__} of another scikit-learn release")
    return _read_value(stored)


def _read_value(stored: Any) -> Any:
    """Decode one value that is not a decision tree."""
    if type(stored) is dict and "not saved" in stored:
        return NotSaved(get_field(stored, "not saved", str))
    return decode_value(stored)
