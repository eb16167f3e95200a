"""How the columns of a table vary. The table is a chunk's columns, and then its targets."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np

from dask_coded.coding.chunks import is_sparse
from dask_coded.errors import CodedValueError
from dask_coded.linalg.kernels import strips

# What is kept of the centred columns: the squares of each, their Gram matrix, or a factor F of it,
# with `F.conj().T @ F == gram`. A factor keeps twice the digits where columns are nearly alike.
Detail = Literal["squares", "gram", "factor"]


class Moments(NamedTuple):
    """The count, total weight and mean of some rows, and ``values`` for their spread about it."""

    rows: int
    weight: float
    mean: np.ndarray
    detail: Detail
    values: np.ndarray

    @property
    def squares(self) -> np.ndarray:
        """The sum of each column's squared deviations."""
        if self.detail == "factor":
            return np.sum(abs(self.values) ** 2, axis=0)
        squares = self.values if self.detail == "squares" else self.values.diagonal()
        return np.maximum(0, squares.real)

    @np.errstate(over="ignore", invalid="ignore")
    def about(self, centre: np.ndarray) -> Moments:
        """Return the moments of the deviations from another point than the mean."""
        row = np.sqrt(self.weight) * (self.mean - centre)
        if self.detail == "factor":
            values = np.vstack([self.values, row])
        elif self.detail == "gram":
            values = self.values + np.outer(row.conj(), row)
        else:
            values = self.values + abs(row) ** 2
        return self._replace(mean=centre, values=values)

    def uncentred(self) -> Moments:
        return self.about(np.zeros_like(self.mean))


@np.errstate(over="ignore", invalid="ignore")
def of(chunk: Any, targets: np.ndarray | None, *, detail: Detail) -> Moments | None:
    """Return a chunk's moments, or None if no row has weight."""
    targets = np.ones((chunk.shape[0], 1)) if targets is None else targets
    if not targets[:, 0].any():
        return None
    if is_sparse(chunk) and detail != "factor":
        pieces = strips.shifted(chunk, targets, None, 1)
        return merged(*(_of_sparse(*piece, detail) for piece in pieces))
    return _of_dense(chunk, targets, detail)


def of_folds(
    chunk: Any, targets: np.ndarray, *, detail: Detail, folds: int
) -> list[Moments | None]:
    """Return the moments of each fold. The last of the ``targets`` is each row's fold."""
    weights, y, fold = targets[:, 0], targets[:, 1:-1], targets[:, -1]
    tables = (np.column_stack([weights * (fold == each), y]) for each in range(folds))
    return [of(chunk, table, detail=detail) for table in tables]


@np.errstate(over="ignore", invalid="ignore")
def merged(*parts: Moments | None) -> Moments | None:
    """Return the moments of all these rows together."""
    present = [part for part in parts if part]
    if len(present) < 2:
        return next(iter(present), None)
    first, weight = present[0], sum(part.weight for part in present)
    mean = first.mean + sum(part.weight / weight * (part.mean - first.mean) for part in present)
    each = (part.about(mean).values for part in present)
    values: Any = strips.factor(*each) if first.detail == "factor" else sum(each)
    return Moments(sum(part.rows for part in present), weight, mean, first.detail, values)


def required(found: Moments | None) -> Moments:
    """Refuse the moments of no rows."""
    if found is None:
        raise CodedValueError("There are no samples, or their weights are all zero. Give some.")
    return found


def merged_folds(*parts: list[Moments | None]) -> list[Moments | None]:
    return [merged(*fold) for fold in zip(*parts)]


def turned_gram(chunk: Any, targets: Any, *, mean: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return the weighted Gram matrix of ``(table - mean) @ basis``."""
    total = np.zeros((basis.shape[1],) * 2, basis.dtype)
    for strip, own in strips.cut(chunk, targets, strips.height(*basis.shape)):
        turned = _table(strip, own, mean)[:, 1:] @ basis
        total += turned.conj().T @ turned
    return total


def _table(strip: Any, targets: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Return ``[1, table - shift]``, with each row times the root of its weight."""
    columns, weights = strip.shape[1], targets[:, :1].real
    table = np.empty((len(targets), 1 + len(shift)), shift.dtype)
    table[:, 0], table[:, 1 + columns :] = 1, targets[:, 1:] - shift[columns:]
    np.subtract(strips.dense(strip), shift[:columns], out=table[:, 1 : 1 + columns])
    if (weights != 1).any():
        table *= np.sqrt(weights)
    return table


def _of_dense(chunk: Any, targets: np.ndarray, detail: Detail) -> Moments:
    """Take off the first strip's mean, and let a leading column of ones measure what is left."""
    width, dtype = chunk.shape[1] + targets.shape[1], strips.double(chunk, targets)
    rows = strips.height(chunk.shape[1], 1 if detail == "squares" else width)
    total = np.zeros(({"squares": 2, "gram": width, "factor": 0}[detail], width), dtype)
    shift = np.empty(0)
    for strip, own in strips.cut(chunk, targets, rows):
        if not shift.size:
            weights = own[:, 0].real
            shift = np.r_[weights @ strip, weights @ own[:, 1:]].astype(dtype) / weights.sum()
        table = _table(strip, own, shift)
        if detail == "factor":
            total = strips.factor(total, table)
        elif detail == "gram":
            total += table.conj().T @ table
        else:
            total += table[:, 0] @ table, np.einsum("ij,ij->j", table.conj(), table)
    weight, rest = float(targets[:, 0].real.sum()), total[0, 1:] / total[0, 0]
    if detail == "factor":
        values = total[1:, 1:]
    elif detail == "gram":
        values = total[1:, 1:] - np.outer(weight * rest.conj(), rest)
    else:
        values = total[1, 1:] - weight * abs(rest) ** 2
    return Moments(int(np.count_nonzero(targets[:, 0])), weight, shift + rest, detail, values)


def _of_sparse(strip: Any, targets: np.ndarray, detail: Detail) -> Moments:
    if not strip.has_canonical_format:
        strip = strip.copy()
        strip.sum_duplicates()
    weights, columns = targets[:, 0].real, strip.shape[1]
    weight = float(weights.sum())
    mean, centre = strip.T @ weights / weight, weights @ targets[:, 1:] / weight
    y = targets[:, 1:] - centre
    # Stored entries and zeros are summed apart, so that nothing cancels.
    own = np.repeat(weights, np.diff(strip.indptr))
    squares = np.bincount(strip.indices, own * abs(strip.data - mean[strip.indices]) ** 2, columns)
    has_zeros = np.bincount(strip.indices, minlength=columns) < len(targets)
    of_zeros = np.where(has_zeros, weight - np.bincount(strip.indices, own, columns), 0)
    squares = squares + of_zeros * abs(mean) ** 2
    values = np.r_[squares, weights @ abs(y) ** 2]
    if detail == "gram":
        weighted = weights[:, None] * y
        gram = (strip.conj().T @ strip.multiply(weights[:, None]).tocsr()).toarray()
        gram -= np.outer(weight * mean.conj(), mean)
        np.fill_diagonal(gram, squares)
        cross = strip.conj().T @ weighted - np.outer(mean.conj(), weighted.sum(axis=0))
        values = np.block([[gram, cross], [cross.conj().T, y.conj().T @ weighted]])
    return Moments(len(targets), weight, np.r_[mean, centre], detail, values)
