"""A chunk, a few rows at a time: they stay in the cache for all that a pass does to them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dask_coded.coding.chunks import is_sparse

_CACHED_ENTRIES = 2**16
_SPARSE_ROWS = 2**16


def height(features: int, width: int) -> int:
    """Of a strip that meets ``width`` columns. Adding up its result must cost little beside it."""
    return max(_CACHED_ENTRIES // features, min(8 * width, 2048), 16)


def cut(chunk: Any, targets: np.ndarray, rows: int) -> Iterator[tuple[Any, np.ndarray]]:
    """Samples of no weight are left out."""
    if is_sparse(chunk):
        chunk, rows = chunk.tocsr(), _SPARSE_ROWS
    for start in range(0, len(targets), rows):
        own = targets[start : start + rows]
        strip = chunk if len(own) == len(targets) else chunk[start : start + rows]
        if not own[:, 0].all():
            counted = np.flatnonzero(own[:, 0])
            strip, own = strip[counted], own[counted]
        if len(own):
            yield strip, own


class Centred(NamedTuple):
    """``rows - offset``, which is not formed: sparse rows would fill in."""

    rows: Any
    offset: np.ndarray | None

    def times(self, block: np.ndarray) -> np.ndarray:
        product = self.rows @ block
        return product if self.offset is None else product - self.offset @ block

    def transposed_times(self, block: np.ndarray) -> np.ndarray:
        product = self.rows.T @ block
        return product if self.offset is None else product - np.outer(self.offset, block.sum(0))

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """Of the features, and then a column of ones."""
        root, sums = np.sqrt(weights)[:, None], self.transposed_times(weights[:, None])
        if self.offset is None:
            scaled = self.rows * root
            inner = scaled.T @ scaled
        else:
            scaled, shift = self.rows.multiply(root).tocsr(), np.outer(sums, self.offset)
            inner = (scaled.T @ scaled).toarray() - shift - shift.T
            inner -= weights.sum() * np.outer(self.offset, self.offset)
        return np.block([[inner, sums], [sums.T, weights.sum()]])


def centred(
    chunk: Any, targets: np.ndarray, mean: np.ndarray, width: int
) -> Iterator[tuple[Centred, np.ndarray]]:
    """Dense rows are centred before they are multiplied, so that a large mean costs no digits."""
    rows = height(len(mean), width)
    buffer = None if is_sparse(chunk) else np.empty((min(rows, len(targets)), len(mean)))
    for strip, own in cut(chunk, targets, rows):
        if buffer is None:
            yield Centred(strip.astype(float, copy=False), mean), own
        else:
            yield Centred(np.subtract(strip, mean, out=buffer[: len(own)]), None), own


def added(*parts: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(sum(each[1:], each[0]) for each in zip(*parts))


def factor(*parts: np.ndarray) -> Any:
    """R of the QR of these, stacked."""
    return np.linalg.qr(np.concatenate(parts), mode="r")
