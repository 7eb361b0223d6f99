"""Parses the subset of PTX that NVVM and NVRTC emit for accelboost's and CuPy's kernels."""

import re
from typing import NamedTuple

TYPES = {f"{prefix}{bits}" for prefix in "bus" for bits in (8, 16, 32, 64)} | {"f16", "f32", "f64"}


def get_bit_width(ptx_type):
    """Return the width in bits of a PTX type, such as "u32"."""
    return 8 if ptx_type == "pred" else int(ptx_type[1:])


class Variable(NamedTuple):
    """A variable or parameter declaration in a state space, such as "shared"."""

    space: str
    ptx_type: str
    name: str
    n_bytes: int  # 0 for dynamic shared memory
    values: list[str]


class Registers(NamedTuple):
    """A `.reg` declaration."""

    names: list[str]


class Label(NamedTuple):
    """A branch target."""

    name: str


class JumpTable(NamedTuple):
    """A `.branchtargets` list, for indirect branches."""

    name: str
    labels: list[str]


class Brace(NamedTuple):
    """The opening or closing brace of a nested scope."""

    text: str


class Instruction(NamedTuple):
    """An instruction, with its line number in the PTX and its guard predicate."""

    line: int
    guard: str | None
    name: str
    modifiers: list[str]
    operands: list[str]


class Function(NamedTuple):
    """A kernel (`.entry`) or a device function (`.func`)."""

    name: str
    is_kernel: bool
    parameters: list[Variable]  # return parameters first
    body: list | None  # None if it is only declared


class Module(NamedTuple):
    """The top-level declarations of a PTX file."""

    variables: list[Variable]
    functions: list[Function]


_IGNORED = re.compile(
    r"//.*|^[ \t]*\.(?:version|target|address_size|file|loc)\b.*|\.pragma[^;]*;", re.MULTILINE
)
_VARIABLE = re.compile(
    r"""\.(?P<space>param|shared|local|global|const) \s+ (?:\.align\s+\d+\s+)?
        \.(?P<type>\w+) \s+ (?:\.ptr\s+(?:\.\w+\s+)?\.align\s+\d+\s+)?
        (?P<name>[\w$%]+) \s* (?:\[(?P<count>\d*)\])? \s* (?:=\s*(?P<values>.*))?""",
    re.DOTALL | re.VERBOSE,
)
_FUNCTION = re.compile(
    r"""[^;{=]*? \.(?P<role>entry|func) \s* (?:\((?P<results>[^)]*)\))? \s* (?P<name>[\w$]+) \s*
        (?:\((?P<parameters>[^)]*)\))? [^;{]* (?P<end>[;{])""",
    re.VERBOSE,
)
_STATEMENT = re.compile(
    r"""\s* (?: (?P<brace>[{}])
              | (?P<table>[\w$]+): \s* \.branchtargets (?P<targets>[^;]*);
              | (?P<label>[\w$]+):(?!:)
              | (?P<text>[^;]+); )""",
    re.VERBOSE,
)
_INSTRUCTION = re.compile(r"(?:@(\S+)\s+)?([\w.:]+)\s*(.*)", re.DOTALL)
_ITEM = re.compile(r"(?:\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,])+")


def split_items(text):
    """Split `text` at the commas that are outside brackets."""
    return [item.strip() for item in _ITEM.findall(text or "") if item.strip()]


def split_bracketed(text):
    """Return the items of a list in braces or parentheses, or else `[text]`."""
    return split_items(text[1:-1]) if text[0] in "{(" else [text]


def find_kernel_names(text):
    return re.findall(r"\.entry\s+([\w$]+)", text)


def parse_module(text):
    text = _IGNORED.sub("", text).rstrip()
    module, position = Module([], []), 0
    while position < len(text):
        if head := _FUNCTION.match(text, position):
            body, position = (
                _parse_body(text, head.end()) if head["end"] == "{" else (None, head.end())
            )
            parameters = list(
                map(_parse_variable, split_items(head["results"]) + split_items(head["parameters"]))
            )
            function = Function(head["name"], head["role"] == "entry", parameters, body)
            module.functions.append(function)
        else:
            end = text.index(";", position)
            module.variables.append(_parse_variable(text[position:end]))
            position = end + 1
    return module


def _parse_variable(text):
    match = _VARIABLE.search(text)
    count = 1 if match["count"] is None else int(match["count"] or 0)
    values = re.sub(r"generic\(([^)]*)\)", r"\1", (match["values"] or "0").strip())
    n_bytes = count * get_bit_width(match["type"]) // 8
    return Variable(match["space"], match["type"], match["name"], n_bytes, split_bracketed(values))


def _parse_body(text, position):
    """Return the statements up to the function's closing brace, and the position after it."""
    statements, depth, line = [], 1, text.count("\n", 0, position) + 1
    while True:
        match = _STATEMENT.match(text, position)
        line += text.count("\n", position, match.end())
        position = match.end()
        depth += {"{": 1, "}": -1, None: 0}[match["brace"]]
        if depth == 0:
            return statements, position
        statements.append(_parse_statement(match, line))


def _parse_statement(match, line):
    if match["brace"]:
        return Brace(match["brace"])
    if match["table"]:
        return JumpTable(match["table"], split_items(match["targets"]))
    if match["label"]:
        return Label(match["label"])
    text = match["text"].strip()
    if text.startswith(".reg"):
        return _parse_registers(text)
    if text.startswith("."):
        return _parse_variable(text)
    guard, opcode, operands = _INSTRUCTION.fullmatch(text).groups()
    name, *modifiers = (component.partition("::")[0] for component in opcode.split("."))
    return Instruction(line, guard, name, modifiers, split_items(operands))


def _parse_registers(text):
    names = []
    for item in split_items(re.sub(r"\.reg\s*\.\w+", "", text)):
        stem, _, count = item.rstrip(">").partition("<")
        names += [f"{stem}{index}" for index in range(int(count))] if count else [stem]
    return Registers(names)
