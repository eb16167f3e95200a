"""Take a chunk a few rows at a time, so that they stay in the cache for all that a pass does."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from dask_coded.coding.chunks import is_sparse

_CACHED_ENTRIES = 2**17
_SPARSE_ROWS = 2**16


def height(columns: int, width: int) -> int:
    """Return the rows of a strip whose product has ``width`` columns, and is cheap to add up."""
    return max(_CACHED_ENTRIES // columns, min(8 * width, 2048), 16)


def cut(chunk: Any, targets: np.ndarray | None, rows: int) -> Iterator[tuple[Any, np.ndarray]]:
    """Yield strips of at most this many rows with their targets, less the rows of no weight."""
    chunk = chunk.tocsr() if is_sparse(chunk) else np.asarray(chunk)
    targets = np.ones((chunk.shape[0], 1)) if targets is None else targets
    all_count = targets[:, 0].all()
    for start in range(0, len(targets), rows):
        own = targets[start : start + rows]
        strip = chunk if len(own) == len(targets) else chunk[start : start + rows]
        if not all_count:
            counted = np.flatnonzero(own[:, 0])
            strip, own = strip[counted], own[counted]
        if len(own):
            yield strip, own


def shifted(
    chunk: Any, targets: np.ndarray | None, shift: np.ndarray | None, width: int
) -> Iterator[tuple[Any, np.ndarray]]:
    """Yield strips in double precision, with the ``shift`` taken off each row if there is one."""
    rows = _SPARSE_ROWS if is_sparse(chunk) else height(chunk.shape[1], width)
    for strip, own in cut(chunk, targets, rows):
        yield strip.astype(double(strip), copy=False) if shift is None else strip - shift, own


def double(*arrays: Any) -> np.dtype:
    """Return the type that kernels compute in: float64, or complex128 if any array is complex."""
    return np.dtype(complex if any(map(np.iscomplexobj, arrays)) else float)


def dense(strip: Any) -> np.ndarray:
    return strip.toarray() if is_sparse(strip) else strip


def added(*parts: Any) -> Any:
    """Return the sum of arrays, or the sums of tuples of them."""
    if isinstance(parts[0], tuple):
        return tuple(added(*each) for each in zip(*parts))
    total = parts[0] + parts[1] if len(parts) > 1 else parts[0]
    for part in parts[2:]:
        total += part
    return total


def factor(*parts: np.ndarray) -> Any:
    """Return R of the QR decomposition of these matrices, stacked."""
    return np.linalg.qr(np.concatenate(parts), mode="r")
