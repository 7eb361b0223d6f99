"""Atomic file replacement."""

import os
import secrets
import shutil
from pathlib import Path

from .container import FilePath


def write_atomically(path: FilePath, data: bytes) -> None:
    """Write `data` to a temporary file, and rename it to `path`.

    As with `open`, a symbolic link is followed, an existing file keeps its permissions, and a new
    file respects the umask. `tempfile` would restrict the permissions to the owner.
    """
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"path must name a regular file, but {os.fspath(path)!r} is not one.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The directory of path={os.fspath(path)!r} does not exist.")
    temporary_path = target.with_name(f".accelboost-{secrets.token_hex(8)}.tmp")
    try:
        with temporary_path.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary_path)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
