"""The binary container: a JSON header and named arrays, with a format version and a checksum."""

import hashlib
import json
import math
import os
import re
import struct
import sys
from typing import Any, NamedTuple

import numpy as np

from ..file_fields import ModelFileError, get_field, require
from ..kernels.layout import Array

type FilePath = str | os.PathLike[str]

MAGIC = b"\x89ACBOOST"
VERSION = 4
PRELUDE = struct.Struct("<8sIQQ")  # magic, format version, header size, total array size
CHECKSUM_BYTES = 32

_DTYPE_PATTERN = re.compile(
    r"\|[biu]1|[<>][iuf][248]|(\|S|[<>]U)[1-9]\d{0,7}|[<>][mM]8(\[([1-9]\d{0,8})?[A-Za-z]{1,2}\])?"
)


class Contents(NamedTuple):
    """The header and the arrays of a model file."""

    header: dict[str, Any]
    arrays: dict[str, Array]


def pack(contents: Contents) -> bytes:
    """Serialize `contents` as the prelude, the header, the arrays and a SHA-256 checksum."""
    descriptors = [
        {"name": name, "dtype": array.dtype.str, "shape": array.shape}
        for name, array in contents.arrays.items()
    ]
    text = json.dumps(
        contents.header | {"arrays": descriptors}, allow_nan=False, separators=(",", ":")
    )
    data = b"".join(array.tobytes() for array in contents.arrays.values())
    body = PRELUDE.pack(MAGIC, VERSION, len(text), len(data)) + text.encode("ascii") + data
    return body + hashlib.sha256(body).digest()


def read_file(path: FilePath) -> bytes:
    """Return the bytes of a model file. Any other file is rejected after reading its prelude."""
    with open(os.fspath(path), "rb") as file:
        prelude = file.read(PRELUDE.size)
        _parse_prelude(prelude)
        return prelude + file.read()


def unpack(file_bytes: bytes) -> Contents:
    """Validate and parse the bytes of a model file. Raise `ModelFileError` if they are invalid."""
    header_bytes, array_bytes = _parse_prelude(file_bytes)
    expected_size = PRELUDE.size + header_bytes + array_bytes + CHECKSUM_BYTES
    require(
        len(file_bytes) == expected_size,
        f"it is {'cut short' if len(file_bytes) < expected_size else 'too long'}, "
        f"with {len(file_bytes):,} bytes instead of {expected_size:,}",
    )
    body = memoryview(file_bytes)[:-CHECKSUM_BYTES]
    require(
        hashlib.sha256(body).digest() == file_bytes[-CHECKSUM_BYTES:],
        "its checksum does not match, so it has been modified or corrupted",
    )
    try:
        header = json.loads(str(body[PRELUDE.size :][:header_bytes], "utf-8"))
    except (ValueError, RecursionError) as error:
        raise ModelFileError(f"its header is not JSON ({error})") from None
    descriptors = get_field(header, "arrays", list)
    return Contents(header, _read_arrays(descriptors, body[PRELUDE.size + header_bytes :]))


def _parse_prelude(file_bytes: bytes) -> tuple[int, int]:
    """Check the magic bytes and the version. Return the header and array sizes, in bytes."""
    require(MAGIC.startswith(file_bytes[: len(MAGIC)]), "it is not an accelboost model file")
    require(len(file_bytes) >= PRELUDE.size, f"it is cut short, with {len(file_bytes)} bytes")
    _, version, header_bytes, array_bytes = PRELUDE.unpack_from(file_bytes)
    require(
        version <= VERSION,
        f"its format version is {version}, newer than the {VERSION} that this release reads. "
        "Upgrade accelboost",
    )
    require(version > 0, "there is no format version 0")
    return header_bytes, array_bytes


def _read_arrays(descriptors: list[Any], data: memoryview) -> dict[str, Array]:
    """Copy the arrays out of `data`. They are consecutive, so the file bounds their total size."""
    arrays = {}
    for descriptor in descriptors:
        name, shape = get_field(descriptor, "name", str), get_field(descriptor, "shape", list)
        dtype = _read_dtype(descriptor)
        require(name not in arrays, f"two arrays are named {name!r}")
        require(
            len(shape) in (1, 2) and all(type(size) is int and 0 <= size < 2**31 for size in shape),
            f"the array {name!r} has an invalid shape",
        )
        n_bytes = math.prod(shape) * dtype.itemsize
        require(n_bytes <= len(data), f"the array {name!r} is larger than the file")
        buffer, data = data[:n_bytes], data[n_bytes:]
        _check_bit_patterns(name, buffer, dtype)
        arrays[name] = np.frombuffer(buffer, dtype).reshape(shape).copy()
    require(not data, f"it has {len(data):,} trailing bytes that belong to no array")
    return arrays


def _read_dtype(descriptor: Any) -> np.dtype[Any]:
    """Return the dtype of an array descriptor, if `_DTYPE_PATTERN` allows it."""
    text = get_field(descriptor, "dtype", str)
    try:
        if _DTYPE_PATTERN.fullmatch(text):
            return np.dtype(text)
    except TypeError:  # an unknown datetime unit
        pass
    raise ModelFileError(f"an array has the unsupported dtype {text!r}")


def _check_bit_patterns(name: str, buffer: memoryview, dtype: np.dtype[Any]) -> None:
    """Reject bit patterns that are not valid booleans or Unicode code points."""
    if dtype.kind in "bU":
        unit_dtype, max_value = (
            ("u1", 1) if dtype.kind == "b" else (dtype.str[0] + "u4", sys.maxunicode)
        )
        require(
            np.frombuffer(buffer, unit_dtype).max(initial=0) <= max_value,
            f"the array {name!r} has values that are invalid for dtype {dtype.str}",
        )
