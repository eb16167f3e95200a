"""Cut matrices into stacks of blocks, and take linear combinations of those."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from dask_coded.coding.kernels.scaling import shift
from dask_coded.coding.padding import spans

Cuts = tuple[tuple[int, ...], tuple[int, ...]]

# Separate arrays are stacked this many entries at a time, which stays in the processor's cache.
_SLAB = 2**16
# A GPU pays for each call instead.
_GPU_SLAB = 2**24


def is_by_column(array: np.ndarray) -> bool:
    return min(array.shape[-2:]) > 1 and abs(array.strides[-2]) < abs(array.strides[-1])


def empty_stack(count: int, rows: int, columns: int, like: np.ndarray) -> np.ndarray:
    if is_by_column(like):
        return np.empty((count, columns, rows), like.dtype, like=like).swapaxes(1, 2)
    return np.empty((count, rows, columns), like.dtype, like=like)


def cut(matrix: np.ndarray, cuts: Cuts, exponents: np.ndarray | None = None) -> np.ndarray:
    """Return a stack of the padded blocks, row by row, with rows scaled by ``2**exponents``."""
    (height, rows), (width, columns) = map(spans, matrix.shape, cuts)
    stack = empty_stack(len(rows) * len(columns), height, width, matrix)
    for block, (row, column) in zip(stack, itertools.product(rows, columns)):
        part = matrix[row, column]
        filled = block[: part.shape[0], : part.shape[1]]
        if exponents is None:
            filled[...] = part
        else:
            shift(part, exponents[row, None], out=filled)
        block[part.shape[0] :] = 0
        block[:, part.shape[1] :] = 0
    return stack


def mix(weights: np.ndarray, stack: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Return one combination of the stacked blocks for each row of ``weights``.

    ``out`` is an `empty_stack` like ``stack``.
    """
    if is_by_column(stack):
        out = None if out is None else out.swapaxes(1, 2)
        return mix(weights, stack.swapaxes(1, 2), out).swapaxes(1, 2)
    weights = np.asarray(weights, stack.dtype, like=stack)
    flat = None if out is None else out.reshape(len(weights), stack[0].size)
    flat = np.matmul(weights, stack.reshape(len(stack), -1), out=flat)
    return flat.reshape(len(weights), *stack.shape[1:])


def assemble(
    weights: np.ndarray, parts: Sequence[np.ndarray], shape: tuple[int, int], cuts: Cuts
) -> np.ndarray:
    """Return the matrix whose padded blocks are these combinations of ``parts``."""
    (height, rows), (width, columns) = map(spans, shape, cuts)
    if is_by_column(parts[0]):
        by_column = weights.reshape(len(rows), len(columns), -1).swapaxes(0, 1)
        flipped = [part.T for part in parts]
        return assemble(by_column.reshape(weights.shape), flipped, shape[::-1], cuts[::-1]).T
    matrix = np.empty(shape, parts[0].dtype, like=parts[0])
    blocks = [matrix[row, column] for row, column in itertools.product(rows, columns)]
    entries = _SLAB if isinstance(matrix, np.ndarray) else _GPU_SLAB
    step = max(1, entries // max(1, width * min(len(parts), 8)))
    # Both buffers are used again for each slab: fresh memory costs more than the arithmetic.
    size, weights = min(step, height) * width, np.asarray(weights, matrix.dtype, like=matrix)
    stacked = np.zeros((len(parts), size), matrix.dtype, like=matrix)
    mixed = np.empty((len(blocks), size), matrix.dtype, like=matrix)
    for start in range(0, height if width else 0, step):
        slab = slice(start, start + step)
        for line, part in zip(stacked, parts):
            line.reshape(-1, width)[: height - start] = part[slab]
        np.matmul(weights, stacked, out=mixed)
        for block, line in zip(blocks, mixed):
            target = block[slab]
            target[...] = line.reshape(-1, width)[: target.shape[0], : target.shape[1]]
    return matrix
