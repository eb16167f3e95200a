"""Find the singular values and vectors of `Rows`: from a Gram matrix, or by Lanczos iteration."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from dask_coded.linalg import factors, passes
from dask_coded.linalg.kernels import linear, strips
from dask_coded.linalg.kernels.moments import Moments
from dask_coded.linalg.rows import Rows

logger = logging.getLogger(__name__)

# With no more columns than this, a Gram matrix costs less than the passes that it saves.
DIRECT_COLUMNS = 2048
# A Gram matrix of more would take over half a gigabyte in each task.
MOST_COLUMNS = 8192

_EPS = np.finfo(float).eps
# One run of Lanczos is trusted for the squares that are at least this share of its largest.
_RESOLVED_BY_LANCZOS = 1e-6
_LANCZOS_TOL = 1e-13


class Spectrum(NamedTuple):
    """Singular values in falling order, and the right vectors of the leading ones, as rows."""

    values: np.ndarray
    vectors: np.ndarray


class Lanczos(NamedTuple):
    """The settings of `leading`."""

    random: Any  # NumPy's Generator or RandomState
    spare_vectors: int = 10
    restarts: int | None = None
    on_pass: Callable[[], None] = lambda: None
    on_failure: Callable[[], None] | None = None  # without one, SciPy's error is raised


def suits_lanczos(side: int, count: int, is_sparse: bool) -> bool:
    """Return whether iterating for ``count`` values costs less than a Gram matrix of this side."""
    return side > MOST_COLUMNS or ((is_sparse or side > DIRECT_COLUMNS) and 8 * count < side)


def direct(
    rows: Rows,
    found: Moments,
    count: Callable[[np.ndarray], int],
    *,
    centre: bool = False,
    condition: float = factors.WELL_CONDITIONED,
) -> Spectrum:
    """Return all the values, and vectors for as many as ``count(values)`` says.

    The Gram matrix in ``found`` is used if the largest of those is at most ``condition`` times the
    least. Otherwise this takes a factor.
    """
    table = found if centre else found.uncentred()
    if table.detail == "gram":
        if np.isfinite(table.values).all():
            squares, vectors = np.linalg.eigh(table.values)
            values = np.sqrt(np.maximum(0, squares[::-1]))
            kept = count(values)
            if condition == np.inf or values[kept - 1] * condition > max(values[0], 1e-100):
                logger.info("The Gram matrix has enough digits for %d singular values.", kept)
                return Spectrum(values, vectors.conj().T[::-1][:kept])
        return direct(rows, factors.factored(rows, found), count, centre=centre)
    _, values, vectors = np.linalg.svd(factors.padded(table.values), full_matrices=False)
    return Spectrum(values, vectors[: count(values)])


def leading(rows: Rows, found: Moments, count: int, how: Lanczos, *, centre: bool) -> Spectrum:
    """Return the ``count`` largest values with their vectors, in passes without tasks."""
    logger.info("The matrix is large or sparse, so Lanczos iteration finds %d vectors.", count)
    centring = rows.centring(found if centre else found.uncentred())

    def normal(block: np.ndarray) -> np.ndarray:
        how.on_pass()
        return rows.normal(block, centring)

    dtype, lanczos_vectors = found.mean.dtype, 2 * count + 1 + how.spare_vectors
    if lanczos_vectors >= rows.columns:
        basis = np.eye(rows.columns, dtype=dtype)
    else:
        basis = _eigenvectors(rows, normal, np.zeros((rows.columns, 0), dtype), count, how)
    # The values come from the matrix times that basis, and so not from their squares.
    projected = Rows(rows.times(basis), rows.targets)
    values, turn = direct(projected, projected.moments("gram"), lambda _: count, centre=centre)
    return Spectrum(values[:count], turn @ basis.conj().T)


def _eigenvectors(
    rows: Rows,
    normal: Callable[[np.ndarray], np.ndarray],
    basis: np.ndarray,
    count: int,
    how: Lanczos,
) -> np.ndarray:
    """Extend an empty basis to the ``count`` leading eigenvectors of a Gram operator.

    Its rounding hides eigenvalues far below the largest. So the vectors that stand out are
    projected out of the operator, and Lanczos runs again for the others.
    """
    from scipy.linalg import norm  # SciPy's solvers are slow to import, and workers need none
    from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh

    def deflated(block: np.ndarray) -> np.ndarray:
        image = normal(block - basis @ (basis.conj().T @ block))
        return image - basis @ (basis.conj().T @ image)

    def shifted(vector: np.ndarray) -> np.ndarray:
        """Adding the identity keeps ARPACK from seeking digits in eigenvalues of zero."""
        return deflated(vector.reshape(-1, 1)).ravel() / scale + vector.ravel()

    size, largest = len(basis), 0.0
    while missing := count - basis.shape[1]:
        vectors = how.random.standard_normal((size, missing)).astype(basis.dtype)
        start = deflated(vectors[:, :1] / norm(vectors[:, 0])).ravel()
        scale = norm(start)
        if scale > (8 * _EPS) ** 2 * largest:  # or else only rounding is left, and any vectors do
            operator = LinearOperator((size, size), shifted, dtype=basis.dtype)
            options = {
                "tol": _LANCZOS_TOL,
                "ncv": 2 * missing + 1 + how.spare_vectors,
                "maxiter": how.restarts,
            }
            try:
                with rows.iterating():
                    squares, vectors = eigsh(operator, missing, v0=start / scale, **options)
            except ArpackNoConvergence:
                if not how.on_failure:
                    raise
                how.on_failure()
                for _ in range(how.restarts or 1):  # power iteration gives the best at hand
                    vectors = np.linalg.qr(deflated(vectors))[0]
            else:
                order, squares = np.argsort(-squares), np.sort(squares - 1)[::-1]
                resolved = max(1, np.sum(squares >= _RESOLVED_BY_LANCZOS * squares[0]))
                vectors, largest = vectors[:, order[:resolved]], max(largest, scale * squares[0])
        basis = np.linalg.qr(np.hstack([basis, vectors]))[0]
    return basis


def left_vectors(rows: Rows, values: np.ndarray, right: np.ndarray, turn: Any = None) -> Any:
    """Return ``matrix @ right / values`` with orthonormal columns, times ``turn`` if it is given.

    Dividing by a small value magnifies the rounding, so Cholesky QR then mends the columns. Those
    whose values are no more than rounding get a little noise first, which makes them independent.
    """
    turn = np.eye(len(values)) if turn is None else turn
    if values[-1] * factors.WELL_CONDITIONED > values[0]:
        return rows.times(right / values @ turn)
    rounding = 32 * _EPS * values[0] or 1.0
    noise = np.where(values < 1000 * rounding, rounding, 0)
    sizes, height = np.hypot(values, noise), rows.matrix.shape[0]
    multiply = functools.partial(
        linear.noisy_times, block=right / sizes, noise=noise / sizes / np.sqrt(height)
    )
    numbers = da.arange(rows.matrix.numblocks[0], chunks=1) if rows.is_lazy else [0]
    meta = np.empty((0, 0), strips.double(rows.matrix, right))
    vectors = rows.mapped(multiply, numbers, width=len(values), meta=meta)
    if noise.any():
        vectors = _orthonormalised(vectors, np.eye(len(values)))
    return _orthonormalised(vectors, turn)


def _orthonormalised(vectors: Any, turn: np.ndarray) -> Any:
    if not isinstance(vectors, da.Array):
        return vectors @ linear.orthonormaliser(linear.gram(vectors, None), turn)
    merge = functools.partial(linear.orthonormaliser, turn=turn)
    gram = passes.folded(linear.gram, strips.added, [vectors, None])
    block = passes.folded(merge, strips.added, [gram])
    return passes.mapped(linear.times, [vectors, block], turn.shape[1], vectors._meta)
