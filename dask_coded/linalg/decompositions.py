"""`svd` and `qr` decompose a matrix in any chunks."""

from __future__ import annotations

from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from dask_coded.coding.chunks import is_sparse
from dask_coded.coding.code import whole_number
from dask_coded.errors import CodedValueError
from dask_coded.linalg import checks, factors, spectrum
from dask_coded.linalg.kernels import strips
from dask_coded.linalg.rows import Rows
from dask_coded.operands.validation import Operand, sample_of


class SVDResult(NamedTuple):
    """The result of `svd`, with NumPy's names."""

    U: Any
    S: Any
    Vh: Any


class QRResult(NamedTuple):
    """The result of `qr`, with NumPy's names."""

    Q: Any
    R: Any


def svd(
    a: Any,
    k: int | None = None,
    compute_uv: bool = True,
    hermitian: bool = False,
    *,
    full_matrices: bool = False,
) -> Any:
    """Compute the thin singular value decomposition, or its ``k`` largest values and their vectors.

    The values and the vectors along the shorter side are computed at the call. Those along the
    longer side are a lazy dask array, which reads ``a`` again.

    Parameters
    ----------
    a : array_like
        A real or complex matrix, in any chunks. With ``k`` it may be sparse.
    k : int, optional
        How many values to find. The default is all, which limits the shorter side to 8,192.
        True or False in this place is NumPy's ``full_matrices``.
    compute_uv : bool
        If false, return only the values.
    hermitian : bool
        NumPy's hint, which changes nothing here.
    full_matrices : bool
        May be true only for a square matrix, whose thin decomposition is the full one.

    Returns
    -------
    U, S, Vh
        As from `numpy.linalg.svd`. ``U`` is lazy for a tall matrix, and ``Vh`` for a wide one.

    Raises
    ------
    numpy.linalg.LinAlgError
        If ``a`` is no matrix, or holds NaN or infinity.

    Examples
    --------
    >>> a = da.from_array(np.array([[3.0, 0.0], [0.0, 2.0], [4.0, 0.0]]), chunks=1)
    >>> u, s, vh = svd(a)
    >>> s.round(9), abs(u[:, 0]).compute().round(9)
    (array([5., 2.]), array([0.6, 0. , 0.8]))
    """
    if isinstance(k, bool | np.bool_):
        k, full_matrices = None, bool(k)
    count = None if k is None else whole_number("k", k, least=1)
    a = checks.matrix(a, sparse=count is not None)
    dtype, side = checks.result_type(a), min(a.shape)
    if full_matrices and compute_uv and a.shape[0] != a.shape[1]:
        raise CodedValueError(
            f"`full_matrices` would make a square of side {max(a.shape):,}. Pass "
            "`full_matrices=False` for the thin decomposition."
        )
    if count and count > side:
        raise CodedValueError(f"k={count} is too many for shape {a.shape}. Ask for at most {side}.")
    remedy = "Ask for fewer of the largest values, with `k`."
    checks.check_side("This SVD", side if count is None else count, remedy)
    if not side:
        empty = np.linalg.svd(np.zeros(a.shape, dtype), full_matrices=False)
        return empty if compute_uv else empty.S

    is_wide = a.shape[0] < a.shape[1]
    rows, (values, vh) = _spectrum(a.T if is_wide else a, count or side)
    s = values.astype(np.finfo(dtype).dtype)
    if not compute_uv:
        return s
    u, vh = spectrum.left_vectors(rows, values, vh.conj().T).astype(dtype), vh.astype(dtype)
    return SVDResult(vh.T, s, u.T) if is_wide else SVDResult(u, s, vh)


