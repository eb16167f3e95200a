"""These operators present a stored matrix to SciPy's solvers."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from dask_coded.coding import precision
from dask_coded.operands import entry, labels
from dask_coded.operands.view import View
from dask_coded.stored.passes import products


class Operator(LinearOperator):
    """A stored matrix as a `LinearOperator`. A block of vectors takes one round trip."""

    def __init__(self, matrix: View) -> None:
        super().__init__(precision.working(matrix.dtype), matrix.shape)
        self._matrix, self._turned = matrix, matrix.T

    def dot(self, x: Any) -> Any:
        self._check(x, axes=([1], [0]))
        return super().dot(x)

    def __rmul__(self, x: Any) -> Any:
        self._check(x, axes=([0], [-1]))
        return super().__rmul__(x)

    def _check(self, x: Any, axes: tuple[list[int], list[int]]) -> None:
        """Check an operand before SciPy's ``@`` strips it of its mask or its labels."""
        if isinstance(x, np.ndarray):
            entry.as_operand(x)
        labels.warn_if_ignored(labels.of(self._matrix), labels.of(x), axes)

    def _matmat(self, block: Any) -> np.ndarray:
        return self._product(self._matrix, entry.as_operand(block))

    def _rmatmat(self, block: Any) -> np.ndarray:
        # Conjugating the block and the result spares the matrix.
        return self._product(self._turned, entry.as_operand(block).conj()).conj()

    _matvec, _rmatvec = _matmat, _rmatmat

    def _product(self, a: Any, b: Any) -> np.ndarray:
        dtype = np.result_type(self.dtype, a.dtype, b.dtype)
        return products.matmul(a, b, dtype)


class GramOperator(LinearOperator):
    """The Gram matrix of a stored matrix as a `LinearOperator`, which is never formed."""

    def __init__(self, matrix: View) -> None:
        super().__init__(precision.working(matrix.dtype), (matrix.shape[1],) * 2)
        self._matrix = matrix

    def dot(self, x: Any) -> Any:
        if isinstance(x, np.ndarray):
            entry.as_operand(x)  # which refuses a mask, before SciPy drops it
        labels.warn_if_ignored(labels.of(self._matrix), labels.of(x), ([1], [0]))
        return super().dot(x)

    def _matmat(self, block: Any) -> np.ndarray:
        block = entry.as_operand(block)
        return products.gram_matmul(self._matrix, block, np.result_type(self.dtype, block.dtype))

    _matvec = _rmatvec = _rmatmat = _matmat

    def _adjoint(self) -> GramOperator:
        return self
