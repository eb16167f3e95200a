"""How the columns of a table vary. The table is the features, and then the targets."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np

from dask_coded.coding.chunks import is_sparse
from dask_coded.linalg.kernels import strips

# Of the centred columns: the squares of each, their Gram matrix, or R of their QR. The last takes
# several times as long, and keeps twice the digits where columns are nearly alike.
Detail = Literal["squares", "gram", "factor"]


class Moments(NamedTuple):
    rows: int
    weight: float
    mean: np.ndarray
    detail: Detail
    values: np.ndarray

    @property
    def squares(self) -> np.ndarray:
        if self.detail == "factor":
            return np.sum(self.values**2, axis=0)
        return np.maximum(0, self.values if self.detail == "squares" else self.values.diagonal())

    def about(self, centre: np.ndarray) -> Moments:
        """As if that were the mean."""
        row = np.sqrt(self.weight) * (self.mean - centre)
        if self.detail == "factor":
            values = np.vstack([self.values, row])
        else:
            values = self.values + (np.outer(row, row) if self.detail == "gram" else row**2)
        return self._replace(mean=centre, values=values)


@np.errstate(over="ignore", invalid="ignore")
def of(chunk: Any, targets: np.ndarray, *, detail: Detail) -> Moments | None:
    """None if no sample has weight."""
    if not targets[:, 0].any():
        return None
    if is_sparse(chunk):
        pieces = strips.cut(chunk, targets, len(targets))
        return merged(*(_of_sparse(*piece, detail) for piece in pieces))
    return _of_dense(chunk, targets, detail)


def of_folds(
    chunk: Any, targets: np.ndarray, *, detail: Detail, folds: int
) -> list[Moments | None]:
    """The last of the ``targets`` is each sample's fold."""
    weights, y, fold = targets[:, 0], targets[:, 1:-1], targets[:, -1]
    tables = (np.column_stack([weights * (fold == each), y]) for each in range(folds))
    return [of(chunk, table, detail=detail) for table in tables]


@np.errstate(over="ignore", invalid="ignore")
def merged(*parts: Moments | None) -> Moments | None:
    present = [part for part in parts if part]
    if len(present) < 2:
        return next(iter(present), None)
    first, weight = present[0], sum(part.weight for part in present)
    mean = first.mean + sum(part.weight / weight * (part.mean - first.mean) for part in present)
    each = (part.about(mean).values for part in present)
    values: Any = strips.factor(*each) if first.detail == "factor" else sum(each)
    return Moments(sum(part.rows for part in present), weight, mean, first.detail, values)


def merged_folds(*parts: list[Moments | None]) -> list[Moments | None]:
    return [merged(*fold) for fold in zip(*parts)]


def _of_dense(chunk: np.ndarray, targets: np.ndarray, detail: Detail) -> Moments:
    """The first strip's mean is taken off, and a leading column of ones measures what is left."""
    features, width = chunk.shape[1], chunk.shape[1] + targets.shape[1]
    rows = strips.height(features, 1 if detail == "squares" else width)
    buffer, shift = np.empty((min(rows, len(chunk)), width)), np.empty(0)
    total = np.zeros(({"squares": 2, "gram": width, "factor": 0}[detail], width))
    for strip, own in strips.cut(chunk, targets, rows):
        weights, table = own[:, 0], buffer[: len(own)]
        if not shift.size:
            shift = np.r_[weights @ strip, weights @ own[:, 1:]] / weights.sum()
        table[:, 0], table[:, 1 + features :] = 1, own[:, 1:] - shift[features:]
        np.subtract(strip, shift[:features], out=table[:, 1 : 1 + features])
        if (weights != 1).any():
            table *= np.sqrt(weights)[:, None]
        if detail == "factor":
            total = strips.factor(total, table)
        elif detail == "gram":
            total += table.T @ table
        else:
            total += table[:, 0] @ table, np.einsum("ij,ij->j", table, table)
    weight, rest = float(targets[:, 0].sum()), total[0, 1:] / total[0, 0]
    if detail == "factor":
        values = total[1:, 1:]
    elif detail == "gram":
        values = total[1:, 1:] - weight * np.outer(rest, rest)
    else:
        values = total[1, 1:] - weight * rest**2
    return Moments(int(np.count_nonzero(targets[:, 0])), weight, shift + rest, detail, values)


def _of_sparse(strip: Any, targets: np.ndarray, detail: Detail) -> Moments:
    strip = strip.astype(float)
    strip.sum_duplicates()
    weights, weight, columns = targets[:, 0], float(targets[:, 0].sum()), strip.shape[1]
    mean, centre = strip.T @ weights / weight, weights @ targets[:, 1:] / weight
    y = targets[:, 1:] - centre
    # Stored entries and zeros apart, so that nothing cancels.
    own = np.repeat(weights, np.diff(strip.indptr))
    squares = np.bincount(strip.indices, own * (strip.data - mean[strip.indices]) ** 2, columns)
    has_zeros = np.bincount(strip.indices, minlength=columns) < len(targets)
    squares = squares + has_zeros * (weight - np.bincount(strip.indices, own, columns)) * mean**2
    values = np.r_[squares, weights @ y**2]
    if detail != "squares":
        rows, weighted = strips.Centred(strip, mean), weights[:, None] * y
        gram, cross = rows.gram(weights)[:-1, :-1], rows.transposed_times(weighted)
        np.fill_diagonal(gram, squares)
        detail, values = "gram", np.block([[gram, cross], [cross.T, y.T @ weighted]])
    return Moments(len(targets), weight, np.r_[mean, centre], detail, values)
