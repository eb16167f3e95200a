"""Products of a chunk X, for least squares and the SVD. W stands for the rows' weights."""

from __future__ import annotations

from typing import Any

import numpy as np

from dask_coded.coding.chunks import is_sparse
from dask_coded.linalg.kernels import strips


def add_adjoint_product(total: np.ndarray, strip: Any, values: np.ndarray) -> None:
    """Add ``[strip, 1].conj().T @ values`` to a total that has a model's shape."""
    total[:-1] += (strip.T @ values.conj()).conj()
    total[-1] += values.sum(axis=0)


def normal(chunk: Any, targets: Any, model: np.ndarray, *, shift: Any) -> np.ndarray:
    """Return ``[X, 1].conj().T @ W @ [X, 1] @ model``."""
    total = np.zeros_like(model)
    for strip, own in strips.shifted(chunk, targets, shift, model.shape[1]):
        add_adjoint_product(total, strip, own[:, :1] * (strip @ model[:-1] + model[-1]))
    return total


def correlations(chunk: Any, targets: np.ndarray, centre: np.ndarray, *, shift: Any) -> np.ndarray:
    """Return ``[X, 1].T @ W @ (y - centre)``."""
    total = np.zeros((chunk.shape[1] + 1, len(centre)))
    for strip, own in strips.shifted(chunk, targets, shift, len(centre)):
        add_adjoint_product(total, strip, own[:, :1] * (own[:, 1:] - centre))
    return total


def times(chunk: Any, block: np.ndarray) -> np.ndarray:
    return (chunk.tocsr() if is_sparse(chunk) else chunk) @ block


def gram(chunk: np.ndarray, targets: None) -> np.ndarray:
    return chunk.conj().T @ chunk


def noisy_times(chunk: Any, number: Any, *, block: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return ``X @ block``, plus seeded random entries whose size in each column is ``noise``."""
    product, noisy = times(chunk, block), np.flatnonzero(noise)
    random = np.random.default_rng([len(block), int(number[0]), 0x5EED])
    product[:, noisy] += noise[noisy] * random.standard_normal((len(product), len(noisy)))
    return product


def orthonormaliser(gram: np.ndarray, turn: np.ndarray) -> np.ndarray:
    """Return what makes columns of this Gram matrix orthonormal in their order, times ``turn``."""
    return np.linalg.solve(np.linalg.cholesky(gram).conj().T, turn)


def centred_columns(chunk: Any, targets: Any, columns: slice, mean: np.ndarray) -> np.ndarray:
    """Return some columns of ``sqrt(W) @ (X - mean)``, as a dense array."""
    piece = strips.dense((chunk.tocsr() if is_sparse(chunk) else chunk)[:, columns]) - mean
    if targets is not None and (targets[:, 0] != 1).any():
        piece[targets[:, 0] == 0] = 0  # whatever they hold
        piece *= np.sqrt(targets[:, :1])
    return piece


def itself(chunk: np.ndarray, targets: Any) -> np.ndarray:
    return chunk


def stacked(*pieces: np.ndarray) -> np.ndarray:
    return np.concatenate(pieces)


def joined_and_transposed(*pieces: np.ndarray) -> np.ndarray:
    return np.concatenate(pieces).T


def used_columns(chunk: Any, targets: Any) -> np.ndarray:
    """Return the numbers of the columns in which a sparse chunk has entries."""
    is_used = np.zeros(chunk.shape[1], bool)
    is_used[chunk.tocsr().indices] = True
    return np.flatnonzero(is_used)


def union(*parts: np.ndarray) -> np.ndarray:
    return np.unique(np.concatenate(parts))


def compressed(chunk: Any, *, columns: np.ndarray | None) -> Any:
    """Return a sparse chunk as CSR in double precision, with only these columns if given."""
    chunk = chunk.tocsr().astype(strips.double(chunk), copy=False)
    return chunk if columns is None else chunk[:, columns]


@np.errstate(divide="ignore", invalid="ignore")
def left_out_errors(
    chunk: Any,
    targets: np.ndarray,
    *,
    shift: Any,
    directions: np.ndarray,
    centre: np.ndarray,
    pulls: np.ndarray,
    shrinkage: np.ndarray,
    own_share: float,
) -> tuple[np.ndarray, int]:
    """Return the squared errors of ridge fits that each leave out one row, and the rows' count.

    There is an error for each penalty and target. ``directions`` is a model, ``shrinkage`` has a
    column for each penalty, and a row of unit weight has ``own_share`` in the intercept.
    """
    total = np.zeros((shrinkage.shape[1], pulls.shape[1]))
    fits = (shrinkage[:, :, None] * pulls[:, None, :]).reshape(len(pulls), total.size)
    # Even sparse rows are dense once they are turned, so all strips are short.
    for strip, own in strips.cut(chunk, targets, strips.height(chunk.shape[1], len(pulls))):
        turned = (strip if shift is None else strip - shift) @ directions[:-1] + directions[-1]
        leverage = own[:, :1] * (turned**2 @ shrinkage + own_share)
        fitted = (turned @ fits).reshape(len(own), *total.shape)
        errors = ((own[:, 1:] - centre)[:, None] - fitted) / (1 - leverage)[..., None]
        total += np.tensordot(own[:, 0], errors**2, 1)
    return total, len(targets)
