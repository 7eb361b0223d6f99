"""CPU-specific kernels."""
