"""Translates a PTX module to C, with one C function for each PTX function."""

from . import ptx
from .instructions import SYNCHRONIZING_OPCODES, Operation, Scope, mangle_name


def translate_module(module, checked, registers):
    """Return the C source of a library that exports `kernels` and `costs`; see c/device.h.

    `checked` routes memory accesses through the checker. `registers` is the count per thread.
    """
    scope, windows = Scope(checked), []
    lines = ['#include "instructions.h"']
    lines += [
        _emit_declaration(variable, scope, windows, "static ") for variable in module.variables
    ]
    lines += [_emit_signature(function) + ";" for function in module.functions]
    defined = [function for function in module.functions if function.body is not None]
    for function in defined:
        lines += _emit_function(function, scope, windows)

    kernels = [function for function in defined if function.is_kernel]
    common_fields = {
        "checked": int(checked),
        "synchronizes": int(any(map(_has_synchronization, defined))),
        "registers": registers,
        "n_windows": len(windows),
        "window_bytes": "window_bytes",
        "image_start": "__ehdr_start",
        "image_stop": "_end",
    }
    entries = [
        _emit_kernel_entry(kernel, index, common_fields) for index, kernel in enumerate(kernels)
    ]
    lines += [
        f"static const int window_bytes[] = {{{', '.join(map(str, windows))}}};",
        f'__attribute__((visibility("protected"))) struct costs costs[{len(kernels) + 1}];',
        f"struct kernel kernels[] = {{{' '.join(entries)} {{0}}}};",
    ]
    return "\n".join(lines)


def _has_synchronization(function):
    instructions = [
        statement for statement in function.body if isinstance(statement, ptx.Instruction)
    ]
    return any(instruction.name in SYNCHRONIZING_OPCODES for instruction in instructions)


def _emit_kernel_entry(kernel, index, common_fields):
    fields = common_fields | {
        "name": f'"{kernel.name}"',
        "run": mangle_name(kernel.name),
        "parameter_bytes": sum(parameter.n_bytes for parameter in kernel.parameters),
        "costs": f"&costs[{index}]",
    }
    return "{" + ", ".join(f".{name} = {value}" for name, value in fields.items()) + "},"


def _emit_declaration(variable, scope, windows, storage=""):
    """Add `variable` to `scope`, and return its C declaration.

    A shared variable has no declaration; its size is appended to `windows` instead.
    """
    if variable.space == "shared":
        scope.symbols[variable.name] = f"(execution.shared + {len(windows)} * WINDOW_BYTES)"
        windows.append(variable.n_bytes)
        return ""
    name, bits = mangle_name(variable.name), ptx.get_bit_width(variable.ptx_type)
    scope.symbols[variable.name] = f"(u64){name}"
    values = f" = {{{', '.join(map(scope.read_bits, variable.values))}}}" if storage else ""
    count = max(variable.n_bytes * 8 // bits, 1)
    return f"{storage}u{bits} {name}[{count}] __attribute__((aligned(16))){values};"


def _emit_signature(function):
    """Return the C signature of `function`.

    A device function takes the address of each parameter. A kernel reads them from `execution`.
    """
    names = [f"u64 {mangle_name(parameter.name)}" for parameter in function.parameters]
    parameters = "void" if function.is_kernel else ", ".join(names)
    return f"static void {mangle_name(function.name)}({parameters})"


def _emit_function(function, scope, windows):
    for index, parameter in enumerate(function.parameters):
        address = f"(u64)execution.parameters[{index}]" if function.is_kernel else None
        scope.symbols[parameter.name] = address or mangle_name(parameter.name)
    scope.jump_tables = {
        statement.name: statement.labels
        for statement in function.body
        if isinstance(statement, ptx.JumpTable)
    }
    statements = [_emit_statement(statement, scope, windows) for statement in function.body]
    return [
        _emit_signature(function),
        "{ register u64 executed = 0; int carry = 0;",
        *statements,
        "}",
    ]


def _emit_statement(statement, scope, windows):
    match statement:
        case ptx.Instruction():
            return Operation(statement, scope).to_c()
        case ptx.Variable():
            return _emit_declaration(statement, scope, windows)
        case ptx.Registers(names):
            return f"u64 {', '.join(map(mangle_name, names))};"
        case ptx.Label(name):
            return f"{mangle_name(name)}:;"
        case ptx.Brace(text):
            return text
        case ptx.JumpTable():
            return ""
