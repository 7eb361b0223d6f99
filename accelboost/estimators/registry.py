"""The decorator that turns a class with declared parameters into a public estimator."""

import inspect
from dataclasses import dataclass
from typing import Any, dataclass_transform

from ..docstrings import Entry, write_sections
from ..parameters import Declaration, get_declarations

ESTIMATORS: list[Any] = []  # the classes that `load` can instantiate


@dataclass_transform(kw_only_default=True, eq_default=False)
def register_estimator[Estimator](cls: type[Estimator]) -> type[Estimator]:
    """Add `cls` to `ESTIMATORS`, and generate its constructor and its docstring's sections."""
    dataclass(kw_only=True, eq=False, repr=False)(cls)
    constructor = vars(cls)["__init__"]
    signature, order = inspect.signature(constructor), ["self", *_sort_declarations(cls)]
    arguments = sorted(
        signature.parameters.values(),
        key=lambda argument: (argument.kind, order.index(argument.name)),
    )
    constructor.__signature__ = signature.replace(parameters=arguments)
    write_sections(
        cls, Parameters=_make_parameter_entries(cls), Attributes=_make_attribute_entries(cls)
    )
    cls.__module__ = "accelboost"  # keeps private module paths out of pickles
    ESTIMATORS.append(cls)
    return cls


def _sort_declarations(cls: type) -> dict[str, Declaration]:
    """Return the declarations in MRO order: the class's own first, and the common ones last."""
    declared = get_declarations(cls)
    names = (name for base in cls.__mro__ for name in inspect.get_annotations(base))
    return {name: declared[name] for name in names if name in declared}


def _make_parameter_entries(cls: type) -> dict[str, Entry]:
    """Return the entries of the docstring's Parameters section, in signature order."""
    entries = {
        name: Entry(
            declaration.rule.short_description, declaration.documentation, declaration.default
        )
        for name, declaration in get_declarations(cls).items()
    }
    return {name: entries[name] for name in inspect.signature(cls).parameters}


def _make_attribute_entries(cls: type) -> dict[str, Entry]:
    """Return the entries of the Attributes section: properties with a trailing underscore."""
    return {
        name: Entry("", " ".join((member.__doc__ or "").split()))
        for name, member in inspect.getmembers(cls, inspect.isdatadescriptor)
        if name.endswith("_") and not name.startswith("_")
    }
