"""Ridge regression takes one pass where features are few, and else conjugate gradients."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from dask_coded.linalg.kernels import linear, strips
from dask_coded.linalg.rows import Rows
from dask_coded.ml.solvers.scales import Scales

# Below this reciprocal condition, a Gram matrix leaves a solution fewer than seven digits.
_WELL_CONDITIONED = 1e-9
# Conjugate gradients keep this many residuals, as far as they have no more entries than this.
_REMEMBERED, _REMEMBERED_ENTRIES = 24, 2**23
_EPS = np.finfo(float).eps


class Path(NamedTuple):
    """The solutions for a range of penalties.

    In the ``directions``, ``X.T @ X + least`` is the identity, and the penalty is diagonal.
    """

    directions: np.ndarray
    pulls: np.ndarray  # X.T @ y in them
    costs: np.ndarray  # of a step in each, for a penalty of one
    least: float

    def shrinkage(self, alphas: np.ndarray) -> np.ndarray:
        """Return the share of each direction's pull that each penalty leaves."""
        return 1 / (1 + np.outer(self.costs, alphas - self.least))

    def coefficients(self, alphas: np.ndarray) -> np.ndarray:
        """Return the coefficients for one penalty, or for one for each target."""
        return self.directions @ (self.pulls * self.shrinkage(alphas))


def path(scales: Scales, alphas: np.ndarray, *, insist: bool) -> Path | None:
    """Return the solutions, or None if a Gram matrix has too few digits and nobody insists."""
    least, count, values = alphas.min(), len(scales.norms), scales.moments.values
    if scales.moments.detail == "factor":
        directions = _from_factor(scales, values[:, :count], least)
        pulls = (values[:, :count] @ directions).T @ values[:, count:]
    elif (found := _from_gram(scales, values[:count, :count], least, insist)) is not None:
        directions, pulls = found, found.T @ values[:count, count:]
    else:
        return None
    if least == alphas.max() or not directions.size:
        return Path(directions, pulls, np.zeros(len(pulls)), least)
    costs, turn = linalg.eigh(directions.T @ directions)
    return Path(directions @ turn, turn.T @ pulls, np.maximum(0, costs), least)


def cholesky(gram: np.ndarray) -> np.ndarray | None:
    """Return the upper Cholesky factor, or None if a solution from it would have too few digits."""
    upper, failed = linalg.lapack.dpotrf(gram)
    if failed or linalg.lapack.dpocon(upper, linalg.norm(gram, 1))[0] <= _WELL_CONDITIONED:
        return None
    return upper


def _from_gram(scales: Scales, gram: np.ndarray, penalty: float, insist: bool) -> np.ndarray | None:
    live, units = scales.live, scales.units(penalty)
    scaled = (units[:, None] * (gram + penalty * np.eye(len(live))) * units)[np.ix_(live, live)]
    if not live.any():
        return np.zeros((len(live), 0))
    if (upper := cholesky(scaled)) is not None:
        directions = np.zeros((len(live), len(upper)))
        directions[live] = linalg.lapack.dtrtri(upper)[0]
        return units[:, None] * directions
    if not insist:
        return None
    squares, vectors = linalg.eigh(scaled)
    values = np.sqrt(np.where(squares > 8 * len(squares) * _EPS * squares.max(), squares, 0))
    basis, values = _of_least_norm(scales, units, values, vectors.T)
    return basis / values


def _from_factor(scales: Scales, factor: np.ndarray, penalty: float) -> np.ndarray:
    """Return the directions. The rank is found with no penalty, which could hide rounding."""
    live, units = scales.live, scales.units(penalty)
    if not live.any():
        return np.zeros((len(live), 0))
    padded = np.vstack([factor, np.zeros((max(0, len(live) - len(factor)), len(live)))])
    _, values, vectors = linalg.svd((padded * units)[:, live], full_matrices=False)
    basis, _ = _of_least_norm(scales, units, values, vectors)
    upper = strips.factor(factor @ basis, np.sqrt(penalty) * basis)
    return linalg.solve_triangular(upper, basis.T, trans="T").T


def _of_least_norm(
    scales: Scales, units: np.ndarray, values: np.ndarray, vectors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the directions of the scaled features' SVD that are not rounding, and their values.

    Of the coefficients that fit equally well, these directions give the least.
    """
    live = scales.live
    real = values > linalg.norm(vectors * (scales.blur * units)[live], axis=1)
    real &= values > len(values) * _EPS * values.max()
    directions = np.zeros((len(units), len(values)))
    directions[live] = np.where(real | (np.abs(vectors.T) > 1e-8), vectors.T, 0)
    directions *= units[:, None]
    basis, idle = directions[:, real], directions[:, ~real]
    return basis - idle @ np.linalg.lstsq(idle, basis, rcond=1e-8)[0], values[real]


def direct(
    rows: Rows, alphas: np.ndarray, centre: bool, solver: str = "auto"
) -> tuple[Scales, Path]:
    """Return the solutions. A second pass makes a QR only if the Gram matrix will not do."""
    found, insist = None, solver == "cholesky" or rows.is_sparse
    if solver != "svd":
        scales = Scales.measure(rows, "gram", centre)
        found = path(scales, alphas, insist=insist)
    if found is None:
        scales = Scales.measure(rows, "factor", centre)
        found = path(scales, alphas, insist=True)
    assert found is not None
    return scales, found


def conjugate_gradients(
    rows: Rows,
    scales: Scales,
    alphas: np.ndarray,
    inverse: np.ndarray,
    tol: float,
    go_on: Callable[[float], bool],
) -> np.ndarray:
    """Return the coefficients of all targets. ``inverse`` is the diagonal of a preconditioner.

    Unlike in SciPy's ``cg``, the targets share each pass and nothing else, and residuals are kept
    orthogonal to the first ones. Rounding would bring the strongest directions back again and
    again, and double the passes.
    """
    centring, centre = rows.centring(scales.moments), scales.moments.mean[rows.columns :]
    nbytes = centre.nbytes * rows.columns
    pulls = rows.sum(linear.correlations, centre, nbytes=nbytes, shift=centring.shift)
    residual = centring.adjoint(pulls)[:-1]
    coef, step = np.zeros(residual.shape), inverse * residual
    energy = np.sum(residual * step, axis=0)
    goal = np.maximum(tol**2 * energy, np.finfo(float).tiny)
    first: list[tuple[np.ndarray, np.ndarray]] = []
    with rows.iterating():
        while go_on(np.max(energy / goal)):
            if len(first) < min(_REMEMBERED, _REMEMBERED_ENTRIES // residual.size):
                first.append((residual, inverse * residual / np.maximum(energy, goal)))
            image = rows.normal(step, centring) + alphas * step
            is_open = energy > goal
            length = is_open * energy / np.where(is_open, np.sum(step * image, axis=0), 1)
            coef, residual = coef + length * step, residual - length * image
            for earlier, dual in first:
                residual -= earlier * np.einsum("ij,ij->j", dual, residual)
            before, energy = energy, np.sum(residual**2 * inverse, axis=0)
            step = inverse * residual + is_open * energy / np.where(is_open, before, 1) * step
    return coef
