"""The kernels that are specific to CUDA. Importing any of them needs numba-cuda."""
