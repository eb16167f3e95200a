"""Hypothesis strategies for operands, chunkings and codes."""

import dask.array as da
import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from dask_coded import Code

FLOATS = ["float16", "float32", "float64", "complex64", "complex128"]
EXACT = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
CODES = [
    Code(2, 1, 2, 7),
    Code(2, 1, 1, 4),
    Code(1, 3, 1, 4),
    Code(2, 2, 1, 6),
    Code.matdot(2, 5),
    Code(1, 1, 1, 2),
]

seeds = st.integers(0, 2**32 - 1)
codes = st.sampled_from(CODES)
dtypes = st.sampled_from(FLOATS + EXACT)
lengths = st.sampled_from([5, 1, 2, 3, 7, 8, 13, 0])


def examples(count):
    """The same ones on every run."""
    return settings(
        max_examples=count,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


def values(rng, shape, dtype):
    """Integers span their whole type, or only a few bits of it."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.3
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        whole = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        whole[rng.random(shape) < 0.1] = limits.min
        return whole >> dtype.type(rng.choice([0, rng.integers(limits.bits)]))
    imaginary = 1j * rng.standard_normal(shape) if dtype.kind == "c" else 0
    return (rng.standard_normal(shape) + imaginary).astype(dtype)


def spoil(rng, array, fillers=(np.nan, np.inf, -np.inf, 0, 0, 0)):
    """Put a few of these into an array of floats."""
    if array.size and array.dtype.kind in "fc":
        places = rng.integers(array.size, size=rng.integers(5))
        array.flat[places] = rng.choice(fillers, len(places))
    return array


def chunks(rng, shape):
    """Uneven, and now and then empty."""
    cuts = (np.sort(rng.integers(length + 1, size=rng.integers(3))) for length in shape)
    return tuple(tuple(np.diff([0, *cut, n]).tolist()) for cut, n in zip(cuts, shape))


def operand(rng, array):
    """As NumPy's array in either order, or as Dask's in any chunks."""
    array = np.asarray(array, order=rng.choice(["C", "F"]))
    return array if rng.random() < 0.25 else da.from_array(array, chunks(rng, array.shape))


def unknown(array, sizes):
    """As after a filter: in these chunks of rows, whose sizes Dask does not know."""
    lazy = da.from_array(array, {0: tuple(sizes)})
    hidden = (np.nan,) * len(sizes), *lazy.chunks[1:]
    return lazy.map_blocks(np.copy, chunks=hidden, meta=lazy._meta)
