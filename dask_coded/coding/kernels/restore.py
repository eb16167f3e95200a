"""From whatever shards arrived to a chunk, or to a shard that was lost."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from dask_coded.coding.kernels import arrivals, blocks, checksums, integers, scaling, swamping
from dask_coded.coding.kernels.decode import Warn
from dask_coded.coding.kernels.encode import operand_cuts
from dask_coded.coding.kernels.records import Marks, Shard
from dask_coded.coding.quorum import Quorum


def chunk(
    *shards: Shard | None, quorum: Quorum, dtype: np.dtype, warn: Warn | None = None
) -> np.ndarray:
    """The chunk that the shards were made from."""
    values = _matrix(arrivals.used(quorum, shards), quorum, dtype, warn)
    return values if quorum.goal.side == "left" else values.T


def _matrix(
    used: Mapping[int, Shard], quorum: Quorum, dtype: np.dtype, warn: Warn | None
) -> np.ndarray:
    cuts = operand_cuts(quorum.goal.code, quorum.goal.side or "left")
    marks, weights = next(iter(used.values())).marks, quorum.goal.weights(tuple(used))
    payloads = [shard.payload[: marks.shape[0]] for shard in used.values()]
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


def shard(*shards: Shard | None, quorum: Quorum) -> Shard:
    """The one that the quorum is for, from the others."""
    used = arrivals.used(quorum, shards)
    weights, first = quorum.goal.weights(tuple(used)), next(iter(used.values()))
    # A quorum's unit is the rounding of a whole product, some 16 times that of a shard.
    repair_error = (
        max(each.repair_error for each in used.values()) + float(np.linalg.norm(weights)) / 4
    )
    payloads = [each.payload for each in used.values()]
    payload = blocks.assemble(weights, payloads, first.payload.shape, ((), ()))
    return checksums.sealed(Shard(payload, first.marks, repair_error), *used.values())
