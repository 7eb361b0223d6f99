"""Compiles C into shared libraries, which are cached in $EMULATOR_HOME."""

import hashlib
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

SOURCE_DIRECTORY = Path(__file__).with_name("c")


def get_cache_directory():
    return Path(os.environ["EMULATOR_HOME"])


@cache
def _read_emulator_source():
    translator = ["compilation.py", "instructions.py", "modules.py", "ptx.py", "translation.py"]
    paths = [*sorted(SOURCE_DIRECTORY.iterdir()), *map(Path(__file__).with_name, translator)]
    return b"".join(path.read_bytes() for path in paths)


def get_library_path(name, contents=""):
    """Return the cache path of a library, keyed by `contents` and the emulator's source."""
    digest = hashlib.sha256(_read_emulator_source() + contents.encode()).hexdigest()[:16]
    return get_cache_directory() / f"{name}-{digest}.so"


def build_library(library, *arguments, source=None):
    """Compile `library` with gcc, and move it into place atomically for concurrent processes.

    `arguments` are passed to gcc, and `source` to its standard input.
    """
    options = ["-shared", "-fPIC", "-fwrapv", "-fno-strict-aliasing", f"-I{SOURCE_DIRECTORY}"]
    with tempfile.TemporaryDirectory(dir=get_cache_directory()) as directory:
        temporary_path = Path(directory, library.name)
        command = ["gcc", *options, "-o", temporary_path, *arguments]
        subprocess.run(command, input=source, text=True, check=True)
        temporary_path.replace(library)
