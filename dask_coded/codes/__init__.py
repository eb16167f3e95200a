"""The mathematics: tables, refinement, decoding weights and padding. No data, no Dask."""
