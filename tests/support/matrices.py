"""Lazy matrices whose values are known."""

import dask.array as da
import numpy as np
from dask.base import tokenize


def _load(seed, shape, block_info):
    return dense(seed, shape)[tuple(slice(*ends) for ends in block_info[None]["array-location"])]


def dense(seed, shape):
    return np.random.default_rng(seed).standard_normal(shape)


def lazy(seed, shape, chunks):
    """`dense`, made on the workers by tasks named "load"."""
    chunks = da.core.normalize_chunks(chunks, shape)
    name = f"load-{tokenize(seed, shape, chunks)}"
    return da.map_blocks(_load, seed, shape, chunks=chunks, meta=np.empty((0, 0)), name=name)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-9 * np.abs(expected).max())
