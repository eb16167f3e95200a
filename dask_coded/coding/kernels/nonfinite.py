"""NaN and infinity. Coding would spread them, so they are taken out and put back."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class NonFinite:
    """The NaN and infinities of a matrix. NaN are many and get a mask; infinities get a list."""

    nan_rows: np.ndarray
    nan_columns: np.ndarray
    inf_rows: np.ndarray
    inf_columns: np.ndarray
    inf_values: np.ndarray
    nan_mask: bytes
    flipped: bool = False

    @classmethod
    def take(cls, matrix: np.ndarray) -> tuple[np.ndarray, NonFinite | None]:
        """Return the matrix with zeros for NaN and infinity, and a record of those or None."""
        finite = np.isfinite(matrix)
        if finite.all():
            return matrix, None
        nan = np.isnan(matrix)
        rows, columns = np.nonzero(~(finite | nan))
        return np.where(finite, matrix, 0), cls._of(nan, rows, columns, matrix[rows, columns])

    @classmethod
    def _of(cls, nan: Any, rows: np.ndarray, columns: np.ndarray, inf: np.ndarray) -> NonFinite:
        mask = zlib.compress(np.packbits(nan.ravel()).tobytes(), level=1)
        return cls(nan.any(axis=1), nan.any(axis=0), rows, columns, inf, mask)

    def _nan(self) -> np.ndarray:
        packed = np.frombuffer(zlib.decompress(self.nan_mask), np.uint8)
        bits = np.unpackbits(np.asarray(packed, like=self.nan_rows))
        rows, columns = (len(self.nan_rows), len(self.nan_columns))[:: -1 if self.flipped else 1]
        nan = bits[: rows * columns].reshape(rows, columns).astype(bool)
        return nan.T if self.flipped else nan

    @property
    def T(self) -> NonFinite:
        return replace(
            self,
            nan_rows=self.nan_columns,
            nan_columns=self.nan_rows,
            inf_rows=self.inf_columns,
            inf_columns=self.inf_rows,
            flipped=not self.flipped,
        )

    def restore(self, matrix: np.ndarray) -> np.ndarray:
        """Put the NaN and infinities back into a matrix, in place."""
        matrix[self._nan()] = np.nan
        matrix[self.inf_rows, self.inf_columns] = self.inf_values
        return matrix

    def place_infinities(self, signs: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Write the infinities into ``signs``, which stands for these sorted columns."""
        signs[self.inf_rows, np.searchsorted(columns, self.inf_columns)] = signs_of(self.inf_values)
        return signs


def signs_of(values: np.ndarray) -> np.ndarray:
    """Return 0, ±1 or ±inf for each value, which multiplies an infinity as the value would."""
    if values.dtype.kind != "c":
        return np.where(np.isinf(values), values, np.sign(values)).astype(np.float32)
    signs = signs_of(values.real).astype(np.complex64)
    signs.imag = signs_of(values.imag)
    return signs
