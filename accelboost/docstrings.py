"""Completes numpydoc docstrings, so that shared parameters are described only once."""

import inspect
import re
from collections.abc import Callable, Mapping
from textwrap import fill
from typing import Any, NamedTuple

SHARED_ARGUMENTS = """
X : table of shape (n_rows, n_columns)
    An array, a sparse matrix, a dataframe, a lazy table, a list of dicts or a `BinnedTable`. It
    may contain text, dates and missing values. After `fit`, named columns are matched by name.
y : array-like of shape (n_rows,) or (n_rows, n_outputs)
    The target of each row. `fit` also accepts the name of its column in `X`.
sample_weight : array-like of shape (n_rows,)
    The weight of each row. Rows with zero weight are excluded.
groups : array-like of shape (n_rows,)
    The group id of each row, such as a customer id, in any order. The rows of one group are held
    out together, so that the model is tuned for unseen groups.
offset : array-like of shape (n_rows,) or (n_rows, n_outputs)
    A value added to each row's raw score, before the inverse link function. For counts, it is the
    logarithm of the exposure.
X_val : table of shape (n_validation_rows, n_columns)
    Validation rows, scored after each round for `validation_score_` and early stopping.
y_val : array-like
    As `y`, for the rows of `X_val`.
sample_weight_val : array-like
    As `sample_weight`, for the rows of `X_val`.
groups_val : array-like
    As `groups`, for the rows of `X_val`.
offset_val : array-like
    As `offset`, for the rows of `X_val`. Pass both or neither.
model : estimator
    A fitted accelboost estimator.
ax : matplotlib.axes.Axes
    The axes to draw on. `None` creates a new figure.
"""
SECTIONS = ("Parameters", "Attributes", "Returns", "Yields", "Raises", "Notes", "Examples")

_HEADING = re.compile(rf"^({'|'.join(SECTIONS)})\n-+\n", re.MULTILINE)
_ENTRY = re.compile(r"^(\w+) : (.+)((?:\n {4}.+)+)", re.MULTILINE)


class Entry(NamedTuple):
    """The numpydoc entry of a parameter or an attribute."""

    type_name: str
    description: str
    default: Any = inspect.Parameter.empty

    def format(self, name: str) -> str:
        """Return the entry for `name` as wrapped numpydoc text."""
        default = "" if self.default is inspect.Parameter.empty else f", default={self.default!r}"
        indent = " " * 4
        description = fill(
            self.description,
            84,
            initial_indent=indent,
            subsequent_indent=indent,
            break_on_hyphens=False,
        )
        return f"{name}{self.type_name and ' : '}{self.type_name}{default}\n{description}"


def document_parameters[Function: Callable[..., Any]](function: Function) -> Function:
    """Complete the Parameters section of `function` with the shared parameters and the defaults.

    Its docstring needs to describe only the parameters that are not in SHARED_ARGUMENTS.
    """
    _, sections = _split_docstring(function)
    entries_by_name = _SHARED_ENTRIES | _parse_entries(sections.get("Parameters", ""))
    arguments = {
        name: entries_by_name[name]._replace(default=argument.default)
        for name, argument in inspect.signature(function).parameters.items()
        if name in entries_by_name
    }
    write_sections(function, Parameters=arguments)
    return function


def write_sections(target: Any, **new_sections: Mapping[str, Entry]) -> None:
    """Set `new_sections` in the docstring of a class or a function, in numpydoc's order."""
    summary, sections = _split_docstring(target)
    for title, entries in new_sections.items():
        sections[title] = "\n".join(entry.format(name) for name, entry in entries.items())
    parts = [
        f"{heading}\n{'-' * len(heading)}\n{sections[heading]}"
        for heading in SECTIONS
        if sections.get(heading)
    ]
    target.__doc__ = "\n\n".join([summary, *parts])


def _split_docstring(target: Any) -> tuple[str, dict[str, str]]:
    """Return the text before the first section of a docstring, and its sections by title."""
    summary, *rest = (part.strip() for part in _HEADING.split(inspect.getdoc(target) or ""))
    return summary, dict(zip(rest[::2], rest[1::2], strict=True))


def _parse_entries(section: str) -> dict[str, Entry]:
    """Return the entries of a numpydoc section, by name."""
    matches = _ENTRY.findall(section)
    return {
        name: Entry(type_name, " ".join(description.split()))
        for name, type_name, description in matches
    }


_SHARED_ENTRIES = _parse_entries(SHARED_ARGUMENTS)
