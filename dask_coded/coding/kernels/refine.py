"""Make a finer shard from a shard, with no other shard's help."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dask_coded.coding.code import Code, Side
from dask_coded.coding.kernels import blocks, checksums
from dask_coded.coding.kernels.records import Shard
from dask_coded.coding.refinement import local_weights


def refine(shard: Shard, *, side: Side, path: Sequence[tuple[Code, int]]) -> Shard:
    """Take the last step of each code on the ``path``, to the slot that is given with it."""
    payload = shard.payload
    steps = [local_weights(code, side, slot) for code, slot in path]
    # If no step pads, all of them take one pass over memory.
    at_once = functools.reduce(np.kron, [np.eye(1), *steps])
    for weights in [at_once] if _divides(at_once, payload) else steps:
        payload = _recombine(payload, weights)
    if payload is shard.payload:
        return shard
    return checksums.with_checksum(replace(shard, payload=payload), shard)


def _divides(weights: np.ndarray, payload: np.ndarray) -> bool:
    return not np.mod(payload.shape, weights.shape).any()


def _recombine(payload: np.ndarray, weights: np.ndarray) -> np.ndarray:
    outer, inner = weights.shape
    if weights.size == 1 and abs(weights.item() - 1) < 1e-14:  # only the partner is cut
        return payload
    if not _divides(weights, payload):
        return blocks.mix(weights.reshape(1, -1), blocks.cut(payload, ((outer,), (inner,))))[0]
    if blocks.is_by_column(payload):
        return _recombine(payload.T, weights.T).T
    parts = payload.reshape(outer, len(payload) // outer, inner, payload.shape[1] // inner)
    if inner == 1:  # they are a stack already. Otherwise BLAS would need them copied into one
        return blocks.mix(weights.T, parts[:, :, 0])[0]
    return np.einsum("ab,arbc->rc", np.asarray(weights, payload.dtype, like=payload), parts)
