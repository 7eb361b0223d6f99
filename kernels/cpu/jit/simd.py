"""Fixed-width SIMD vectors, for the loops that LLVM does not auto-vectorise well.

A vector that is wider than the processor's registers is split across several, and only
`shuffle_bytes` needs AVX2. Operators, `min` and `max` apply per lane, and scalar operands are
broadcast. Array indices are flat.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .bounds import get_item_pointer
from .instructions import (
    I8,
    I32,
    I64,
    emit_byte_shuffle,
    emit_compress_store,
    emit_count_leading_true,
    emit_count_true,
    emit_shuffle,
    emit_to_float64,
    emit_unaligned_store,
)


class Vector(types.Type):
    """The Numba type of a SIMD vector with `width` lanes of `dtype`."""

    def __init__(self, dtype: Any, width: int):
        self.dtype, self.width = dtype, width
        super().__init__(f"vector({dtype}, {width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    """Represents a `Vector` as an LLVM vector."""

    def __init__(self, manager: Any, vector_type: Vector):
        lane_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(lane_type, vector_type.width))


def _convert_to_vector(
    context: Any, builder: Any, value: Any, source_type: Any, target_type: Vector
) -> Any:
    """Convert `value` to `target_type`: broadcast a scalar, or cast int64 lanes to float64."""
    llvm_type = context.get_value_type(target_type)
    if not isinstance(source_type, Vector):
        scalar = context.cast(builder, value, source_type, target_type.dtype)
        first_lane = builder.insert_element(llvm_type(None), scalar, I32(0))
        return emit_shuffle(builder, first_lane, first_lane, [0] * target_type.width)
    return value if value.type == llvm_type else emit_to_float64(context, builder, value)


def _is_float(numba_type: Any) -> bool:
    return isinstance(getattr(numba_type, "dtype", numba_type), types.Float)


def _get_common_type(*operand_types: Any) -> Any:
    """Return the type of the first vector operand, or None if there is none.

    An int64 vector is promoted to float64 if any operand is floating point.
    """
    vector = next(
        (numba_type for numba_type in operand_types if isinstance(numba_type, Vector)), None
    )
    if vector and not _is_float(vector) and any(map(_is_float, operand_types)):
        return Vector(types.float64, vector.width)
    return vector


def _define_binary_operator(
    function: Any, emit: Callable[..., Any], result_dtype: Any = None
) -> None:
    """Overload `function(a, b)` for vectors, lowered by `emit(builder, dtype, a, b)`.

    The result has lanes of `result_dtype`, which defaults to the operands' common dtype.
    """

    def get_result_type(a: Any, b: Any) -> Any:
        common_type = _get_common_type(a, b)
        return common_type and Vector(result_dtype or common_type.dtype, common_type.width)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        common_type = _get_common_type(*signature.args)
        pairs = zip(values, signature.args, strict=True)
        return emit(
            builder,
            common_type.dtype,
            *(_convert_to_vector(context, builder, *operand, common_type) for operand in pairs),
        )

    type_callable(function)(lambda context: get_result_type)
    for operand_types in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *operand_types)(lower)


def _make_arithmetic_emitter(integer_opcode: str, float_opcode: str = "") -> Callable[..., Any]:
    return lambda builder, dtype, a, b: getattr(
        builder, float_opcode if _is_float(dtype) else integer_opcode
    )(a, b)


def _make_comparison_emitter(comparison: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, a: Any, b: Any) -> Any:
        if _is_float(dtype):
            return builder.fcmp_ordered(comparison, a, b)
        return (builder.icmp_signed if dtype.signed else builder.icmp_unsigned)(comparison, a, b)

    return emit


def _make_select_emitter(comparison: str) -> Callable[..., Any]:
    """Return an emitter that selects `b` where `b <comparison> a` holds, and `a` elsewhere."""
    return lambda builder, dtype, a, b: builder.select(
        _make_comparison_emitter(comparison)(builder, dtype, b, a), b, a
    )


_define_binary_operator(operator.add, _make_arithmetic_emitter("add", "fadd"))
_define_binary_operator(operator.sub, _make_arithmetic_emitter("sub", "fsub"))
_define_binary_operator(operator.mul, _make_arithmetic_emitter("mul", "fmul"))
_define_binary_operator(operator.truediv, _make_arithmetic_emitter("", "fdiv"))
_define_binary_operator(operator.and_, _make_arithmetic_emitter("and_"))
_define_binary_operator(operator.or_, _make_arithmetic_emitter("or_"))
_define_binary_operator(operator.xor, _make_arithmetic_emitter("xor"))
_define_binary_operator(operator.lshift, _make_arithmetic_emitter("shl"))
_define_binary_operator(
    operator.rshift,
    lambda builder, dtype, *pair: (builder.ashr if dtype.signed else builder.lshr)(*pair),
)
_define_binary_operator(operator.eq, _make_comparison_emitter("=="), types.boolean)
_define_binary_operator(operator.ne, _make_comparison_emitter("!="), types.boolean)
_define_binary_operator(operator.lt, _make_comparison_emitter("<"), types.boolean)
_define_binary_operator(operator.gt, _make_comparison_emitter(">"), types.boolean)
_define_binary_operator(operator.ge, _make_comparison_emitter(">="), types.boolean)
_define_binary_operator(min, _make_select_emitter("<"))
_define_binary_operator(max, _make_select_emitter(">"))


def _make_load(allows_overrun: bool) -> Any:
    """Return the intrinsic `load(array, index, width)`, an unaligned vector load.

    If `allows_overrun` is true, bounds checking applies to the first lane only.
    """

    @intrinsic(prefer_literal=True)
    def load(typing: Any, array: Any, index: Any, width: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pointer_type = context.get_value_type(signature.return_type).as_pointer()
            n_checked = 1 if allows_overrun else width.literal_value
            address = get_item_pointer(context, builder, array, *values[:2], n_items=n_checked)
            return builder.load(builder.bitcast(address, pointer_type), align=1)

        return Vector(array.dtype, width.literal_value)(array, types.int64, width), emit

    return load


load = _make_load(allows_overrun=False)
load_padded = _make_load(allows_overrun=True)  # the array needs one vector of padding


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store `vector` at `array[index]`, which need not be aligned."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        emit_unaligned_store(
            builder,
            values[2],
            get_item_pointer(context, builder, array, *values[:2], n_items=vector.width),
        )

    return types.void(array, types.int64, Vector(array.dtype, vector.width)), emit


@intrinsic(prefer_literal=True)
def gather(typing: Any, array: Any, indices: Any, first: Any, width: Any) -> Any:
    """Return the vector `array[indices[first : first + width]]`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(signature.return_type)(None)
        index_pointer = get_item_pointer(
            context, builder, indices, *values[1:3], n_items=width.literal_value
        )
        for lane in map(I32, range(width.literal_value)):
            index = builder.load(builder.gep(index_pointer, [lane]))
            address = get_item_pointer(
                context, builder, array, values[0], builder.zext(index, I64), n_items=1
            )
            vector = builder.insert_element(vector, builder.load(address), lane)
        return vector

    return Vector(array.dtype, width.literal_value)(array, indices, types.int64, width), emit


