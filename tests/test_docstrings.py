"""Every public name has a complete numpydoc docstring."""

import doctest
import inspect
import re
from pathlib import Path

import pytest
from numpydoc.docscrape import NumpyDocString

import accelboost
from accelboost import plot
from accelboost.docstrings import document_parameters
from accelboost.estimators.registry import ESTIMATORS

PUBLIC_OBJECTS = [getattr(module, name) for module in (accelboost, plot) for name in module.__all__]
PUBLIC_METHODS = {
    method: None
    for cls in ESTIMATORS
    for name, method in inspect.getmembers(cls, inspect.isfunction)
    if not name.startswith("_") and method.__module__.startswith("accelboost")
}


def get_qualname(obj):
    return obj.__qualname__


def get_documented_names(obj, section):
    """Return the entries of a docstring `section` that have a description, by name or else type."""
    entries = NumpyDocString(inspect.getdoc(obj))[section]
    return [entry.name or entry.type for entry in entries if "".join(entry.desc).strip()]


@pytest.mark.parametrize("obj", [*PUBLIC_OBJECTS, *PUBLIC_METHODS], ids=get_qualname)
def test_parameters_and_return_values_are_documented(obj):
    signature = inspect.signature(obj)
    assert NumpyDocString(inspect.getdoc(obj))["Summary"][0]
    arguments = [name for name in signature.parameters if name != "self"]
    is_result = obj is accelboost.CrossValidation  # users read it but never construct it
    assert get_documented_names(obj, "Attributes" if is_result else "Parameters") == arguments
    if inspect.isfunction(obj) and signature.return_annotation is not None:
        assert get_documented_names(obj, "Returns") or get_documented_names(obj, "Yields")
    assert ".md" not in obj.__doc__, "Docstrings must not refer to .md pages: pip omits them."


@pytest.mark.parametrize("estimator_class", ESTIMATORS, ids=get_qualname)
def test_fitted_attributes_are_documented(estimator_class):
    fitted = [
        name for name in dir(estimator_class) if name.endswith("_") and not name.startswith("_")
    ]
    assert get_documented_names(estimator_class, "Attributes") == fitted


@pytest.mark.parametrize("obj", [x for x in PUBLIC_OBJECTS if ">>>" in x.__doc__], ids=get_qualname)
def test_docstring_examples_pass(obj):
    example = doctest.DocTestParser().get_doctest(obj.__doc__, {}, obj.__name__, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > 0
    assert failed == 0


def test_local_parameter_description_overrides_shared_description():
    @document_parameters
    def weigh(X, y, unit="kg"):
        """Weigh the rows.

        Parameters
        ----------
        unit : str
            Of the result.
        y : list
            The parcels.
        """

    X, y, unit = NumpyDocString(weigh.__doc__)["Parameters"]
    assert X.type == "table of shape (n_rows, n_columns)"
    assert y == ("y", "list", ["The parcels."])
    assert unit == ("unit", "str, default='kg'", ["Of the result."])


def test_api_reference_lists_every_public_name():
    page = (Path(__file__).parents[1] / "docs" / "reference.md").read_text("utf-8")
    names = [f"{x.__name__}.{name}" for x in (accelboost, plot) for name in x.__all__]
    assert sorted(re.findall(r"~(\S+)", page)) == sorted(names)
