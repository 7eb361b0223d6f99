"""Translates one PTX instruction to C.

Every register is a u64, which each instruction casts to its type. An unsupported instruction raises
NotImplementedError, so it is never mistranslated silently.
"""

import re
from dataclasses import dataclass, field

from .ptx import TYPES, get_bit_width, split_bracketed

SYNCHRONIZING_OPCODES = {"bar", "barrier", "shfl", "vote"}

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
_COMPARISONS = {
    **{"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="},
    **{"lo": "<", "ls": "<=", "hi": ">", "hs": ">="},
}
_ATOMICS = {
    **{name: f"old {_OPERATORS[name]} operand" for name in ("add", "and", "or", "xor")},
    "max": "old > operand ? old : operand",
    "min": "old < operand ? old : operand",
    "exch": "operand",
    "cas": "old == operand ? replacement : old",
}
_FUNCTIONS = {
    "rcp": "1 / ",
    "rsqrt": "1 / __builtin_sqrt",
    "ex2": "__builtin_exp2",
    "lg2": "__builtin_log2",
    **{name: f"__builtin_{name}" for name in ("sqrt", "sin", "cos", "tanh")},
}
_TO_INTEGER = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_FLOAT_CLASS_TESTS = {
    "finite": "isfinite",
    "infinite": "isinf",
    "notanumber": "isnan",
    "normal": "isnormal",
}

_EMITTERS = {}


def register_emitter(*names):
    """Return a decorator that registers a function from `Operation` to C for opcodes `names`."""

    def register(emitter):
        _EMITTERS.update(dict.fromkeys(names, emitter))
        return emitter

    return register


def mangle_name(name):
    """Return a valid C identifier for the PTX identifier `name`."""
    return "_" + re.sub(r"\W", lambda match: f"_{ord(match[0]):x}", name)


def get_c_type(ptx_type):
    return "u8" if ptx_type == "pred" else ptx_type.replace("b", "u")


@dataclass
class Scope:
    """The symbols of a module under translation, and the C expressions that access operands."""

    checked: bool  # whether accesses to memory go through the checker
    symbols: dict[str, str] = field(default_factory=dict)  # the address of each variable
    jump_tables: dict[str, list[str]] = field(default_factory=dict)

    def read_bits(self, operand):
        """Return the C expression for `operand` as a u64."""
        if operand.startswith("!"):
            return f"!{self.read_bits(operand[1:])}"
        if match := re.fullmatch(r"%(n?tid|n?ctaid)\.([xyz])", operand):
            return f"execution.{match[1]}[{'xyz'.index(match[2])}]"
        if re.match(r"0[fFdD]", operand):
            return f"0x{operand[2:]}ul"
        if re.match(r"-?\d", operand):
            return f"({operand.rstrip('U')}ul)"
        if match := re.fullmatch(r"(.+?)\s*\+\s*(-?\d+)", operand):
            return f"({self.read_bits(match[1])} + {match[2]})"
        special = {
            "%laneid": "LANE",
            "%dynamic_smem_size": "execution.shared_bytes",
            "WARP_SZ": "WARP_SIZE",
        }
        return special.get(operand) or self.symbols.get(operand) or mangle_name(operand)

    def read_operand(self, operand, ptx_type):
        """Return the C expression for `operand` as a value of `ptx_type`."""
        if ptx_type[0] == "f":
            return f"AS_FLOAT({ptx_type}, {self.read_bits(operand)})"
        return f"(({get_c_type(ptx_type)}){self.read_bits(operand)})"

    def assign_register(self, register, ptx_type, value):
        """Return the C statement that stores `value`, of `ptx_type`, in `register`."""
        if register == "_":
            return ""
        if ptx_type[0] == "f":
            width = get_bit_width(ptx_type)
            return f"{mangle_name(register)} = AS_BITS({ptx_type}, u{width}, {value});"
        return f"{mangle_name(register)} = ({get_c_type(ptx_type)})({value});"


