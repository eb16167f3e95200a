"""A coded matrix as SciPy's solvers want it."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from dask_coded.array import products
from dask_coded.graphs import door
from dask_coded.graphs.view import View
from dask_coded.kernels import precision


class Operator(LinearOperator):
    """A block of vectors is one product, and so one round trip."""

    def __init__(self, matrix: View, tol: float | None = None) -> None:
        super().__init__(precision.working(matrix.dtype), matrix.shape)
        self._matrix, self._tol = matrix, tol

    def _matmat(self, block: Any) -> np.ndarray:
        return self._product(self._matrix, door.as_operand(block))

    def _rmatmat(self, block: Any) -> np.ndarray:
        # Conjugating the block and the result spares the shards.
        return self._product(door.as_operand(block).conj().T, self._matrix).conj().T

    _matvec, _rmatvec = _matmat, _rmatmat

    def _product(self, a: Any, b: Any) -> np.ndarray:
        dtype = np.result_type(self.dtype, a.dtype, b.dtype)
        return products.matmul(a, b, dtype=dtype, tol=self._tol).compute()
