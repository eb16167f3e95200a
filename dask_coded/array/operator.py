"""A coded matrix as SciPy's solvers want it."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from dask_coded.array import products
from dask_coded.array.view import View
from dask_coded.graphs import operands
from dask_coded.kernels import precision


class Operator(LinearOperator):
    """A block of vectors is one product, and so one round trip."""

    def __init__(self, matrix: View) -> None:
        super().__init__(precision.working(matrix.dtype), matrix.shape)
        self._matrix = matrix

    def _matmat(self, block: Any) -> np.ndarray:
        return self._product(self._matrix, operands.as_operand(block))

    def _rmatmat(self, block: Any) -> np.ndarray:
        # Conjugating the block and the result spares the shards.
        return self._product(operands.as_operand(block).conj().T, self._matrix).conj().T

    _matvec, _rmatvec = _matmat, _rmatmat

    def _product(self, a: Any, b: Any) -> np.ndarray:
        return products.matmul(a, b, dtype=np.result_type(self.dtype, a.dtype, b.dtype)).compute()
