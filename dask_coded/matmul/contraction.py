"""`numpy.tensordot` as one matrix product."""

from __future__ import annotations

import functools
import importlib.util
import math
from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import numpy as np

from dask_coded.coding.chunks import as_coo, is_pydata, is_sparse
from dask_coded.operands import chunking, validation
from dask_coded.operands.validation import Operand


def tensordot(
    a: Operand, b: Operand, axes: Any, multiply: Callable[..., da.Array], chunks: Any = "auto"
) -> da.Array:
    """Contract by one call of ``multiply(a, b, chunks=...)`` on vectors or matrices."""
    summed_a, summed_b = validation.summed_axes(a, b, axes)
    free_a = [axis for axis in range(a.ndim) if axis not in summed_a]
    free_b = [axis for axis in range(b.ndim) if axis not in summed_b]
    shape = (*(a.shape[axis] for axis in free_a), *(b.shape[axis] for axis in free_b))
    left = _flattened(a, *filter(None, [free_a]), summed_a)
    right = _flattened(b, summed_b, *filter(None, [free_b]))
    if len(free_a) <= 1 and len(free_b) <= 1:
        return multiply(left, right, chunks=chunks)
    result = _reshaped(multiply(left, right, chunks="auto"), shape)
    return chunking.in_requested_chunks(result, chunks)


def _flattened(operand: Operand, *groups: Any) -> Operand:
    """Return the operand with each group of axes merged into one axis."""
    order = tuple(axis for group in groups for axis in group)
    shape = tuple(math.prod(operand.shape[axis] for axis in group) for group in groups)
    if order != tuple(range(operand.ndim)):
        operand = operand.transpose(order)
    return operand if all(len(group) == 1 for group in groups) else _reshaped(operand, shape)


def _reshaped(operand: Operand, shape: tuple[Any, ...]) -> Operand:
    if validation.is_unknown(shape):
        return _reshaped_beside_unknown(operand, shape)
    if 0 in shape:
        return da.zeros(shape, dtype=operand.dtype, chunks=-1)
    operand = chunking.without_empty_chunks(operand)
    if is_sparse(operand):
        operand = as_coo(operand)
    elif is_sparse(meta := validation.sample_of(operand)):
        operand = operand.map_blocks(_of_any_rank, meta=_of_any_rank(meta))
    # A peer-to-peer rechunk needs every worker, and a frozen one would stop it.
    with dask.config.set({"array.rechunk.method": "tasks"}):
        return operand.reshape(shape)


def _of_any_rank(chunk: Any) -> Any:
    """Return a sparse chunk as COO: pydata's if installed, as Dask joins those along any axis."""
    if is_pydata(chunk):
        return chunk
    if importlib.util.find_spec("sparse"):
        return importlib.import_module("sparse").COO.from_scipy_sparse(chunk)
    return as_coo(chunk)


def _reshaped_beside_unknown(operand: da.Array, shape: tuple[Any, ...]) -> da.Array:
    """Reshape an array whose first or last axis has unknown sizes, and stays an axis."""
    if not math.isnan(shape[0]) and math.isnan(shape[-1]):
        moved = _reshaped_beside_unknown(da.moveaxis(operand, -1, 0), (shape[-1], *shape[:-1]))
        return da.moveaxis(moved, 0, -1)
    rest = shape[1:]
    if math.prod(rest) != math.prod(operand.shape[1:]):  # as it is for NaN
        raise validation.unknown_sizes("several axes cannot be taken as one")
    whole = chunking.in_chunks(operand, [operand.chunks[0], *zip(operand.shape[1:])])
    return whole.map_blocks(
        functools.partial(_with_rest, rest=rest),
        chunks=(operand.chunks[0], *zip(rest)),
        drop_axis=range(1, operand.ndim),
        new_axis=range(1, len(shape)),
        meta=chunking.empty_like(operand, len(shape), operand.dtype),
    )


def _with_rest(chunk: np.ndarray, rest: tuple[int, ...]) -> np.ndarray:
    return chunk.reshape(len(chunk), *rest)
