"""A job and what befalls the cluster meanwhile, played with plain Dask and then with us."""
