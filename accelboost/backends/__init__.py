"""Device backends, which allocate arrays and launch kernels, and the communicator interface."""