class Operation:
    """An instruction in its scope. `op[i]` is operand `i`, read as the instruction's type."""

    def __init__(self, instruction, scope):
        self.line, self.guard, self.name, self.modifiers, self.operands = instruction
        self.scope = scope
        self.ptx_types = [
            modifier for modifier in self.modifiers if modifier in TYPES or modifier == "pred"
        ]
        self.ptx_type = self.ptx_types[-1] if self.ptx_types else "b32"
        self.width = get_bit_width(self.ptx_type)
        self.is_float, self.is_signed = self.ptx_type[0] == "f", self.ptx_type[0] == "s"

    def __getitem__(self, index):
        return self.read_operand(index, self.ptx_type)

    def read_operand(self, index, ptx_type):
        return self.scope.read_operand(self.operands[index], ptx_type)

    def read_unsigned(self, index):
        return self.read_operand(index, f"u{self.width}")

    def assign_result(self, value, ptx_type=None):
        """Return the C statement that stores `value` in the destination, which is operand 0."""
        return self.scope.assign_register(self.operands[0], ptx_type or self.ptx_type, value)

    def find_modifier(self, *modifiers):
        """Return the first of `modifiers` that the instruction has, or None."""
        return next((modifier for modifier in modifiers if modifier in self.modifiers), None)

    def get_builtin(self, name):
        return f"__builtin_{name}{'f' if self.ptx_type == 'f32' else ''}"

    def raise_unsupported(self):
        opcode = ".".join([self.name, *self.modifiers])
        raise NotImplementedError(f"Unsupported PTX instruction {opcode} at line {self.line}.")

    def to_c(self):
        """Return the C statement, with its guard predicate and its instruction count."""
        if self.name not in _EMITTERS or self.find_modifier("f16x2", "bf16", "bf16x2", "b128"):
            self.raise_unsupported()
        code = f"{{ {_EMITTERS[self.name](self)} }}"
        if self.guard:
            code = f"if ({self.scope.read_operand(self.guard, 'pred')}) {code}"
        is_free = self.name in ("mov", "cvta") or self.find_modifier("param")
        return code if is_free else f"executed++; {code}"


# Moves and conversions


@register_emitter("mov")
def _emit_move(op):
    targets, sources = map(split_bracketed, op.operands)
    if len(sources) > 1:
        size = op.width // len(sources)
        fields = [op.scope.read_operand(source, f"u{size}") for source in sources]
        return op.assign_result(
            " | ".join(f"(u64){component} << {i * size}" for i, component in enumerate(fields))
        )
    if op.ptx_type == "pred":
        return op.assign_result(f"!!{op.scope.read_bits(sources[0])}")
    size = op.width // len(targets)
    fields = [
        op.scope.assign_register(target, f"u{size}", f"packed >> {i * size}")
        for i, target in enumerate(targets)
    ]
    return f"u64 packed = {op.scope.read_bits(sources[0])}; {' '.join(fields)}"


@register_emitter("selp")
def _emit_select(op):
    return op.assign_result(
        f"{op.read_operand(3, 'pred')} ? {op.read_unsigned(1)} : {op.read_unsigned(2)}", "u64"
    )


@register_emitter("cvt")
def _emit_conversion(op):
    (target, source), value = op.ptx_types, op[1]
    if rounding := op.find_modifier(*_TO_INTEGER):
        value = f"__builtin_{_TO_INTEGER[rounding]}({value})"
    if source[0] == "f" and target[0] != "f":
        return _emit_float_to_integer(op, value, target, source)
    if op.find_modifier("sat") and target[0] != "f":
        op.raise_unsupported()
    return op.assign_result(
        _apply_float_modifiers(op, f"({get_c_type(target)}){value}", target), target
    )


def _emit_float_to_integer(op, value, target, source):
    """Return a saturating conversion of `value` from type `source` to type `target`."""
    bits = get_bit_width(target)
    low = -(2 ** (bits - 1)) if target[0] == "s" else 0
    high = low + 2**bits - 1
    from_nan = 2 ** (bits - 1) if 64 in (bits, get_bit_width(source)) else 0
    clamped = f"x <= {low}.0 ? {low % 2**64}ul : x >= {high}.0 ? {high}ul : (u64)({target})x"
    return f"f64 x = {value}; " + op.assign_result(f"x != x ? {from_nan}ul : {clamped}", target)


# Memory. All state spaces share one address space.


@register_emitter("cvta")
def _emit_address_conversion(op):
    return op.assign_result(op[1])


@register_emitter("isspacep")
def _emit_space_test(op):
    tests = {"shared": "IS_SHARED", "global": "!IS_SHARED"}
    test = tests.get(op.modifiers[0]) or op.raise_unsupported()
    return op.assign_result(f"{test}({op.read_operand(1, 'u64')})", "pred")