def _spectrum(tall: Operand, count: int) -> tuple[Rows, spectrum.Spectrum]:
    """Return a tall matrix as `Rows`, and its ``count`` largest values with their right vectors."""
    iterates = spectrum.suits_lanczos(tall.shape[1], count, is_sparse(sample_of(tall)))
    rows = checks.rows_of(tall, many_passes=iterates)
    kept = rows.kept(count) if iterates else rows
    found = kept.moments("squares" if iterates else "gram")
    if not np.isfinite(found.mean).all():
        raise checks.not_finite("SVD")
    if not iterates:
        values, vectors = spectrum.direct(rows, found, lambda _: count)
        return rows, spectrum.Spectrum(values[:count], vectors)
    if not np.isfinite(found.uncentred().values).all():
        raise CodedValueError("The entries are so large that their squares overflow. Scale them.")
    how = spectrum.Lanczos(np.random.default_rng(0))
    values, vectors = spectrum.leading(kept, found, count, how, centre=False)
    return rows, spectrum.Spectrum(values, kept.widened(vectors))


def qr(a: Any, mode: str = "reduced") -> Any:
    """Compute the QR decomposition of a matrix. R's diagonal is real and not negative.

    The square factor is computed at the call. The other is a lazy dask array, which reads ``a``
    again.

    Parameters
    ----------
    a : array_like
        A dense matrix, real or complex, in any chunks. Its shorter side is limited to 8,192.
    mode : {"reduced", "r", "complete"}
        "r" returns only R. "complete" is only for a matrix with no more rows than columns.

    Returns
    -------
    Q, R
        As from `numpy.linalg.qr`. ``Q`` is lazy for a tall matrix, and ``R`` for a wide one.

    Examples
    --------
    >>> q, r = qr(da.from_array(np.array([[3.0], [4.0]]), chunks=1))
    >>> q.compute().ravel().round(9), r.round(9)
    (array([0.6, 0.8]), array([[5.]]))
    """
    a = checks.matrix(a)
    dtype, (height, width) = checks.result_type(a), a.shape
    modes = ["reduced", "r"] if height > width else ["reduced", "r", "complete"]
    if mode not in modes:
        raise CodedValueError(f"`mode` must be one of {modes} for shape {a.shape}, not {mode!r}.")
    checks.check_side("A QR decomposition", min(a.shape), "Ask `svd` for the `k` largest values.")
    if not min(a.shape):
        return np.linalg.qr(np.zeros(a.shape, dtype), mode)  # type: ignore[call-overload]
    q, r = _qr_of_wide(a) if height < width else _qr_of_tall(a, needs_q=mode != "r")
    return r.astype(dtype) if mode == "r" else QRResult(q.astype(dtype), r.astype(dtype))


def _qr_of_tall(a: Operand, *, needs_q: bool) -> tuple[Any, np.ndarray]:
    """Return Q and R. Where R is hard to invert, Q comes from the left singular vectors."""
    rows = checks.rows_of(a)
    r = strips.factor(factors.of_matrix(rows))
    r = np.triu(_signs(r)[:, None] * r)
    if not needs_q:
        return None, r
    if not np.isfinite(r).all():
        return rows.times(np.full_like(r, np.nan)), r
    units = abs(r).max(axis=0)  # so that each column keeps its own digits
    units[units == 0] = 1
    turn, values, vh = np.linalg.svd(r / units)
    if values[-1] * factors.WELL_CONDITIONED > values[0]:
        return rows.times(np.linalg.inv(r / units) / units[:, None]), r
    return spectrum.left_vectors(rows, values, vh.conj().T / units[:, None], turn.conj().T), r


def _qr_of_wide(a: Operand) -> tuple[np.ndarray, Any]:
    """Return Q and R. Q is that of the leading square."""
    rows = checks.rows_of(a.T)
    square = Rows(rows.matrix[: len(a)]).gathered()
    q, r = np.linalg.qr(square.T.astype(strips.double(a)))
    q = q * _signs(r)
    r = rows.times(q.conj()).T
    columns = da.arange(r.shape[1], chunks=r.chunks[1:]) if rows.is_lazy else np.arange(r.shape[1])
    return q, np.where(columns >= np.arange(len(r))[:, None], r, 0)


def _signs(r: np.ndarray) -> np.ndarray:
    return np.where(r.diagonal().real < 0, -1, 1)  # LAPACK makes the diagonal real
