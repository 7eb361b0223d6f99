"""Training and prediction on Dask. These modules are imported only for Dask inputs."""