@intrinsic(prefer_literal=True)
def broadcast(typing: Any, scalar: Any, width: Any) -> Any:
    """Return a vector with `scalar` in each of `width` lanes."""
    vector_type = Vector(types.unliteral(scalar), width.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _convert_to_vector(context, builder, values[0], vector_type.dtype, vector_type)

    return vector_type(vector_type.dtype, width), emit


@intrinsic
def where(typing: Any, mask: Any, a: Any, b: Any) -> Any:
    """Return `a` in the lanes where `mask` is true, and `b` in the others."""
    vector_type = _get_common_type(a, b)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values[1:], signature.args[1:], strict=True)
        return builder.select(
            values[0],
            *(_convert_to_vector(context, builder, *operand, vector_type) for operand in pairs),
        )

    return vector_type(mask, a, b), emit


@intrinsic
def shuffle_bytes(typing: Any, table: Any, indices: Any) -> Any:
    """Return `table[indices % 16]` from a 16-byte vector, or 0 where an index is 128 or more."""
    return indices(table, indices), lambda context, builder, _, values: emit_byte_shuffle(
        context, builder, *values
    )


@intrinsic
def load_windows(typing: Any, array: Any, index: Any, byte: Any) -> Any:
    """Load the 32 bits at offset `byte` of each of the eight int64 from `array[index]`.

    The lanes are in the order that needs only one shuffle, not in index order. `array` needs one
    item of padding.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = get_item_pointer(context, builder, array, *values[:2], n_items=8)
        address = builder.gep(builder.bitcast(address, I8.as_pointer()), [values[2]])
        halves = builder.load(
            builder.bitcast(address, ir.VectorType(I32, 16).as_pointer()), align=1
        )
        return emit_shuffle(builder, halves, halves, [0, 2, 8, 10, 4, 6, 12, 14])

    return Vector(types.int32, 8)(array, types.int64, types.int64), emit


@intrinsic
def compress_store(typing: Any, array: Any, index: Any, vector: Any, mask: Any) -> Any:
    """Store the lanes that `mask` selects contiguously from `array[index]`.

    The remaining items, up to the vector's width, may be overwritten with arbitrary values.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = get_item_pointer(context, builder, array, *values[:2], n_items=vector.width)
        emit_compress_store(context, builder, values[2], values[3], address)

    return types.void(array, types.int64, vector, mask), emit


