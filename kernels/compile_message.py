"""The message that explains the compilation delay to a user at a terminal."""

import sys
from contextlib import suppress
from functools import cache


@cache
def print_compile_message() -> None:
    """Print the compilation message, once per process and only if stderr is a terminal."""
    with suppress(AttributeError, OSError, ValueError):  # stderr may be None, broken or closed
        if sys.stderr.isatty():
            print(
                "accelboost is compiling kernels for this machine, which takes up to half a "
                "minute. Later runs load them from a cache.",
                file=sys.stderr,
                flush=True,
            )
