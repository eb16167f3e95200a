"""NaN and infinity. Coding would spread them, so they are taken out and put back."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True, eq=False)
class Holes:
    """Where a matrix was not finite. Masks of NaN are large and regular; infinities are few."""

    nan_rows: np.ndarray
    nan_columns: np.ndarray
    inf_rows: np.ndarray
    inf_columns: np.ndarray
    inf_values: np.ndarray
    nan_mask: bytes
    flipped: bool = False

    @classmethod
    def take(cls, matrix: np.ndarray) -> tuple[np.ndarray, Holes | None]:
        """The matrix with zeros in its holes, and the holes."""
        finite = np.isfinite(matrix)
        if finite.all():
            return matrix, None
        nan = np.isnan(matrix)
        rows, columns = np.nonzero(~(finite | nan))
        mask = zlib.compress(np.packbits(nan.ravel()).tobytes(), level=1)
        holes = cls(nan.any(axis=1), nan.any(axis=0), rows, columns, matrix[rows, columns], mask)
        return np.where(finite, matrix, 0), holes

    @property
    def T(self) -> Holes:
        return replace(
            self,
            nan_rows=self.nan_columns,
            nan_columns=self.nan_rows,
            inf_rows=self.inf_columns,
            inf_columns=self.inf_rows,
            flipped=not self.flipped,
        )

    def restore(self, matrix: np.ndarray) -> np.ndarray:
        """Put the holes back, in place."""
        packed = np.asarray(np.frombuffer(zlib.decompress(self.nan_mask), np.uint8), like=matrix)
        target = matrix.T if self.flipped else matrix
        target[np.unpackbits(packed)[: matrix.size].reshape(target.shape).astype(bool)] = np.nan
        matrix[self.inf_rows, self.inf_columns] = self.inf_values
        return matrix

    def place_infinities(self, signs: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Write them into ``signs``, which stands for these sorted columns of the matrix."""
        signs[self.inf_rows, np.searchsorted(columns, self.inf_columns)] = signs_of(self.inf_values)
        return signs


def signs_of(values: np.ndarray) -> np.ndarray:
    """Stand-ins that meet an infinity just as the values would: 0, ±1 and ±inf."""
    if values.dtype.kind != "c":
        return np.where(np.isinf(values), values, np.sign(values)).astype(np.float32)
    signs = signs_of(values.real).astype(np.complex64)
    signs.imag = signs_of(values.imag)
    return signs
