"""The CUDA backend. Its modules require CuPy, and are imported only when a GPU is selected."""
