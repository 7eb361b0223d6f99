"""Loads CUDA modules: CuPy's are PTX, and accelboost's are cubins with embedded PTX."""

import ctypes
import io
import struct
import traceback
from typing import NamedTuple

from elftools.elf.elffile import ELFFile

from . import ptx
from .compilation import build_library, get_library_path
from .state import Costs, kernel_costs
from .translation import translate_module

ELF_MAGIC, ELF_HEADER_BYTES = b"\x7fELF", 64
REGISTER_COUNT_TAG = b"\x04\x2f\x08\x00"  # prefix of that entry in a cubin's .nv.info section


class Image(NamedTuple):
    """A module's PTX, and the properties that the driver needs from its cubin."""

    ptx: str
    is_accelboost: bool = False
    registers: int = 0  # per thread


loaded_libraries = {}  # the shared library of each `Image`


def load_module(address):
    """Return the address of the kernel table of the image at `address`, or None on failure.

    This is a callback from the C driver, so it must not raise.
    """
    try:
        image = _read_image(address)
        if image not in loaded_libraries:
            loaded_libraries[image] = _load_library(image)
        return ctypes.addressof(ctypes.c_char.in_dll(loaded_libraries[image], "kernels"))
    except Exception:
        traceback.print_exc()
        return None


def _read_image(address):
    if ctypes.string_at(address, len(ELF_MAGIC)) != ELF_MAGIC:
        return Image(ctypes.string_at(address).decode())
    header = ctypes.string_at(address, ELF_HEADER_BYTES)
    first_section, section_bytes, n_sections = struct.unpack_from("<40xQ10xHH", header)
    return read_cubin(ctypes.string_at(address, first_section + section_bytes * n_sections))


def read_cubin(cubin):
    """Return the embedded PTX and the maximum register count of `cubin` as an `Image`."""
    sections = {section.name: section for section in ELFFile(io.BytesIO(cubin)).iter_sections()}
    [text] = [section for name, section in sections.items() if name.startswith(".nv_debug_ptx")]
    entries = sections[".nv.info"].data().split(REGISTER_COUNT_TAG)[1:]
    registers = max(struct.unpack_from("<4xI", entry)[0] for entry in entries)
    return Image(text.data().replace(b"\0", b"\n").decode(), True, registers)


def _load_library(image):
    """Translate and compile `image` unless it is cached, load it, and register its counters."""
    names = ptx.find_kernel_names(image.ptx)
    path = get_library_path(names[0][:60] if names else "empty", repr(image))
    if not path.exists():
        path.with_suffix(".ptx").write_text(image.ptx)  # fault reports cite its line numbers
        source = translate_module(ptx.parse_module(image.ptx), image.is_accelboost, image.registers)
        options = ["-O0", "-w", "-ffp-contract=off", "-x", "c", "-", "-x", "none"]
        build_library(path, *options, get_library_path("driver"), "-lm", source=source)
    library = ctypes.CDLL(str(path))
    kernel_costs.extend(zip(names, (Costs * len(names)).in_dll(library, "costs"), strict=True))
    return library
