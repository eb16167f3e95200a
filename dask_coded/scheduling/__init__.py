"""Any K of N for Dask. Nothing here knows of matrices."""
