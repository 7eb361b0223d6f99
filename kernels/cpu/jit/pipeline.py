"""Numba's compiler pipeline, without the passes that kernels do not need.

Kernels have no closures, array expressions or reference counts, and compile faster without the
passes for those.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from numba.core import codegen, types
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.typed_passes import IRLegalization, NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes

from ...compile_message import print_compile_message
from ...jit.indices import make_indices_unsigned
from ...jit.interrupts import deliver_interrupts
from .bounds import BOUNDS_CHECK


@register_pass(mutates_CFG=False, analysis_only=False)
class UnsignedIndices(FunctionPass):
    """A pass that types array indices as unsigned, which removes the wraparound checks."""

    _name = "accelboost_unsigned_indices"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        make_indices_unsigned(state.calltypes)
        return True


class _SinglePassLibrary(codegen.JITCodeLibrary):
    """A code library that is optimised only once, after its helpers are linked in."""

    def add_linking_library(self, library: Any) -> None:
        """Link `library` and, if it is IR only, the libraries that it calls."""
        super().add_linking_library(library)
        if isinstance(library, IROnlyLibrary):
            self._linking_libraries += library._linking_libraries

    def _optimize_functions(self, module: Any) -> None:
        """Skip the per-function passes, and only set the data layout."""
        module.data_layout = self._final_module.data_layout

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager(opt=0 if BOUNDS_CHECK else 2)
        passes.run(self._final_module, builder)


class IROnlyLibrary(_SinglePassLibrary):
    """LLVM IR that is never assembled itself, only linked into a kernel with its callees."""

    def finalize(self) -> None:
        """Mark the library as finalized, without optimising or assembling it."""
        self._finalized = True


_numba_get_call_type = types.BaseFunction.get_call_type


@cache
def _resolve_call_type(function: Any, context: Any, args: Any, keywords: Any) -> Any:
    return _numba_get_call_type(function, context, args, dict(keywords))


def _get_cached_call_type(function: Any, context: Any, args: Any, keywords: Any) -> Any:
    """Resolve a call's signature through a cache. Replaces `BaseFunction.get_call_type`."""
    return _resolve_call_type(function, context, tuple(args), tuple(dict(keywords).items()))


@contextmanager
def _speed_up_compilation() -> Iterator[None]:
    """Cache call type resolution and disable garbage collection, within the context.

    Numba resolves an operator's type at every use, and the collector repeatedly scans live objects.
    Together they take a tenth of the compilation time. Numba's compiler lock is held, so no
    other code is compiled with these changes.
    """
    was_gc_enabled, original_get_call_type = gc.isenabled(), types.BaseFunction.get_call_type
    gc.disable()
    types.BaseFunction.get_call_type = _get_cached_call_type
    try:
        yield
    finally:
        types.BaseFunction.get_call_type = original_get_call_type
        if was_gc_enabled:
            gc.enable()


class KernelPipeline(CompilerBase):
    """The compiler for kernels and their helpers."""

    def compile_extra(self, function: Any) -> Any:
        deliver_interrupts()
        print_compile_message()
        if self.state.library is None:
            self.state.library = _SinglePassLibrary(
                self.state.targetctx.codegen(), function.__qualname__
            )
            self.state.library.enable_object_caching()
        with _speed_up_compilation():
            return super().compile_extra(function)

    def define_pipelines(self) -> list[Any]:
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(UnsignedIndices, NopythonRewrites)
        unused_passes = (InlineClosureLikes, NopythonRewrites, IRLegalization)
        passes.passes[:] = [
            compiler_pass
            for compiler_pass in passes.passes
            if compiler_pass[0] not in unused_passes
        ]
        passes.finalize()
        return [passes]
