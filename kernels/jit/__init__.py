"""Compiles the same kernel source for the CPU and CUDA targets."""
