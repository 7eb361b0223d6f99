"""Distinguishes GPU failures from other exceptions by inspecting their tracebacks."""

import traceback
from types import FrameType
from typing import NoReturn

import cupy

from ..fallback import AutomaticGpuError, gpu_has_failed
from ..reporter import Reporter
from .code_cache import KernelError

_CUPY_PACKAGES = {"cupy", "cupy_backends", "cupyx"}


def translate_error(
    error: BaseException, device: str, is_automatic: bool, required_bytes: int = 0
) -> None:
    """Raise a more informative exception in place of `error`, or return if there is none.

    If `is_automatic`, a GPU-specific failure becomes `AutomaticGpuError`. Otherwise, an
    out-of-memory error gains the name of the `device` and the estimate `required_bytes`.
    """
    if is_automatic and _is_gpu_specific(error):
        if _is_persistent(error):
            gpu_has_failed.set()
        _raise_without_context(AutomaticGpuError, f"{type(error).__name__}: {error}")
    # If a sort runs out of memory, CuPy raises MemoryError instead of OutOfMemoryError.
    packages = {_get_package(frame) for frame in _get_frames(error)}
    if isinstance(error, MemoryError) and _CUPY_PACKAGES & packages:
        requirement = f" This fit needs up to {required_bytes / 2**20:,.0f} MiB beyond its input."
        advice = f"{requirement if required_bytes else ''} Free GPU memory, or pass device='cpu'."
        _raise_without_context(MemoryError, f"{device}: {error}{advice}")


def _raise_without_context(error_type: type[Exception], message: str) -> NoReturn:
    """Raise an exception that holds no reference to the one being handled.

    `from None` would keep it in `__context__`, and Dask may be unable to pickle it.
    """
    try:
        raise error_type(message)
    except error_type as error:
        error.__context__ = None
        raise


def _is_gpu_specific(error: BaseException) -> bool:
    """Return whether the same work might succeed on the CPU. Callback errors never qualify."""
    frames = _get_frames(error)
    in_callback = any(frame.f_code is Reporter.run_callbacks.__code__ for frame in frames)
    if in_callback or isinstance(error, Warning) or not isinstance(error, Exception):
        return False
    return isinstance(error, KernelError) or any(
        _get_package(frame) in _CUPY_PACKAGES or _is_user_frame_with_gpu_arrays(frame)
        for frame in frames
    )


def _is_persistent(error: BaseException) -> bool:
    """Return whether `error` is likely to recur in any later work on the GPU.

    Running out of memory may be transient, and other errors may be due to one loss or input.
    """
    is_transient = isinstance(error, MemoryError | TypeError | ValueError | IndexError)
    return not (is_transient or any(map(_is_user_frame_with_gpu_arrays, _get_frames(error))))


def _is_user_frame_with_gpu_arrays(frame: FrameType) -> bool:
    """Return whether `frame` is user code, such as a NumPy-only loss, that holds CuPy arrays."""
    if _get_package(frame) in {"accelboost", "array_api_compat", "numpy", *_CUPY_PACKAGES}:
        return False
    return any(isinstance(value, cupy.ndarray) for value in frame.f_locals.values())


def _get_frames(error: BaseException) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_tb(error.__traceback__)]


def _get_package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
