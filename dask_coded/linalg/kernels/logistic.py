"""The logistic loss of a chunk, with its derivatives.

The model has a column for each class. For two classes it has one: the second's score, against zero
for the first.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from dask_coded.coding.chunks import is_sparse
from dask_coded.linalg.kernels import linear, strips


def log_probabilities(scores: np.ndarray) -> np.ndarray:
    """Return a column for each class, from the scores of a model."""
    if scores.shape[1] == 1:
        return -np.logaddexp(0, np.hstack([scores, -scores]))
    scores = scores - scores.max(axis=1, keepdims=True)
    return scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))


def loss(chunk: Any, targets: np.ndarray, model: np.ndarray, *, shift: Any) -> np.ndarray:
    """Return the loss, followed by the entries of its gradient."""
    total, gradient, columns = 0.0, np.zeros(model.shape), model.shape[1]
    for strip, own in strips.shifted(chunk, targets, shift, columns):
        weights, truth = own[:, 0], (np.arange(len(own)), own[:, 1].astype(int))
        logs = log_probabilities(strip @ model[:-1] + model[-1])
        total -= weights @ logs[truth]
        residuals = np.exp(logs)
        residuals[truth] = np.expm1(logs[truth])
        linear.add_adjoint_product(gradient, strip, weights[:, None] * residuals[:, -columns:])
    return np.r_[total, gradient.ravel()]


def hessian(
    chunk: Any, targets: np.ndarray, model: np.ndarray, *, shift: Any, blocks: int
) -> np.ndarray:
    """Return the Hessian in a block for each pair of classes, or in one that stands for all."""
    total = np.zeros((blocks, len(model), blocks, len(model)))
    for strip, own in strips.shifted(chunk, targets, shift, len(model)):
        chances = np.exp(log_probabilities(strip @ model[:-1] + model[-1]))
        if chances.shape[1] == 2:
            total[0, :, 0] += _gram(strip, own[:, 0] * chances.prod(axis=1))
        elif blocks == 1:
            total[0, :, 0] += _gram(strip, own[:, 0] * np.mean(chances - chances**2, axis=1))
        for one, other in itertools.combinations(range(blocks), 2):
            pair = _gram(strip, own[:, 0] * chances[:, one] * chances[:, other])
            for row, column in itertools.product((one, other), repeat=2):
                total[row, :, column] += pair if row == column else -pair
    return total


def _gram(strip: Any, weights: np.ndarray) -> np.ndarray:
    """Return the weighted Gram matrix of the strip's columns and a last column of ones."""
    root, sums = np.sqrt(weights)[:, None], strip.T @ weights[:, None]
    scaled = strip.multiply(root).tocsr() if is_sparse(strip) else strip * root
    return np.block([[strips.dense(scaled.T @ scaled), sums], [sums.T, weights.sum()]])
