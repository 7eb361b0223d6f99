"""Retries on the CPU any work that failed on a GPU that `device="auto"` selected."""

import threading
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, cast

from .communicator import MixedDevicesError

gpu_has_failed = threading.Event()  # once it is set, `device="auto"` keeps host data on the CPU


class AutomaticGpuError(RuntimeError):
    """A GPU that `device="auto"` selected for host data failed. The CPU can repeat the work."""


def with_cpu_fallback[Function: Callable[..., Any]](function: Function) -> Function:
    """Wrap `function` so that it warns and retries with `device="cpu"` after such a failure.

    The first argument of `function` must have a `device`, and `with_device` to change it.
    """

    @wraps(function)
    def call_with_fallback(config: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return function(config, *args, **kwargs)
        except AutomaticGpuError as error:
            warnings.warn(f"The GPU failed, so using the CPU: {error}", stacklevel=4)
        except MixedDevicesError:
            if config.device != "auto":
                raise
            warnings.warn("Not every worker can train on a GPU, so using the CPU.", stacklevel=4)
        return function(config.with_device("cpu"), *args, **kwargs)

    return cast(Function, call_with_fallback)
