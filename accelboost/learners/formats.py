"""Bit layouts that pack a row's quantized gradient, hessian and count into 64-bit words.

Words are summed for at most `FLUSH_ROWS` = 2**14 - 1 rows before they are unpacked into a
histogram, so a field needs 14 bits more than one row's value:

| Format         | Words       | Fields, high to low                    | Maximum per row     |
|----------------|-------------|----------------------------------------|---------------------|
| 12-bit         | 1           | gradient 26, hessian 24, count 14      | ±2**11 and 2**10    |
| unit hessian   | 1           | gradient 50, count 14                  | ±2**35              |
| classes        | 1           | weight 50, count 14; a plane per class | 2**35               |
| full precision | 1 + outputs | hessian 50, count 14; each gradient 64 | 2**35               |

In a table with fewer rows than that, the 12-bit format gives its values the unused bits. Above
2**27 rows, the other formats use fewer bits, so that a sum over all rows stays below 2**62.

The 5-bit format is the 12-bit one with gradients up to ±2**4, so that up to 2**17 - 1 rows fit.
Nonuniform row weights need a few more bits. The root histogram cache sums differences of these
words, so each of their fields has a sign bit.
"""

import numpy as np

from ..kernels.layout import HostArray
from ..kernels.tree.workspace import COUNT, COUNT_BITS, FIELD, FIRST_GRADIENT, FLUSH_ROWS, HESSIAN

type _Field = tuple[int, int, int, int]  # plane, shift, mask, channel

MAX_HESSIAN_BITS = 8  # in the 5-bit format; with more, fewer than FLUSH_ROWS rows would fit

_HESSIAN_FIELD_BITS = 24
_ALL_BITS = -1


def get_full_precision_bits(n_rows: int) -> int:
    """Return the bits per value at full precision, such that a sum of `n_rows` cannot overflow."""
    return min(63 - 2 * COUNT_BITS, 62 - n_rows.bit_length())


def get_twelve_bit_hessian_bits(n_rows: int) -> int:
    """Return the bits per hessian in the 12-bit format. A gradient has one more, plus a sign."""
    return _HESSIAN_FIELD_BITS - min(n_rows, FLUSH_ROWS).bit_length()


def make_twelve_bit_fields(
    count_bits: int = COUNT_BITS, hessian_bits: int = _HESSIAN_FIELD_BITS
) -> HostArray:
    """Return the FIELD records of one word with the count, hessian and gradient, low to high."""
    return _pack_field_table(
        (0, 0, 2**count_bits - 1, COUNT),
        (0, count_bits, 2**hessian_bits - 1, HESSIAN),
        (0, count_bits + hessian_bits, _ALL_BITS, FIRST_GRADIENT),
    )


def make_five_bit_fields(bits: int) -> HostArray:
    """Return the FIELD records of the 5-bit format, for hessians up to `2**bits`.

    Two gradients can differ by up to `4 * 2**bits`.
    """
    count_bits = (64 - bits - (bits + 2)) // 3
    fields = make_twelve_bit_fields(count_bits, count_bits + bits)
    fields["zero_point"] = (fields["mask"] + 1) // 2
    fields["bias"] = (fields["zero_point"] << fields["shift"]).sum()
    return fields


def make_unit_hessian_fields() -> HostArray:
    """Return the FIELD records of one word whose count also serves as the hessian."""
    return _pack_field_table(
        _make_count_field(0), _make_count_field(0, HESSIAN), _make_high_field(0, FIRST_GRADIENT)
    )


def make_class_fields(n_classes: int) -> HostArray:
    """Return the FIELD records of one plane per class, each with a count and a weight."""
    planes = [
        (
            _make_count_field(label),
            _make_high_field(label, HESSIAN),
            _make_high_field(label, FIRST_GRADIENT + label),
        )
        for label in range(n_classes)
    ]
    return _pack_field_table(*(field for plane in planes for field in plane))


def make_full_precision_fields(n_outputs: int) -> HostArray:
    """Return the FIELD records of a plane for the count and hessian, and one per gradient."""
    gradients = [(1 + output, 0, _ALL_BITS, FIRST_GRADIENT + output) for output in range(n_outputs)]
    return _pack_field_table(_make_count_field(0), _make_high_field(0, HESSIAN), *gradients)


def _make_count_field(plane: int, channel: int = COUNT) -> _Field:
    return plane, 0, FLUSH_ROWS, channel


def _make_high_field(plane: int, channel: int) -> _Field:
    """Return the field that occupies all bits above the count."""
    return plane, COUNT_BITS, _ALL_BITS, channel


def _pack_field_table(*fields: _Field) -> HostArray:
    """Convert `fields` to FIELD records, and flag the first field of each channel."""
    table = np.array([(*field, 0, 0, 0) for field in fields], FIELD)
    table["is_first_in_channel"][np.unique(table["channel"], return_index=True)[1]] = 1
    return table
