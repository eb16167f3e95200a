"""From whatever shards arrived to a chunk, one of its blocks, or a shard that was lost."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dask_coded.codes.quorum import Quorum
from dask_coded.kernels import (
    arrivals,
    blocks,
    integers,
    mixing,
    precision,
    scaling,
    seals,
    swamping,
)
from dask_coded.kernels.decode import Warn
from dask_coded.kernels.encode import operand_cuts
from dask_coded.kernels.records import Block, Bundle, Marks, Plain, Shard
from dask_coded.kernels.systematic import has_integer_parity

Arrival = Shard | Block | None


def chunk(
    *shards: Arrival, quorum: Quorum, dtype: np.dtype, warn: Warn | None = None
) -> np.ndarray:
    """The chunk that the shards were made from, or the quorum's block of it."""
    values = _matrix(arrivals.used(quorum, shards), quorum, dtype, warn)
    return values if quorum.goal.side == "left" else values.T


def applied(
    function: Callable[..., Any],
    *products: Plain | Bundle | None,
    quorum: Quorum,
    own: np.dtype,
    dtype: np.dtype | None = None,
    warn: Warn | None = None,
) -> Any:
    """The result of `stored.apply`, from its own worker or from the others' shards."""
    used = arrivals.used(quorum, products)
    if isinstance(first := next(iter(used.values())), Plain):
        result = first.values
    else:
        chunks = zip(*(bundle.items for bundle in used.values()))
        result = function(*(_matrix(dict(zip(used, each)), quorum, own, warn) for each in chunks))
    with np.errstate(over="ignore"):
        return result if dtype is None else result.astype(dtype, copy=False)


def _matrix(
    used: Mapping[int, Shard | Block], quorum: Quorum, dtype: np.dtype, warn: Warn | None
) -> np.ndarray:
    if not quorum.data:
        cuts = operand_cuts(quorum.goal.code, quorum.goal.side or "left")
        marks = mixing.marks_of(next(iter(used.values())))
        return _decoded(used, arrivals.weights(quorum, used), marks, cuts, dtype, warn)
    wanted = range(len(quorum.data)) if quorum.block is None else [quorum.block]
    parts = [_block(used, quorum, index, dtype, warn) for index in wanted]
    return np.concatenate(parts) if len(parts) > 1 else parts[0]


def _block(
    used: Mapping[int, Shard | Block],
    quorum: Quorum,
    index: int,
    dtype: np.dtype,
    warn: Warn | None,
) -> np.ndarray:
    for shard in used.values():
        if isinstance(shard, Block) and shard.index == index:
            if warn and shard.drift and shard.marks and shard.marks.faint:
                error = arrivals.error(np.ones((1, 1)), [shard], shard.coded_as)
                marks = mixing.within(shard.marks, shard.count, index)
                _check(mixing.as_mixture(shard).payload[: marks.rows], marks, error, warn)
            return shard.values.astype(dtype, copy=False)
    marks = mixing.within(mixing.marks_of(shard), len(quorum.data), index)
    weights = replace(quorum.goal, slot=None).weights(tuple(used))[[index]]
    return _decoded(used, weights, marks, ((), ()), dtype, warn)


def _decoded(
    used: Mapping[int, Shard | Block],
    weights: np.ndarray,
    marks: Marks,
    cuts: blocks.Cuts,
    dtype: np.dtype,
    warn: Warn | None,
) -> np.ndarray:
    payloads = [mixing.as_mixture(shard).payload[: marks.shape[0]] for shard in used.values()]
    values = blocks.assemble(weights, payloads, marks.shape, cuts)
    error = arrivals.error(weights, used.values(), values.dtype)
    is_settled = marks.planes or (not marks.faint and swamping.restore_zeros(values, error))
    if warn and not is_settled:
        _check(values, marks, error, warn)
    values = scaling.shift(values, marks.exponents[:, None], out=values)
    if marks.exponents.size and marks.exponents.max() >= np.finfo(values.dtype).maxexp:
        values = np.nan_to_num(values, copy=False)  # rounding overflowed the largest float
    if marks.holes:
        marks.holes.restore(values)
    if marks.planes and values.size:
        values = integers.from_planes(values, marks.planes, (0,), dtype)
    return values[: marks.rows].astype(dtype, copy=False)


def _check(values: np.ndarray, marks: Marks, error: float, warn: Warn) -> None:
    values = marks.holes.restore(values.copy()) if marks.holes else values
    live = (marks.exponents != scaling.ZERO)[:, None] & np.isfinite(values)
    if swamping.is_swamped(values[live], error):
        warn(swamping.MESSAGE)


def shard(*shards: Arrival, quorum: Quorum, dtype: np.dtype, coded_as: np.dtype) -> Shard | Block:
    """The one that the quorum is for, from the others."""
    used = arrivals.used(quorum, shards)
    if len(quorum.data) == 1:
        return next(iter(used.values()))
    return seals.sealed(_shard(used, quorum, dtype, coded_as), *used.values())


def _shard(
    used: Mapping[int, Shard | Block], quorum: Quorum, dtype: np.dtype, coded_as: np.dtype
) -> Shard | Block:
    data, goal, first = quorum.data, quorum.goal, next(iter(used.values()))
    weights, marks = arrivals.weights(quorum, used), mixing.marks_of(first)
    # A quorum's unit is the rounding of a whole product, some 16 times that of a shard.
    drift = max(each.drift for each in used.values()) + float(np.linalg.norm(weights)) / 4
    if goal.slot in data:
        index, is_exact = data.index(goal.slot), precision.is_exact(dtype)
        values = _block(used, quorum, index, dtype, None)
        return Block(values, marks, marks.stamp, coded_as, index, len(data), drift * (not is_exact))
    payloads = [mixing.as_mixture(each).payload for each in used.values()]
    payload = blocks.assemble(weights, payloads, payloads[0].shape, ((), ()))
    if has_integer_parity(goal.code, goal.side or "left", dtype):
        return Shard(mixing.as_integers(payload, marks), marks)
    return Shard(payload, marks, drift)
