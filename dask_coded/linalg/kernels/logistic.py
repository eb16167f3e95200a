"""The logistic loss of a chunk, with its derivatives.

``model`` has a row for each feature and one for the intercept. It has a column for each class, or
one for two classes: the second's score, against zero for the first.
"""

from __future__ import annotations

import itertools
from typing import Any, Literal

import numpy as np

from dask_coded.linalg.kernels import strips

# The Hessian: not at all, as one block that stands for every class, or whole.
Curvature = Literal[None, "shared", "whole"]


def log_probabilities(scores: np.ndarray) -> np.ndarray:
    if scores.shape[1] == 1:
        return -np.logaddexp(0, np.hstack([scores, -scores]))
    scores = scores - scores.max(axis=1, keepdims=True)
    return scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))


def loss(
    chunk: Any, targets: np.ndarray, *, mean: np.ndarray, model: np.ndarray, curvature: Curvature
) -> tuple[float, np.ndarray, np.ndarray]:
    """Also the gradient, and the Hessian, whose axes run over the classes' columns in turn."""
    size, columns = model.shape
    total, gradient = 0.0, np.zeros(model.shape)
    blocks = {None: 0, "shared": 1, "whole": columns}[curvature]
    hessian = np.zeros((blocks, size, blocks, size))
    for rows, own in strips.centred(chunk, targets, mean, size if curvature else columns):
        weights, truth = own[:, 0], (np.arange(len(own)), own[:, 1].astype(int))
        logs = log_probabilities(rows.times(model[:-1]) + model[-1])
        total -= weights @ logs[truth]
        residuals = np.exp(logs)
        if blocks:
            _add_curvature(hessian, rows, weights, residuals)
        residuals[truth] = np.expm1(logs[truth])
        residuals = weights[:, None] * residuals[:, -columns:]
        gradient[:-1] += rows.transposed_times(residuals)
        gradient[-1] += residuals.sum(axis=0)
    return total, gradient, hessian.reshape(blocks * size, blocks * size)


def _add_curvature(
    hessian: np.ndarray, rows: strips.Centred, weights: np.ndarray, chances: np.ndarray
) -> None:
    if len(hessian) == 1:
        spread = np.prod(chances, 1) if chances.shape[1] == 2 else np.mean(chances - chances**2, 1)
        hessian[0, :, 0] += rows.gram(weights * spread)
        return
    for one, other in itertools.combinations(range(len(hessian)), 2):
        pair = rows.gram(weights * chances[:, one] * chances[:, other])
        for row, column in itertools.product((one, other), repeat=2):
            hessian[row, :, column] += pair if row == column else -pair
