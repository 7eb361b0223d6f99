"""Declares a parameter once: its default, its validation rule and its documentation."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import field, fields
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from .limits import MAX_BINS, MAX_DEPTH, MAX_ROUNDS, MAX_ROWS


class Rule(NamedTuple):
    """A predicate on a parameter's values, with its description. `a | b` accepts either."""

    accepts: Callable[[Any], bool]
    description: str  # for error messages
    type_name: str = ""  # for docstrings, where `description` would be too long

    @property
    def short_description(self) -> str:
        """The description in the form that a numpydoc type uses."""
        return self.type_name or self.description.removeprefix("a ").removeprefix("an ")

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            lambda value: self.accepts(value) or other.accepts(value),
            f"{self.description} or {other.description}",
            f"{self.short_description} or {other.short_description}",
        )


def _is_non_bool_instance(value: Any, number_type: Any) -> bool:
    return isinstance(value, number_type) and not isinstance(value, bool)


def integer_range(min_value: int, max_value: int = MAX_ROWS) -> Rule:
    """Return a rule for integers from `min_value` to `max_value`, inclusive."""
    return Rule(
        lambda value: _is_non_bool_instance(value, Integral) and min_value <= value <= max_value,
        f"an integer from {min_value} to {max_value:,}",
        "int",
    )


def real_interval(interval: str) -> Rule:
    """Return a rule for real numbers in `interval`, which is written like "(0, 1]"."""
    low, high = map(float, interval[1:-1].split(","))
    closed_bounds = [
        bound for bound, bracket in ((low, interval[0]), (high, interval[-1])) if bracket in "[]"
    ]
    return Rule(
        lambda value: (
            _is_non_bool_instance(value, Real)
            and (low < to_python_scalar(value) < high or to_python_scalar(value) in closed_bounds)
        ),
        f"a number in {interval}",
        f"float in {interval}" if high <= 2 else "float",
    )


def one_of(*options: str) -> Rule:
    """Return a rule that accepts the strings in `options`."""
    return Rule(
        lambda value: isinstance(value, str) and value in options,
        " or ".join(map(repr, options)),
        "{" + ", ".join(map(repr, options)) + "}" if len(options) > 1 else "",
    )


def key_of(registry: Mapping[str, Any]) -> Rule:
    """Return a rule that accepts the keys that `registry` has when a value is checked."""
    return one_of(*registry)._replace(accepts=lambda value: one_of(*registry).accepts(value))


def list_of(rule: Rule) -> Rule:
    """Return a rule for list-like values whose items all satisfy `rule`."""
    return Rule(
        lambda value: LIST.accepts(value) and all(map(rule.accepts, value)),
        f"a list, each item {rule.description}",
        "list",
    )


NONE = Rule(lambda value: value is None, "None")
AUTO = one_of("auto")
BOOLEAN = Rule(lambda value: isinstance(value, bool | np.bool_), "True or False", "bool")
STRING = Rule(lambda value: isinstance(value, str), "text", "str")
CALLABLE = Rule(callable, "a function")
DICT = Rule(lambda value: isinstance(value, Mapping), "a dict")
LIST = Rule(
    lambda value: (
        isinstance(value, Iterable)
        and hasattr(value, "__len__")
        and not isinstance(value, str | Mapping)
        and getattr(value, "ndim", 1) > 0
    ),
    "a list",
)
ESTIMATOR = Rule(lambda value: hasattr(value, "fit") and hasattr(value, "predict"), "an estimator")
DEVICE = Rule(
    lambda value: isinstance(value, str) and bool(re.fullmatch(r"auto|cpu|cuda(:\d+)?", value)),
    "'auto', 'cpu', 'cuda' or 'cuda:N'",
)
N_JOBS = Rule(
    lambda value: _is_non_bool_instance(value, Integral) and 0 < abs(value) <= 4096,
    "a non-zero integer within ±4,096",
    "int",
)
SEED = integer_range(0, 2**64) | Rule(
    lambda value: isinstance(value, np.random.RandomState | np.random.Generator),
    "a NumPy generator",
)
ROUNDS = integer_range(1, MAX_ROUNDS)
DEPTH = integer_range(1, MAX_DEPTH)
BINS = integer_range(2, MAX_BINS)
LEARNING_RATE = real_interval("[1e-100, 1e6]")  # a model file rejects much smaller votes
NON_NEGATIVE = real_interval(f"[0, {math.inf})")
FRACTION = real_interval("(0, 1]")
OPEN_FRACTION = real_interval("(0, 1)")
COLUMNS = one_of("from_dtype") | NONE | LIST


def format_options(*options: str) -> str:
    """Return `options` as comma-separated, quoted code spans, for documentation."""
    return ", ".join(f'`"{option}"`' for option in options)


class Declaration(NamedTuple):
    """The metadata of one parameter."""

    default: Any
    rule: Rule
    documentation: str
    dtype: type | None  # the parameter's dtype in the kernel state, or None if no kernel reads it


def parameter(
    default: Any, rule: Rule, documentation: str, *, dtype: type | None = None, kw_only: bool = True
) -> Any:
    """Declare a parameter as a dataclass field, which makes it a constructor argument."""
    metadata = {"declaration": Declaration(default, rule, documentation, dtype)}
    return field(default=default, kw_only=kw_only, metadata=metadata)


def get_declarations(class_or_instance: Any) -> dict[str, Declaration]:
    """Return the parameter declarations of a dataclass or its instance, by name."""
    return {
        declared_field.name: declared_field.metadata["declaration"]
        for declared_field in fields(class_or_instance)
    }


def check_parameters(estimator: Any, rules: Mapping[str, Rule] | None = None) -> None:
    """Raise ValueError if a parameter violates `rules`, which default to the declared rules."""
    rules = rules or {
        name: declaration.rule for name, declaration in get_declarations(estimator).items()
    }
    for name, rule in rules.items():
        if not rule.accepts(value := getattr(estimator, name)):
            raise ValueError(
                f"The {name!r} parameter of {type(estimator).__name__} must be {rule.description}, "
                f"but is {value!r}."
            )


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def to_python_scalar(value: Any) -> Any:
    """Convert a real number to `int` or `float`, and any other NumPy scalar to its Python type.

    NumPy's scalars overflow silently, and most are not instances of `float`.
    """
    if _is_non_bool_instance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    return value.item() if isinstance(value, np.generic) else value
