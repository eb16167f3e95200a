"""Turn a plan into tasks. Nothing else constructs a dask Array."""
