"""`lstsq` solves least squares for a matrix of any shape and rank."""

from __future__ import annotations

import logging
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from dask_coded.linalg import alignment, checks, factors, passes
from dask_coded.linalg.decompositions import svd
from dask_coded.linalg.kernels import strips, targets
from dask_coded.linalg.rows import Rows
from dask_coded.matmul.api import coded_matmul
from dask_coded.operands.validation import Operand

logger = logging.getLogger(__name__)

_FEW_RIGHT_SIDES = 32
_EPS = np.finfo(float).eps


class LstsqResult(NamedTuple):
    """The result of `lstsq`."""

    x: Any
    residuals: Any
    rank: Any
    s: Any


def lstsq(a: Any, b: Any, rcond: float | None = None) -> LstsqResult:
    """Solve ``a @ x = b`` by least squares. Of equally good solutions, it takes the shortest.

    Parameters
    ----------
    a : array_like
        A dense matrix of any rank, real or complex, in any chunks. Its shorter side is limited to
        8,192.
    b : array_like
        A vector, or a matrix with any number of columns.
    rcond : float, optional
        Singular values of at most this share of the largest count as zero. The default is the
        machine's precision times the longer side.

    Returns
    -------
    x, residuals, rank, s
        NumPy arrays, as from `numpy.linalg.lstsq`.

    Raises
    ------
    numpy.linalg.LinAlgError
        If the shapes do not fit, or ``a`` holds NaN or infinity.

    Examples
    --------
    >>> twice = da.ones((4, 2), chunks=(2, 1))
    >>> x, residuals, rank, s = lstsq(twice, [2.0, 2.0, 2.0, 2.0])
    >>> x.round(9), int(rank)
    (array([1., 1.]), 1)
    """
    a, b = checks.matrix(a), checks.operand(b)
    if b.ndim not in (1, 2) or len(b) != len(a):
        raise checks.CodedLinAlgError(
            f"Incompatible dimensions {a.shape} and {b.shape}. Give `b` a row for each row of `a`."
        )
    dtype, (height, width) = checks.result_type(a, b), a.shape
    remedy = "Give `encode(a).as_operator()` to SciPy's `lsqr`."
    checks.check_side("Least squares", min(a.shape), remedy)
    rcond = _EPS * max(a.shape) if rcond is None else float(rcond)
    rcond = rcond if 0 < rcond < 1 else _EPS / 2  # as in LAPACK

    sides = b[:, None] if b.ndim == 1 else b
    suits_factor = height >= width > 0 and 0 < sides.shape[1] <= _FEW_RIGHT_SIDES
    found = _by_factor(a, sides, rcond) if suits_factor else None
    x, residuals, rank, s = found or _by_svd(a, sides, rcond)
    real = np.finfo(dtype).dtype
    residuals = residuals if rank == width < height else np.empty(0)
    x = x[:, 0] if b.ndim == 1 else x
    return LstsqResult(x.astype(dtype), residuals.astype(real), np.int32(rank), s.astype(real))


def _by_factor(a: Operand, b: Operand, rcond: float) -> LstsqResult | None:
    """Solve the same problem for the factor of ``[a, b]``. Return None if that is not finite."""
    logger.info("There are few right sides, so they are factored together with the matrix.")
    if isinstance(a, da.Array):
        matrix, b = alignment.aligned(alignment.protected(a, None, many_passes=False), b=b)
        meta = np.empty((0, 0), strips.double(b))
        rows = Rows(matrix, passes.mapped(targets.unit_weights, [matrix, b], 1 + b.shape[1], meta))
    else:
        b = checks.rows_of(b).gathered()
        rows = Rows(a, targets.unit_weights(a, b))
    factor = factors.of_matrix(rows)
    if not np.isfinite(factor).all():
        return None
    small_a, small_b = np.hsplit(factor, [a.shape[1]])
    return LstsqResult(*np.linalg.lstsq(small_a, small_b, rcond))


def _by_svd(a: Operand, b: Operand, rcond: float) -> LstsqResult:
    logger.info("The matrix is wide, or the right sides are many, so this takes its SVD.")
    (height, width), dtype = a.shape, strips.double(a, b)
    u, s, vh = svd(a.astype(strips.double(a)))
    rank = int(np.sum(s > rcond * s.max(initial=0)))
    b = b if isinstance(b, da.Array) and b.dtype == dtype else b.astype(dtype)
    if not (rank and b.size):
        x, errors = np.zeros((width, b.shape[1])), b
    else:
        u, vh = u[:, :rank], vh[:rank]
        coordinates = coded_matmul(u.conj().T, b)
        x = coded_matmul(vh.conj().T / s[:rank], coordinates)
        errors = b - coded_matmul(u, coordinates) if rank == width < height else b[:0]
    x, residuals = dask.compute(x, (errors.conj() * errors).sum(axis=0))
    return LstsqResult(x, residuals.real, rank, s)
