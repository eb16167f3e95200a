"""How a matrix's columns vary, found a chunk of rows at a time."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

# Rows are taken this many at a time, so that no copy is as large as the chunk.
_STRIP = 8192


class Moments(NamedTuple):
    """Sums over the rows, each with its weight."""

    sums: np.ndarray  # of each column, less its offset
    squares: np.ndarray  # of the same
    factor: np.ndarray  # R of the QR of ones and those columns; no rows unless it was asked for
    energy: float  # the squares of all entries as they are
    shares: np.ndarray  # each column's part in the squares of its row

    def centred(self, weight: float) -> Moments:
        """As if the offset had been the mean."""
        squares = np.maximum(0, self.squares - self.sums**2 / weight)
        factor = np.concatenate([0 * self.factor[:1], self.factor[1:]])
        return self._replace(sums=0 * self.sums, squares=squares, factor=factor)


@np.errstate(over="ignore", invalid="ignore")
def of_rows(chunk: np.ndarray, weights: np.ndarray, offset: np.ndarray, *, factor: bool) -> Moments:
    zeros = np.zeros(chunk.shape[1])
    found = nothing = Moments(zeros, zeros, np.zeros((0, 1 + len(zeros))), 0.0, zeros)
    for start in range(0, len(chunk), _STRIP):
        rows, weight = chunk[start : start + _STRIP].astype(float), weights[start : start + _STRIP]
        squares = rows**2
        norms = squares.sum(axis=1)
        shares = weight / np.where(norms > 0, norms, 1) @ squares
        root = np.sqrt(weight)
        rows = (rows - offset) * root[:, None]
        kept = np.column_stack([root, rows]) if factor else nothing.factor
        strip = Moments(root @ rows, (rows**2).sum(axis=0), kept, weight @ norms, shares)
        found = merged(found, strip)
    return found


def merged(*parts: Moments) -> Moments:
    sums, squares, factors, energies, shares = zip(*parts)
    factor: Any = np.linalg.qr(np.concatenate(factors), mode="r")
    return Moments(np.sum(sums, 0), np.sum(squares, 0), factor, sum(energies), np.sum(shares, 0))
