"""Minimise the logistic loss by Newton steps where a Hessian is cheap, and else by L-BFGS."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy import linalg

from dask_coded.linalg import spectrum
from dask_coded.linalg.kernels import logistic
from dask_coded.linalg.rows import Rows
from dask_coded.ml.progress import Iterations
from dask_coded.ml.solvers.scales import Scales

# Takes a gradient, and gives it times the inverse of something like the Hessian.
Inverse = Callable[[np.ndarray], np.ndarray]

# A Hessian has a block for each pair of classes, or one block that they share.
Curvature = Literal["whole", "shared"] | None

_REMEMBERED = 20  # steps of L-BFGS
_MOST_HALVINGS = 30
_AT_ZERO = 0.25  # the loss's second derivative
_NEAR_A_FIT = 0.02  # the same, on average. Only the speed depends on it
_ROUNDING = 1e-14  # of a loss, which is a long sum


class _Point(NamedTuple):
    model: np.ndarray
    loss: float
    gradient: np.ndarray
    inverse: Inverse | None = None  # if the Hessian was measured here


@dataclass
class Problem:
    """The penalised loss of a model, with a row for each centred feature and the intercept."""

    rows: Rows
    scales: Scales
    columns: int
    penalty: float
    centre: bool

    def __post_init__(self) -> None:
        self._free = np.r_[self.scales.live, self.centre]
        self._penalties = np.r_[np.full(self.rows.columns, self.penalty), 0]
        self._centring = self.rows.centring(self.scales.moments)

    def curvature(self, solver: str) -> tuple[Curvature, float]:
        """Return which Hessian there is room for, and its rough price in plain passes."""
        features, size, limit = self.rows.columns, len(self._free), spectrum.DIRECT_COLUMNS
        if solver == "newton-cholesky":
            return "whole", 0
        if solver == "lbfgs" or features > limit:
            return None, math.inf
        blocks = self.columns if features * self.columns <= limit else 1
        entries = self.scales.moments.rows * size * (0.05 if self.rows.is_sparse else 1)
        plain = 0.01 + entries * (1 + self.columns / 4) * 1e-9
        pairs = max(1, math.comb(blocks, 2))
        hessian = pairs * entries * (2 + size / 40) * 1e-9 + (size * blocks) ** 3 / 3e10
        return "whole" if blocks == self.columns else "shared", hessian / plain

    def at(self, model: np.ndarray) -> _Point:
        """Return the loss and its gradient, in one pass."""
        centring, pull = self._centring, self._penalties[:, None] * model
        operand = centring.model(model[:-1], model[-1])
        total = self.rows.sum(logistic.loss, operand, shift=centring.shift)
        gradient = centring.adjoint(total[1:].reshape(model.shape))
        return _Point(model, total[0] + np.sum(pull * model) / 2, self.kept(gradient + pull))

    def with_hessian(self, point: _Point, curvature: Curvature) -> _Point:
        """Return the point with the inverse of its Hessian if one is wanted, which takes a pass."""
        if curvature is None:
            return point
        centring, blocks = self._centring, self.columns if curvature == "whole" else 1
        operand, size = centring.model(point.model[:-1], point.model[-1]), blocks * len(self._free)
        total = self.rows.sum(
            logistic.hessian, operand, nbytes=8 * size**2, shift=centring.shift, blocks=blocks
        )
        for axis in 1, 3:
            total = centring.adjoint(total.swapaxes(0, axis)).swapaxes(0, axis)
        return point._replace(inverse=self._inverse(total.reshape(size, size)))

    def kept(self, step: np.ndarray) -> np.ndarray:
        """Return the step without constant features, and with a mean of zero over the classes."""
        step = step * self._free[:, None]
        return step - step.mean(axis=1, keepdims=True) if self.columns > 1 else step

    def first_inverse(self) -> Inverse:
        """Return the inverse of the Hessian at zero, or of a diagonal that stands for it."""
        found, count = self.scales.moments, self.rows.columns
        if found.detail == "gram":
            gram = linalg.block_diag(found.values[:count, :count], found.weight)
            return self._inverse(_AT_ZERO * gram)
        diagonal = np.r_[self.scales.preconditioner(self.penalty / _NEAR_A_FIT), 1 / found.weight]
        return lambda gradient: diagonal[:, None] * gradient / _AT_ZERO

    def _inverse(self, hessian: np.ndarray) -> Inverse:
        blocks = len(hessian) // len(self._free)
        hessian = hessian + np.diag(np.tile(self._penalties, blocks))
        free = np.tile(self._free, blocks) & (hessian.diagonal() > 0)
        units = (free / np.sqrt(np.where(free, hessian.diagonal(), 1)))[:, None]
        factor = _cholesky(units * hessian * units.T)

        def inverse(gradient: np.ndarray) -> np.ndarray:
            stacked = gradient.reshape(len(units), -1, order="F")
            solved = units * linalg.cho_solve(factor, units * stacked, check_finite=False)
            return solved.reshape(gradient.shape, order="F")

        return inverse


def _cholesky(matrix: np.ndarray, jitter: float = 1e-12) -> tuple[np.ndarray, bool]:
    """Return the Cholesky factor of a matrix that may be singular, as when features repeat."""
    try:
        return linalg.cho_factor(matrix + jitter * np.eye(len(matrix)))
    except linalg.LinAlgError:
        return _cholesky(matrix, 100 * jitter)


def minimise(
    problem: Problem, start: np.ndarray, solver: str, tol: float, iterations: Iterations
) -> np.ndarray:
    """Return the model at which the next step expects to gain under ``tol**2`` of the loss."""
    (curvature, price), tol = problem.curvature(solver), max(tol, 1e-10)
    point = problem.with_hessian(problem.at(problem.kept(start)), curvature if price < 1 else None)
    inverse = point.inverse or problem.first_inverse()
    history = deque[tuple[np.ndarray, np.ndarray]](maxlen=_REMEMBERED)
    excesses: list[float] = []  # since the last Hessian
    while True:
        step = -problem.kept(_corrected(inverse, history, point.gradient))
        gain = -np.sum(step * point.gradient)
        # Where classes separate, the loss falls for ever, and so it has a floor.
        scale = point.loss + tol * problem.scales.moments.weight
        # The last step of Newton's method doubles the digits. That of L-BFGS adds hardly one.
        is_newton = point.inverse is not None and curvature == "whole"
        goal = (tol if is_newton else max(tol / 30, 1e-10)) ** 2 * scale
        excesses.append(max(gain / goal, 1e-300))
        if not iterations.go_on(excesses[-1]):
            return point.model + step * (gain <= goal)
        wanted = curvature if price < 1 or _is_slow(excesses, price) else None
        if (reached := _searched(problem, point, step, gain, wanted)) is None:
            if gain > _ROUNDING * scale:
                iterations.give_up()
            return point.model
        moved, turned = reached.model - point.model, reached.gradient - point.gradient
        if reached.inverse:
            inverse, excesses = reached.inverse, []
            history.clear()
        if not (reached.inverse and curvature == "whole") and np.sum(moved * turned) > 0:
            history.append((moved, turned))
        point = reached


def _is_slow(excesses: list[float], price: float) -> bool:
    """Return whether more passes remain than a Hessian costs, at the pace of the last steps."""
    if len(excesses) <= max(3, price / 2):
        return False
    pace = math.log(excesses[-4] / excesses[-1]) / 3
    return math.log(excesses[-1]) > pace * (price + 3)


def _corrected(
    inverse: Inverse, history: deque[tuple[np.ndarray, np.ndarray]], gradient: np.ndarray
) -> np.ndarray:
    """Return the gradient times the inverse Hessian of L-BFGS, by its two loops."""
    shares = []
    for moved, turned in reversed(history):
        shares.append(np.sum(moved * gradient) / np.sum(moved * turned))
        gradient = gradient - shares[-1] * turned
    step = inverse(gradient)
    if history:
        moved, turned = history[-1]
        step *= np.sum(moved * turned) / np.sum(turned * inverse(turned))
    for (moved, turned), share in zip(history, reversed(shares)):
        step += (share - np.sum(turned * step) / np.sum(moved * turned)) * moved
    return step


def _searched(
    problem: Problem, point: _Point, step: np.ndarray, gain: float, curvature: Curvature
) -> _Point | None:
    """Return the point after the first of ever shorter steps that gains."""
    length = 1.0
    for _ in range(_MOST_HALVINGS):
        trial = problem.at(point.model + length * step)
        rise = trial.loss - point.loss
        if rise <= _ROUNDING * point.loss - 1e-4 * length * gain:
            return problem.with_hessian(trial, curvature)
        length *= np.clip(length * gain / (2 * (rise + length * gain)), 0.1, 0.5)  # by a parabola
    return None
