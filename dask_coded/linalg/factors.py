"""Factor a tall matrix's Gram matrix with all of LAPACK's digits, in the fewest passes."""

from __future__ import annotations

import logging

import numpy as np

from dask_coded.linalg.kernels import moments
from dask_coded.linalg.kernels.moments import Moments
from dask_coded.linalg.rows import Rows

logger = logging.getLogger(__name__)

# A Gram matrix loses the square of the condition number. Up to this, that is hardly a digit more.
WELL_CONDITIONED = 10
# Up to this, it still makes the columns nearly orthogonal, and a second one loses nothing.
_ROUGHLY_RESOLVED = 1e6
# Squares that are smaller than this may have lost digits to underflow.
_LEAST_SQUARE = 1e-200


def factored(rows: Rows, gram: Moments) -> Moments:
    """Return the moments with a factor in the place of their Gram matrix. It may take a pass."""
    squares = gram.squares
    is_constant = (squares == 0) & (abs(gram.mean) > np.sqrt(_LEAST_SQUARE))
    live = np.flatnonzero(~is_constant)
    if live.size and np.isfinite(gram.values).all() and squares[live].min() > _LEAST_SQUARE:
        norms = np.sqrt(squares[live])
        scaled = gram.values[np.ix_(live, live)] / norms / norms[:, None]
        eigenvalues, vectors = np.linalg.eigh(scaled)
        if eigenvalues[0] * _ROUGHLY_RESOLVED**2 > eigenvalues[-1]:
            factor = np.zeros((len(live), len(squares)), vectors.dtype)
            if eigenvalues[0] * WELL_CONDITIONED**2 > eigenvalues[-1]:
                logger.info("The columns are far from dependent, so their Gram matrix serves.")
                factor[:, live] = _cholesky(scaled) * norms
            else:
                logger.info("The columns are correlated, so a second Gram matrix mends the first.")
                values, basis = np.sqrt(eigenvalues), np.zeros_like(factor.T)
                basis[live] = vectors / values / norms[:, None]
                second = rows.fold(moments.turned_gram, mean=gram.mean, basis=basis)
                factor[:, live] = _cholesky(second) * values @ vectors.conj().T * norms
            return gram._replace(detail="factor", values=factor)
    logger.info("A Gram matrix cannot tell these columns apart, so each chunk gets a QR.")
    return rows.moments("factor")


def of_matrix(rows: Rows) -> np.ndarray:
    """Return a factor of the rows and their targets as they are, with no mean taken off."""
    return padded(factored(rows, rows.moments("gram")).uncentred().values)


def padded(factor: np.ndarray) -> np.ndarray:
    """Return the factor with rows of zeros below it, so that it is not wider than it is tall."""
    return np.pad(factor, [(0, max(0, factor.shape[1] - len(factor))), (0, 0)])


def _cholesky(gram: np.ndarray) -> np.ndarray:
    return np.linalg.cholesky(gram).conj().T
