"""The CUDA target, which compiles a kernel's source to machine code."""
