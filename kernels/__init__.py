"""Numba kernels, installed as `accelboost.kernels`.

Every kernel is a plain Python function, which `jit` compiles for a device on first use. `ops`
and `tree` are shared by both devices. `cpu` and `cuda` hold the device-specific kernels, under the
same file names: `binning`, `partition`, `histogram`, `split_search`, `growth` and `prediction`.
"""
