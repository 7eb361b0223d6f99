"""Compiles Python functions, together with the functions that they call, for one target."""

import hashlib
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from . import scalar_api
from .primitives import get_thread_range

type Function = Any

_SUBSCRIPTS = {"r": "[row]", "b": "[0]", "n": ""}


class DerivedGlobal(NamedTuple):
    """A global that compiled code resolves to `derive(linked)`, with `function` linked first."""

    function: Function
    derive: Callable[[Function], Any]


class Compiler:
    """Links functions against one target's primitives, and caches the compiled helpers."""

    def __init__(self, jit: Callable[[Function], Function], overrides: Mapping[Function, Function]):
        """Store `jit`, which compiles a helper, and the target's `overrides` of the primitives."""
        self._jit = jit
        self._overrides = overrides
        self._compiled: dict[Any, Any] = {}

    def link(self, function: Function, **extra_globals: Function) -> Function:
        """Return a copy of `function` whose globals refer to compiled helpers.

        `extra_globals` add to or replace the function's own globals.
        """
        global_scope = {**function.__globals__, **extra_globals}
        for name in function.__code__.co_names:
            if global_scope.get(name, function) is not function:
                global_scope[name] = self._compile(global_scope[name])
        linked = FunctionType(function.__code__, global_scope, function.__name__)
        linked.__qualname__ = function.__qualname__
        vars(linked)["is_linked"] = True
        return linked

    def _compile(self, value: Any) -> Any:
        """Return the cached compiled form of a global, or `value` if it needs no compilation."""
        if not (isinstance(value, FunctionType | DerivedGlobal) or value is scalar_api):
            return value
        if value not in self._compiled:
            self._compiled[value] = self._build(self._overrides.get(value, value))
        return self._compiled[value]

    def _build(self, value: Any) -> Any:
        """Compile a helper function, a `DerivedGlobal` global or the `scalar_api` module."""
        if isinstance(value, DerivedGlobal):
            return value.derive(self.link(value.function))
        if value is scalar_api:
            namespace = ModuleType(value.__name__)
            vars(namespace).update(
                {attribute: self._compile(getattr(value, attribute)) for attribute in value.__all__}
            )
            return namespace
        return self._jit(self.link(value)) if isinstance(value, FunctionType) else value


@cache
def get_source_digest() -> str:
    """Return a hash of all kernel source files, for use in cache keys.

    Numba invalidates its cache only when a kernel's own file changes, so the kernel's name includes
    this hash to cover the other files.
    """
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


@cache
def fuse_elementwise(step: Function, n_outputs: int, input_kinds: str) -> Function:
    """Generate a portable kernel that applies the element-wise function `step` to each row.

    The kernel's signature is `(work_range, *outputs, *inputs)`. `input_kinds` has one character per
    input: "r" is an array with one value per row, "b" is a one-element array to broadcast, and "n"
    is a scalar. A digit means that the input aliases the output with that index. The compiler
    vectorizes the loop only if such aliasing is explicit.
    """
    outputs = [f"output{index}" for index in range(n_outputs)]
    inputs = [f"input{index}" for index in range(len(input_kinds))]
    values = [
        f"output{input_kind}[row]" if input_kind.isdigit() else name + _SUBSCRIPTS[input_kind]
        for name, input_kind in zip(inputs, input_kinds, strict=True)
    ]
    name = f"{step.__qualname__.replace('.', '_')}_{input_kinds}"
    source = (
        f"def {name}(work_range, {', '.join(outputs + inputs)}):\n"
        f"    for row in get_thread_range(work_range, len(output0)):\n"
        f"        {'[row], '.join(outputs)}[row] = step(xp, {', '.join(values)})\n"
    )
    global_scope = {
        "__name__": step.__module__,
        "get_thread_range": get_thread_range,
        "step": step,
        "xp": scalar_api,
    }
    exec(compile(source, step.__code__.co_filename, "exec"), global_scope)
    return global_scope[name]
