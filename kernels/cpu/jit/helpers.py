"""Compiles the functions that kernels call to LLVM IR only.

A `numba.njit` function is optimised and assembled on its own, again inside each caller, and again
for each literal argument. That is a third of the time of a first fit, so helpers defer both steps
to the kernel that they are linked into.
"""

from functools import cache, partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, compiler
from numba.core.datamodel import ArgPacker, default_manager, models
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from ...jit.compiler import Function
from .bounds import BOUNDS_CHECK, abort_if
from .instructions import I64
from .pipeline import IROnlyLibrary, KernelPipeline

_TASK_TYPE = ir.FunctionType(ir.VoidType(), [I64] * 4)
_WORK_RANGE_TYPE = types.UniTuple(types.int64, 3)


class _NamedTupleModelManager:
    """A data model manager that passes a named tuple as one argument.

    Numba would flatten it into every field of each of its arrays.
    """

    def lookup(self, numba_type: Any) -> Any:
        model = default_manager.lookup(numba_type)
        if isinstance(numba_type, types.BaseNamedTuple):
            return models.PrimitiveModel(default_manager, numba_type, model.get_value_type())
        return model


@cache
def _get_target_context() -> Any:
    """Return Numba's CPU target context, with named tuples passed as single arguments."""
    return cpu_target.target_context.subtarget(
        get_arg_packer=partial(ArgPacker, _NamedTupleModelManager())
    )


@cache
def _compile_to_ir(function: Function, argument_types: tuple[Any, ...]) -> Any:
    """Compile `function` for `argument_types` to unoptimised LLVM IR."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model, flags.boundscheck = "numpy", BOUNDS_CHECK
    typing, target = cpu_target.typing_context, _get_target_context()
    library = IROnlyLibrary(target.codegen(), function.__qualname__)
    return compiler.compile_extra(
        typing, target, function, argument_types, None, flags, {}, library, KernelPipeline
    )


def _emit_call(context: Any, builder: Any, callee: Any, values: Any) -> Any:
    """Emit a call to `callee` and link its IR. Errors abort under bounds checking only."""
    context.active_code_library.add_linking_library(callee.library)
    status, result = _get_target_context().call_internal_no_propagate(
        builder, callee.fndesc, callee.signature, values
    )
    if BOUNDS_CHECK:
        abort_if(builder, status.is_error, callee.fndesc.qualname)
    return result


def make_helper(function: Function) -> Function:
    """Wrap `function` as an intrinsic that compiled code can call."""

    @intrinsic
    def call_helper(typing: Any, *raw_types: Any) -> Any:
        argument_types = tuple(map(types.unliteral, raw_types))
        callee = _compile_to_ir(function, argument_types)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return _emit_call(context, builder, callee, cgutils.unpack_tuple(builder, values[0]))

        return callee.signature.return_type(types.StarArgTuple.from_types(argument_types)), emit

    return call_helper


def make_task_binder(task: Function) -> Function:
    """Return an intrinsic `bind(arguments)` that prepares `task(work_range, *arguments)`.

    It returns the entry point and argument addresses for `call_task`. The arguments are stored in
    the stack frame of the caller of `bind`, which must outlive every call of the task.
    """

    @intrinsic
    def bind(typing: Any, arguments: Any) -> Any:
        callee = _compile_to_ir(task, (_WORK_RANGE_TYPE, *map(types.unliteral, arguments)))

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            arguments_pointer = cgutils.alloca_once_value(builder, values[0])
            entry = ir.Function(builder.module, _TASK_TYPE, builder.module.get_unique_name("task"))
            entry.linkage = "internal"
            entry_builder = ir.IRBuilder(entry.append_basic_block())
            loaded_arguments = entry_builder.load(
                entry_builder.inttoptr(entry.args[0], arguments_pointer.type)
            )
            work_range = context.make_tuple(entry_builder, _WORK_RANGE_TYPE, entry.args[1:])
            _emit_call(
                context,
                entry_builder,
                callee,
                [work_range, *cgutils.unpack_tuple(entry_builder, loaded_arguments)],
            )
            entry_builder.ret_void()
            addresses = [builder.ptrtoint(entry, I64), builder.ptrtoint(arguments_pointer, I64)]
            return context.make_tuple(builder, signature.return_type, addresses)

        return types.UniTuple(types.int64, 2)(arguments), emit

    return bind


@intrinsic
def call_task(typing: Any, entry: Any, arguments: Any, work_range: Any) -> Any:
    """Call the task at address `entry`, with `work_range` and the tuple at address `arguments`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        function = builder.inttoptr(values[0], _TASK_TYPE.as_pointer())
        builder.call(function, [values[1], *cgutils.unpack_tuple(builder, values[2], 3)])

    return types.void(types.int64, types.int64, _WORK_RANGE_TYPE), emit
