"""How a matrix's columns vary, found a chunk of rows at a time."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

# Rows are taken this many at a time, so that no copy is as large as the chunk.
_STRIP = 8192


class Moments(NamedTuple):
    """Sums over the rows, each with its weight."""

    squares: np.ndarray  # of each column, less its offset
    factor: np.ndarray  # R of the QR of those columns; it has no rows unless it was asked for
    energy: float  # the squares of all entries as they are
    shares: np.ndarray  # each column's part in the squares of its row


@np.errstate(over="ignore", invalid="ignore")
def of_rows(chunk: np.ndarray, weights: np.ndarray, offset: np.ndarray, *, factor: bool) -> Moments:
    zeros = np.zeros(chunk.shape[1])
    found = nothing = Moments(zeros, np.zeros((0, len(zeros))), 0.0, zeros)
    for start in range(0, len(chunk), _STRIP):
        rows, weight = chunk[start : start + _STRIP].astype(float), weights[start : start + _STRIP]
        squares = rows**2
        norms = squares.sum(axis=1)
        shares = weight / np.where(norms > 0, norms, 1) @ squares
        rows = (rows - offset) * np.sqrt(weight)[:, None]
        kept = rows if factor else nothing.factor
        found = merged(found, Moments((rows**2).sum(axis=0), kept, weight @ norms, shares))
    return found


def merged(*parts: Moments) -> Moments:
    squares, factors, energies, shares = zip(*parts)
    factor: Any = np.linalg.qr(np.concatenate(factors), mode="r")
    return Moments(np.sum(squares, axis=0), factor, sum(energies), np.sum(shares, axis=0))