def _define_unary_intrinsic(get_result_type: Callable[[Vector], Any]) -> Callable[..., Any]:
    """Return a decorator that turns `emit(builder, value, width)` into an intrinsic of a vector.

    `get_result_type` maps the vector's type to the return type.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def resolve_types(typing: Any, vector: Any) -> Any:
            def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                return emit(builder, values[0], vector.width)

            return get_result_type(vector)(vector), lower

        return intrinsic(resolve_types)

    return decorate


@_define_unary_intrinsic(lambda mask: types.int64)
def count_true(builder: Any, mask: Any, width: int) -> Any:
    """Return the number of true lanes."""
    return emit_count_true(builder, mask)


@_define_unary_intrinsic(lambda mask: Vector(types.int64, mask.width // 64))
def pack_mask(builder: Any, mask: Any, width: int) -> Any:
    """Return `mask` as a vector of int64 words, with one bit per lane."""
    return builder.bitcast(mask, ir.VectorType(I64, width // 64))


@_define_unary_intrinsic(lambda mask: types.int64)
def count_leading_true(builder: Any, mask: Any, width: int) -> Any:
    """Return the number of lanes before the first false one."""
    return emit_count_leading_true(builder, mask)


@_define_unary_intrinsic(lambda vector: vector.dtype)
def reduce_max(builder: Any, vector: Any, width: int) -> Any:
    """Return the maximum over all lanes."""
    is_float = not isinstance(vector.type.element, ir.IntType)
    for half in (width >> power for power in range(1, width.bit_length())):
        low, high = (
            emit_shuffle(builder, vector, vector, range(offset, offset + half))
            for offset in (0, half)
        )
        vector = _make_select_emitter(">")(
            builder, types.float64 if is_float else types.int64, low, high
        )
    return builder.extract_element(vector, I32(0))


@_define_unary_intrinsic(lambda vector: vector.dtype)
def get_last_lane(builder: Any, vector: Any, width: int) -> Any:
    return builder.extract_element(vector, I32(width - 1))


@_define_unary_intrinsic(lambda vector: Vector(types.uint16, vector.width))
def widen_to_uint16(builder: Any, vector: Any, width: int) -> Any:
    """Zero-extend uint8 lanes to uint16."""
    return builder.zext(vector, ir.VectorType(ir.IntType(16), width))


@_define_unary_intrinsic(
    lambda vector: Vector(types.Integer.from_bitwidth(vector.dtype.bitwidth), vector.width)
)
def as_signed(builder: Any, vector: Any, width: int) -> Any:
    """Reinterpret the lanes as signed integers of the same width."""
    return vector


@_define_unary_intrinsic(lambda vector: types.int64)
def get_sign_bit(builder: Any, vector: Any, width: int) -> Any:
    """Return the value of the highest bit of a lane."""
    return I64(1 << vector.type.element.width - 1)


@_define_unary_intrinsic(lambda vector: Vector(types.float32, vector.width))
def to_float32(builder: Any, vector: Any, width: int) -> Any:
    """Convert signed integer lanes to float32."""
    return builder.sitofp(vector, ir.VectorType(ir.FloatType(), width))


@_define_unary_intrinsic(lambda vector: vector)
def get_lane_indices(builder: Any, vector: Any, width: int) -> Any:
    """Return the vector 0, 1, 2, ... with the type of `vector`."""
    return vector.type(list(range(width)))


@_define_unary_intrinsic(lambda vector: Vector(vector.dtype, vector.width // 2))
def get_even_lanes(builder: Any, vector: Any, width: int) -> Any:
    return emit_shuffle(builder, vector, vector, range(0, width, 2))


@_define_unary_intrinsic(lambda vector: Vector(vector.dtype, vector.width // 2))
def get_odd_lanes(builder: Any, vector: Any, width: int) -> Any:
    return emit_shuffle(builder, vector, vector, range(1, width, 2))


@_define_unary_intrinsic(lambda vector: vector)
def inclusive_scan(builder: Any, vector: Any, width: int) -> Any:
    """Return the inclusive prefix sums of the lanes."""
    for distance in (1 << power for power in range(width.bit_length() - 1)):
        shifted_indices = range(width - distance, 2 * width - distance)
        vector = builder.add(
            vector, emit_shuffle(builder, vector.type(None), vector, shifted_indices)
        )
    return vector
