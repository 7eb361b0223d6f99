"""Defers SIGINT (Ctrl-C) while Numba compiles.

A KeyboardInterrupt raised in an LLVM callback is lost. One raised while Numba populates its
registries leaves them incomplete, and all later compilation fails.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

_deferred_handlers: list[Callable[[], Any]] = []  # pending calls of the original SIGINT handler


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Defer SIGINT until the context exits, or until the next `deliver_interrupts` call."""
    handler = signal.getsignal(signal.SIGINT)
    if not (_is_main_thread() and callable(handler)):
        yield
        return
    signal.signal(
        signal.SIGINT, lambda *arguments: _deferred_handlers.append(partial(handler, *arguments))
    )
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        deliver_interrupts()


def deliver_interrupts() -> None:
    """Run the handler of a deferred SIGINT. Call this only where the compiler can safely raise."""
    if _deferred_handlers and _is_main_thread():
        deferred_handler = _deferred_handlers.pop()
        _deferred_handlers.clear()
        deferred_handler()