def _emit_pointer(op, index, count, access):
    """Return a declaration of `pointer` to the `count` elements that operand `index` addresses."""
    address = op.scope.read_bits(op.operands[index].strip("[] "))
    if op.find_modifier("shared"):
        address = f"(u64)(u32){address}"
    if op.scope.checked and not op.find_modifier("param", "local", "const"):
        address = f"check_access({address}, {count * op.width // 8}, {access}, {op.line})"
    return f"{op.ptx_type if op.is_signed else f'u{op.width}'} *pointer = (void *){address};"


@register_emitter("ld", "ldu")
def _emit_load(op):
    targets = split_bracketed(op.operands[0])
    loads = [
        op.scope.assign_register(target, "u64", f"pointer[{i}]") for i, target in enumerate(targets)
    ]
    if not op.find_modifier("param", "local", "const", "shared"):
        loads.append("execution.costs->global_loads++;")
    return _emit_pointer(op, 1, len(targets), "READ") + " ".join(loads)


@register_emitter("st")
def _emit_store(op):
    sources = split_bracketed(op.operands[1])
    stores = [f"pointer[{i}] = {op.scope.read_bits(source)};" for i, source in enumerate(sources)]
    return _emit_pointer(op, 0, len(sources), "WRITE") + " ".join(stores)


@register_emitter("atom", "red")
def _emit_atomic(op):
    address_index, c_type = int(op.name == "atom"), get_c_type(op.ptx_type)
    update = _ATOMICS[op.find_modifier(*_ATOMICS) or op.raise_unsupported()]
    return (
        f"{_emit_pointer(op, address_index, 1, 'ATOMIC')}"
        f"{c_type} old = *({c_type} *)pointer, "
        f"operand = {op[address_index + 1]}, replacement = {op[-1]};"
        f"*({c_type} *)pointer = {update};"
        "if (IS_SHARED(pointer)) execution.costs->shared_atomics++; "
        "else execution.costs->global_atomics++;"
        f"{op.assign_result('old') if address_index else ''}"
    )


@register_emitter("membar", "fence")
def _emit_fence(op):
    return ""


# Arithmetic


def _apply_float_modifiers(op, value, ptx_type):
    """Wrap the expression `value` in the instruction's rounding mode and saturation."""
    if rounding := op.find_modifier("rm", "rp", "rz"):
        value = f"ROUNDED({ptx_type}, ROUND_{rounding}, {value})"
    return f"__builtin_fmin(__builtin_fmax({value}, 0), 1)" if op.find_modifier("sat") else value


def _emit_float_arithmetic(op):
    if op.name in ("fma", "mad"):
        value = f"{op.get_builtin('fma')}({op[1]}, {op[2]}, {op[3]})"
    else:
        value = f"{op[1]} {_OPERATORS[op.name]} {op[2]}"
    return op.assign_result(_apply_float_modifiers(op, value, op.ptx_type))


@register_emitter("add", "sub", "addc", "subc")
def _emit_add(op):
    if op.is_float:
        return _emit_float_arithmetic(op)
    sign, takes_carry = _OPERATORS[op.name[:3]], op.name.endswith("c")
    if not (takes_carry or op.find_modifier("cc")):
        return op.assign_result(f"{op.read_unsigned(1)} {sign} {op.read_unsigned(2)}")
    carry_in = "carry" if takes_carry else 0
    total = f"(u128){op.read_unsigned(1)} {sign} {op.read_unsigned(2)} {sign} {carry_in}"
    store_carry = f"carry = total >> {op.width} & 1;" if op.find_modifier("cc") else ""
    return f"u128 total = {total}; {store_carry} {op.assign_result('total')}"


@register_emitter("mul", "mad", "fma")
def _emit_multiply(op):
    if op.is_float:
        return _emit_float_arithmetic(op)
    if op.find_modifier("cc", "sat"):
        op.raise_unsupported()
    ptx_type = f"{op.ptx_type[0]}{2 * op.width}" if op.find_modifier("wide") else op.ptx_type
    product = f"(u64){op[1]} * (u64){op[2]}"
    if op.find_modifier("hi"):
        product = f"(u64)(({op.ptx_type[0]}128){op[1]} * {op[2]} >> {op.width})"
    return op.assign_result(
        f"{product} + {op.read_operand(3, ptx_type)}" if op.name == "mad" else product, ptx_type
    )


