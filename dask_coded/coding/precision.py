"""The types that arithmetic is done in, and the error that it may make."""

from __future__ import annotations

import math

import numpy as np

# Integers are multiplied as floats whose norms multiply to at most 2**EXACT_BITS. The tolerance
# then keeps the error under a quarter, and rounding gives the exact value.
EXACT_BITS = 36
_EXACT_TOL = 2.0 ** -(EXACT_BITS + 2)


def is_exact(dtype: np.dtype) -> bool:
    return dtype.kind in "biu"


def is_codable(dtype: np.dtype) -> bool:
    return is_exact(dtype) or dtype.char in "efdFD"


def working(dtype: np.dtype) -> np.dtype:
    """Return the type of the shards of a matrix of this type."""
    return np.dtype("float64") if is_exact(dtype) else np.promote_types(dtype, "float32")


def widest(dtype: np.dtype) -> np.dtype:
    """Return the type to code a matrix as, if it may meet operands of any type."""
    return dtype if is_exact(dtype) else np.promote_types(dtype, "float64")


def partial(dtype: np.dtype) -> np.dtype:
    """Return the type of sums that are not yet complete."""
    return np.dtype("float32") if dtype == np.float16 else dtype


def as_partial(chunk: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return the operand in the type in which ``numpy.matmul(..., dtype=dtype)`` sums it.

    Integers stay as narrow as they are: a cast would not change the wrapped result.
    """
    if is_exact(dtype):
        return chunk
    if not np.can_cast(chunk.dtype, dtype):
        chunk = chunk.astype(dtype)
    return chunk.astype(partial(dtype), copy=False)


def at_least(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return the values in at least the working precision of ``dtype``. Real values stay real."""
    real = np.finfo(working(dtype)).dtype
    return values.astype(np.promote_types(values.dtype, real), copy=False)


def default_tol(dtype: np.dtype) -> float:
    return 1e-4 if np.finfo(working(dtype)).bits == 32 else 1e-10


def headroom(dtype: np.dtype, inner: int, tol: float | None = None) -> float:
    """Return by how much a decode may amplify a product's rounding and stay within ``tol``."""
    allowed = _EXACT_TOL if is_exact(dtype) else tol or default_tol(dtype)
    # Scales are powers of two, shards may exceed their blocks, and long sums round more.
    roundings = 16 + math.sqrt(inner) / 16
    return allowed / (roundings * float(np.finfo(working(dtype)).epsneg))
