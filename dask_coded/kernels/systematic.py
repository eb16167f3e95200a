"""From a chunk to its own blocks, untouched, and the few mixtures that can stand in for them."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from dask_coded.codes.code import Code, Side, data_slots, table
from dask_coded.codes.padding import spans
from dask_coded.errors import CodedTypeError
from dask_coded.kernels import blocks, mixing, scaling, seals, swamping
from dask_coded.kernels.chunks import is_sparse
from dask_coded.kernels.encode import as_matrix, checksum, survey
from dask_coded.kernels.records import Block, Bundle, Marked, Shard

# Blocks are scaled and mixed this many entries at a time, which stay in the processor's cache.
_STRIP = 2**16
# Rows of bytes differ in scale by at most this many bits, so that their mixtures fit in 32.
_SPREAD = 3


def has_integer_parity(code: Code, side: Side, dtype: np.dtype) -> bool:
    return code._form == "bytes" and dtype.itemsize == 1 and bool(data_slots(code, side))


def split(
    chunk: np.ndarray, *, code: Code, side: Side, dtype: np.dtype, coded_as: np.dtype
) -> Bundle:
    """All the shards. The blocks are views of the chunk."""
    matrix, data = as_matrix(chunk, side), data_slots(code, side)
    matrix = matrix.astype(dtype, copy=False) if dtype == coded_as else matrix
    if len(data) == 1:
        return Bundle((Block(matrix, None, (checksum(matrix),), coded_as),))
    marked = survey(matrix, side="left", dtype=coded_as, count=len(data))
    marks, is_short = marked.marks, has_integer_parity(code, side, dtype)
    if is_short and marks.exponents.size:
        raised = np.maximum(marks.exponents, marks.exponents.max() - _SPREAD)
        exponents = np.where(marks.exponents == scaling.ZERO, marks.exponents, raised)
        marks = replace(marks, exponents=exponents)
    others = [slot for slot in range(code.shards) if slot not in data]
    payloads, faint = _parity(Marked(marked.values, marks), table(code, side)[others, :, 0])
    marks = replace(marks, faint=faint)
    shards: dict[int, Shard | Block] = {
        slot: Shard(mixing.as_integers(payload, marks) if is_short else payload, marks)
        for slot, payload in zip(others, payloads)
    }
    for index, rows in enumerate(spans(len(matrix), (len(data),))[1]):
        shards[data[index]] = Block(matrix[rows], marks, marks.stamp, coded_as, index, len(data))
    return Bundle(tuple(shards[slot] for slot in range(code.shards)))


def sparse_copy(chunk: Any, *, side: Side, dtype: np.dtype) -> Bundle:
    """Mixing would fill it in."""
    if not is_sparse(chunk):
        raise CodedTypeError(
            "A dask array that is declared sparse has a dense chunk. Give it a dense `meta` where "
            "it is made, or make its chunks sparse."
        )
    matrix = (chunk.tocsr() if side == "left" else chunk.tocsr().T.tocsr()).astype(dtype)
    matrix.sum_duplicates()  # or SciPy would do it later, in place, which looks like damage
    return Bundle((Block(matrix, None, (checksum(matrix),), dtype),))


def _parity(marked: Marked, weights: np.ndarray) -> tuple[list[np.ndarray], bool]:
    """Also whether the chunk has faint entries."""
    matrix, scales = marked.values, scaling.inverse(marked.marks.exponents)[:, None]
    height, spanned = spans(len(matrix), weights.shape[1:])
    payloads = [np.empty_like(matrix, shape=(height, matrix.shape[1])) for _ in weights]
    powers = scaling.shift(np.ones_like(matrix.real, shape=scales.shape), scales)
    is_moderate, faint = scaling.reach(scales) < np.finfo(matrix.dtype).maxexp - 2, False

    @functools.cache  # a worker's allocator maps fresh memory for each, which costs four times more
    def buffers(*shape: int) -> list[np.ndarray]:
        return [
            blocks.empty_stack(count, shape[0], shape[1], matrix) for count in weights.shape[::-1]
        ]

    for rows, columns in _strips(matrix, height, len(spanned)):
        stack, mixed = buffers(len(range(height)[rows]), len(range(matrix.shape[1])[columns]))
        for strip, block in zip(stack, spanned):
            part = matrix[block][rows, columns]
            if is_moderate:
                np.multiply(part, powers[block][rows], out=strip[: len(part)])
            else:
                scaling.shift(part, scales[block][rows], out=strip[: len(part)])
            strip[len(part) :] = 0
        for payload, mixture in zip(payloads, blocks.mix(weights, stack, out=mixed)):
            payload[rows, columns] = mixture
        faint = faint or swamping.has_faint_entries(stack, overwrite=True)
    return payloads, faint


def _strips(matrix: np.ndarray, height: int, count: int) -> Iterator[tuple[slice, slice]]:
    """Of a block, along the axis that is slow in memory. A GPU pays for each call instead."""
    by_column = blocks.is_by_column(matrix)
    slow, fast = (matrix.shape[1], height) if by_column else (height, matrix.shape[1])
    step = _STRIP // max(1, fast * min(count, 4)) if isinstance(matrix, np.ndarray) else slow
    for start in range(0, slow, step or 1):
        strip = slice(start, start + (step or 1))
        yield (slice(None), strip) if by_column else (strip, slice(None))


def pick(shards: Bundle, *, slot: int) -> Shard | Block:
    return shards.items[slot % len(shards.items)]


def detach(shard: Shard | Block) -> Shard | Block:
    """A block that never left its worker would keep its whole chunk alive, or follow a file."""
    if isinstance(shard, Block) and not is_sparse(shard.values):
        base = shard.values.base
        is_part = getattr(base, "nbytes", 0) > 1.1 * shard.values.nbytes  # a message has a header
        if is_part or isinstance(base, np.memmap):
            shard = replace(shard, values=shard.values.copy("K"))
    return seals.sealed(shard)