@register_emitter("div", "rem")
def _emit_divide(op):
    """Return a division or remainder. Divisors of 0 and -1 must not trap, as they can on x86."""
    if op.is_float:
        return _emit_float_arithmetic(op)
    value, by_minus_one = f"{op[1]} / {op[2]}", f"-{op[1]}"
    if op.name == "rem":
        value, by_minus_one = f"{op[1]} % {op[2]}", 0
    if op.is_signed:
        value = f"{op[2]} == -1 ? {by_minus_one} : {value}"
    return op.assign_result(f"{op[2]} == 0 ? -1 : {value}")


@register_emitter("neg")
def _emit_negate(op):
    return op.assign_result(f"-{op[1]}")


@register_emitter("abs")
def _emit_abs(op):
    if op.is_float:
        return op.assign_result(f"{op.get_builtin('fabs')}({op[1]})")
    return op.assign_result(f"{op[1]} < 0 ? -{op[1]} : {op[1]}")


@register_emitter("min", "max")
def _emit_min_max(op):
    a, b = op[1], op[2]
    if not op.is_float:
        return op.assign_result(f"{a} {'<' if op.name == 'min' else '>'} {b} ? {a} : {b}")
    value = f"{op.get_builtin('f' + op.name)}({a}, {b})"
    return op.assign_result(
        f"__builtin_isunordered({a}, {b}) ? {a} + {b} : {value}"
        if op.find_modifier("NaN")
        else value
    )


@register_emitter("copysign")
def _emit_copysign(op):
    return op.assign_result(f"{op.get_builtin('copysign')}({op[2]}, {op[1]})")


@register_emitter(*_FUNCTIONS)
def _emit_math_function(op):
    return op.assign_result(
        _apply_float_modifiers(op, f"{_FUNCTIONS[op.name]}({op[1]})", op.ptx_type)
    )


# Bits


@register_emitter("and", "or", "xor")
def _emit_bitwise(op):
    return op.assign_result(f"{op[1]} {_OPERATORS[op.name]} {op[2]}")


@register_emitter("not")
def _emit_not(op):
    return op.assign_result(f"{'!' if op.ptx_type == 'pred' else '~'}{op[1]}")


@register_emitter("lop3")
def _emit_lop3(op):
    return op.assign_result(f"apply_truth_table({op[1]}, {op[2]}, {op[3]}, {op[4]})")


@register_emitter("shl", "shr")
def _emit_shift(op):
    count = op.read_operand(2, "u32")
    overflow_value = f"{op[1]} >> {op.width - 1}" if op.is_signed else 0
    shifted = f"(u64){op[1]} << {count}" if op.name == "shl" else f"{op[1]} >> {count}"
    return op.assign_result(f"{count} >= {op.width} ? {overflow_value} : {shifted}")


@register_emitter("shf")
def _emit_funnel_shift(op):
    count = f"({op[3]} & 31)" if op.find_modifier("wrap") else f"({op[3]} > 32 ? 32 : {op[3]})"
    pair = f"((u64){op[2]} << 32 | {op[1]})"
    return op.assign_result(
        f"{pair} << {count} >> 32" if op.find_modifier("l") else f"{pair} >> {count}"
    )


@register_emitter("bfe")
def _emit_bit_extract(op):
    first, count = op.read_operand(2, "u8"), op.read_operand(3, "u8")
    return op.assign_result(
        f"extract_bits({op[1]}, {first}, {count}, {op.width}, {int(op.is_signed)})"
    )


@register_emitter("bfi")
def _emit_bit_insert(op):
    return op.assign_result(
        f"insert_bits({op[1]}, {op[2]}, {op.read_operand(3, 'u8')}, {op.read_operand(4, 'u8')})"
    )


@register_emitter("prmt")
def _emit_byte_permute(op):
    if len(op.modifiers) > 1:
        op.raise_unsupported()
    return op.assign_result(f"permute_bytes({op[1]}, {op[2]}, {op[3]})")


@register_emitter("brev")
def _emit_bit_reverse(op):
    return op.assign_result(f"reverse_bits({op[1]}) >> {64 - op.width}")


@register_emitter("popc")
def _emit_popcount(op):
    return op.assign_result(f"__builtin_popcountl({op[1]})", "u32")


