"""Emits processor-specific vector instructions for operations that LLVM would scalarize."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)

# For each 8-lane mask, the indices of its true lanes, followed by those of its false lanes.
_COMPRESS_PERMUTATIONS = bytes(
    lane for mask in range(256) for lane in sorted(range(8), key=lambda offset: ~mask >> offset & 1)
)


def _has_cpu_feature(context: Any, feature: str) -> bool:
    return f"+{feature}" in context.codegen().magic_tuple()[2].split(",")


def has_byte_shuffle() -> bool:
    """Return whether the target processor has the AVX2 byte shuffle."""
    return _has_cpu_feature(cpu_target.target_context, "avx2")


def emit_shuffle(builder: Any, first: Any, second: Any, indices: Any) -> Any:
    """Select the lanes at the constant `indices` from the concatenation of two vectors."""
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(indices))(list(indices)))


def _emit_mask_bits(builder: Any, mask: Any) -> Any:
    """Convert `mask` to an int64 with one bit per lane."""
    return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), I64)


def emit_count_true(builder: Any, mask: Any) -> Any:
    return builder.ctpop(_emit_mask_bits(builder, mask))


def emit_count_leading_true(builder: Any, mask: Any) -> Any:
    """Count the lanes of `mask` before the first false one."""
    return builder.cttz(builder.not_(_emit_mask_bits(builder, mask)), cgutils.true_bit)


def emit_to_float64(context: Any, builder: Any, integers: Any) -> Any:
    """Convert an int64 vector to float64.

    AVX2 has no such instruction, so each 32-bit half is written into the mantissa of a large
    double. The sum of the two is the only operation that rounds.
    """
    integer_type, double_type = integers.type, ir.VectorType(ir.DoubleType(), integers.type.count)
    if _has_cpu_feature(context, "avx512dq") or not _has_cpu_feature(context, "avx2"):
        return builder.sitofp(integers, double_type)
    low = builder.or_(
        builder.and_(integers, integer_type(2**32 - 1)), integer_type((1023 + 52) << 52)
    )
    high = builder.xor(
        builder.lshr(integers, integer_type(32)), integer_type((1023 + 84) << 52 | 2**31)
    )
    high = builder.fsub(
        builder.bitcast(high, double_type), double_type(2.0**84 + 2.0**63 + 2.0**52)
    )
    return builder.fadd(high, builder.bitcast(low, double_type))


def emit_compress_store(context: Any, builder: Any, vector: Any, mask: Any, address: Any) -> None:
    """Store the lanes of `vector` that `mask` selects contiguously at `address`.

    Without AVX-512, a lookup table supplies the permutation for eight lanes at a time.
    """
    vector_type = vector.type
    if _has_cpu_feature(context, "avx512f"):
        name = f"llvm.experimental.vector.compress.v{vector_type.count}{vector_type.element}"
        signature = ir.FunctionType(vector_type, [vector_type, mask.type, vector_type])
        compress = cgutils.get_or_insert_function(builder.module, signature, name)
        emit_unaligned_store(
            builder, builder.call(compress, [vector, mask, vector_type(ir.Undefined)]), address
        )
        return
    table = context.insert_const_bytes(
        builder.module, _COMPRESS_PERMUTATIONS, "compress_permutations"
    )
    table = builder.bitcast(table, ir.VectorType(I8, 8).as_pointer())
    for first in range(0, vector_type.count, 8):
        segment, segment_mask = (
            emit_shuffle(builder, operand, operand, range(first, first + 8))
            for operand in (vector, mask)
        )
        lanes = builder.load(builder.gep(table, [_emit_mask_bits(builder, segment_mask)]), align=1)
        lanes, permuted = builder.zext(lanes, ir.VectorType(I32, 8)), segment
        for lane in map(I32, range(8)):
            value = builder.extract_element(segment, builder.extract_element(lanes, lane))
            permuted = builder.insert_element(permuted, value, lane)
        emit_unaligned_store(builder, permuted, address)
        address = builder.gep(address, [emit_count_true(builder, segment_mask)])


def emit_byte_shuffle(context: Any, builder: Any, table: Any, indices: Any) -> Any:
    """Look up `indices` in the 16-byte `table` with `pshufb`. Requires `has_byte_shuffle()`.

    The instruction needs a copy of the table in every 16 lanes.
    """
    width, name = (
        (64, "avx512.pshuf.b.512")
        if _has_cpu_feature(context, "avx512bw")
        else (32, "avx2.pshuf.b")
    )
    tables = emit_shuffle(builder, table, table, [lane % table.type.count for lane in range(width)])
    signature = ir.FunctionType(tables.type, [tables.type] * 2)
    byte_shuffle = cgutils.get_or_insert_function(builder.module, signature, f"llvm.x86.{name}")
    segments = [
        builder.call(
            byte_shuffle,
            [tables, emit_shuffle(builder, indices, indices, range(offset, offset + width))],
        )
        for offset in range(0, indices.type.count, width)
    ]
    while len(segments) > 1:
        pairs = zip(segments[::2], segments[1::2], strict=True)
        segments = [
            emit_shuffle(builder, *pair, range(2 * segments[0].type.count)) for pair in pairs
        ]
    return segments[0]


def emit_unaligned_store(builder: Any, vector: Any, address: Any) -> None:
    builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=1)
