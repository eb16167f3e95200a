"""Detect entries that are smaller than the rounding of what they were mixed with.

All values here are scaled, so that the error is the same for each.
"""

from __future__ import annotations

import numpy as np

MESSAGE = (
    "Some entries of this result are smaller than the rounding of the rows that they were mixed "
    "with, and cannot be told from zero. Encode the matrix without a `Code`, or accept that "
    "by giving `coded_matmul` a `tol`."
)

# In units of the last place. A matrix with nothing between zero and this has its zeros restored.
_TINY = 2**14
# How many times more small entries than chance would give are passed over.
_CHANCE = 16


def any_tiny(values: np.ndarray) -> bool:
    sizes = np.abs(values)
    least = _TINY * np.finfo(values.dtype).eps
    return bool(sizes.size and sizes.min() < least and ((sizes < least) & (sizes > 0)).any())


def restore_zeros(values: np.ndarray, error: float) -> bool:
    """Zero the noise in a matrix that had no tiny entries. Return whether ``error`` allowed it."""
    half = _TINY / 2 * float(np.finfo(values.dtype).eps)
    if error < half:
        values[np.abs(values) < half] = 0
    return error < half


def are_lost_in_rounding(values: np.ndarray, error: float) -> bool:
    """Return whether more entries are below the error than cancellation explains by chance."""
    sizes = np.abs(values)
    if not (small := int(np.count_nonzero(sizes < error))):
        return False
    return small > sizes.size * min(0.5, _CHANCE * error / max(float(sizes.mean()), error))