@register_emitter("clz", "bfind")
def _emit_leading_bit(op):
    if op.is_signed:
        op.raise_unsupported()
    zeros = f"(__builtin_clzl({op[1]}) - {64 - op.width})"
    if op.name == "clz":
        return op.assign_result(f"{op[1]} ? {zeros} : {op.width}", "u32")
    position = zeros if op.find_modifier("shiftamt") else f"{op.width - 1} - {zeros}"
    return op.assign_result(f"{op[1]} ? {position} : -1", "u32")


# Comparisons


def _format_comparison(op):
    test, unordered = op.modifiers[0], f"__builtin_isunordered({op[1]}, {op[2]})"
    if test in ("nan", "num"):
        return unordered if test == "nan" else f"!{unordered}"
    expression = f"{op[1]} {_COMPARISONS[test[:2]]} {op[2]}"
    if not op.is_float:
        return expression
    return f"{unordered} || {expression}" if test.endswith("u") else f"!{unordered} && {expression}"


@register_emitter("setp", "set")
def _emit_comparison(op):
    logic = op.find_modifier("and", "or", "xor")
    suffix = f" {_OPERATORS[logic]} {op.read_operand(3, 'pred')}" if logic else ""
    code = f"int condition = {_format_comparison(op)};"
    if op.name == "set":
        ptx_type = op.ptx_types[0]
        return code + op.assign_result(
            f"(condition{suffix}) ? {1 if ptx_type[0] == 'f' else -1} : 0", ptx_type
        )
    for target, value in zip(op.operands[0].split("|"), ("condition", "!condition"), strict=False):
        code += op.scope.assign_register(target, "pred", value + suffix)
    return code


@register_emitter("testp")
def _emit_float_class_test(op):
    return op.assign_result(f"!!__builtin_{_FLOAT_CLASS_TESTS[op.modifiers[0]]}({op[1]})", "pred")


# Control


@register_emitter("bra")
def _emit_branch(op):
    return f"goto {mangle_name(op.operands[0])};"


@register_emitter("brx")
def _emit_indirect_branch(op):
    labels = op.scope.jump_tables[op.operands[1]]
    cases = [f"case {i}: goto {mangle_name(label)};" for i, label in enumerate(labels)]
    return f"switch ({op.read_operand(0, 'u32')}) {{ {' '.join(cases)} }}"


@register_emitter("call")
def _emit_call(op):
    [callee] = [operand for operand in op.operands if operand[0] != "("]
    if callee == "__assertfail":
        return _emit_trap(op)
    names = [
        name for operand in op.operands if operand != callee for name in split_bracketed(operand)
    ]
    return f"{mangle_name(callee)}({', '.join(map(op.scope.read_bits, names))});"


@register_emitter("ret")
def _emit_return(op):
    return "execution.instructions[execution.thread] += executed; return;"


@register_emitter("trap")
def _emit_trap(op):
    return f'report_fault("trap", {op.line}, 0); {_emit_return(op)}'


# Synchronization


@register_emitter("bar", "barrier")
def _emit_barrier(op):
    if op.find_modifier("warp"):
        return f"gather_warp_values({op[0]}, 0, {op.line});"
    if op.operands != ["0"] or not op.find_modifier("sync"):
        op.raise_unsupported()
    return f"wait_at_barrier({op.line});"


@register_emitter("shfl")
def _emit_shuffle(op):
    value, _, in_range = op.operands[0].partition("|")
    operands = ", ".join(op[index] for index in range(1, 5))
    return (
        f"u64 shuffled = shuffle_warp(SHUFFLE_{op.modifiers[1]}, {operands}, {op.line});"
        + op.scope.assign_register(value, op.ptx_type, "shuffled")
        + op.scope.assign_register(in_range or "_", "pred", "shuffled >> 32")
    )


@register_emitter("vote")
def _emit_vote(op):
    outcomes = {
        "ballot": "votes",
        "all": "votes == mask",
        "any": "votes != 0",
        "uni": "votes == 0 || votes == mask",
    }
    predicate, mask = op.read_operand(1, "pred"), op.read_operand(2, "u32")
    ballot = f"u32 mask = {mask}, votes = ballot_warp({predicate}, mask, {op.line});"
    return ballot + op.assign_result(outcomes[op.find_modifier(*outcomes)])
