"""The only module that imports numba-cuda, which predates NumPy 2.5 and needs a workaround."""

import warnings

import numpy as np

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    import numba_cuda  # noqa: F401  (without it, `numba.cuda` is Numba's own, older target)
    from numba import cuda
    from numba.cuda import types
    from numba.cuda.core import rewrites
    from numba.cuda.extending import intrinsic
    from numba.cuda.np.numpy_support import from_dtype

    if not hasattr(np, "row_stack"):
        # numba-cuda overloads this function, which NumPy removed (NVIDIA/numba-cuda issue 907).
        vars(np)["row_stack"] = lambda arrays: np.vstack(arrays)
        try:
            import numba.cuda.np.arrayobj  # noqa: F401
        finally:
            del vars(np)["row_stack"]

__all__ = ["cuda", "from_dtype", "intrinsic", "rewrites", "types"]
