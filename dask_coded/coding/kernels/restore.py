"""Decode a chunk, or a shard that was lost, from the shards that arrived."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from dask_coded.coding.kernels import arrivals, blocks, checksums, integers, scaling, tiny_entries
from dask_coded.coding.kernels.decode import Warn
from dask_coded.coding.kernels.encode import operand_cuts
from dask_coded.coding.kernels.records import ChunkInfo, Shard
from dask_coded.coding.quorum import Quorum


def chunk(
    *shards: Shard | None, quorum: Quorum, dtype: np.dtype, warn: Warn | None = None
) -> np.ndarray:
    """Return the chunk that the shards were made from."""
    values = _matrix(arrivals.used(quorum, shards), quorum, dtype, warn)
    return values if quorum.goal.side == "left" else values.T


def _matrix(
    used: Mapping[int, Shard], quorum: Quorum, dtype: np.dtype, warn: Warn | None
) -> np.ndarray:
    cuts = operand_cuts(quorum.goal.code, quorum.goal.side or "left")
    info, weights = next(iter(used.values())).info, quorum.goal.weights(tuple(used))
    payloads = [shard.payload[: info.shape[0]] for shard in used.values()]
    values = blocks.assemble(weights, payloads, info.shape, cuts)
    error = arrivals.error(weights, used.values(), values.dtype)
    is_settled = bool(info.planes)
    if not (is_settled or info.has_tiny_entries):
        is_settled = tiny_entries.restore_zeros(values, error)
    if warn and not is_settled:
        _check(values, info, error, warn)
    values = scaling.shift(values, info.exponents[:, None], out=values)
    if info.exponents.size and info.exponents.max() >= np.finfo(values.dtype).maxexp:
        values = np.nan_to_num(values, copy=False)  # rounding overflowed the largest float
    if info.nonfinite:
        info.nonfinite.restore(values)
    if info.planes and values.size:
        values = integers.from_planes(values, info.planes, (0,), dtype)
    return values[: info.rows].astype(dtype, copy=False)


def _check(values: np.ndarray, info: ChunkInfo, error: float, warn: Warn) -> None:
    values = info.nonfinite.restore(values.copy()) if info.nonfinite else values
    live = (info.exponents != scaling.ZERO)[:, None] & np.isfinite(values)
    if tiny_entries.are_lost_in_rounding(values[live], error):
        warn(tiny_entries.MESSAGE)


def shard(*shards: Shard | None, quorum: Quorum) -> Shard:
    """Return the shard in the slot that the quorum's goal names, rebuilt from the others."""
    used = arrivals.used(quorum, shards)
    weights, first = quorum.goal.weights(tuple(used)), next(iter(used.values()))
    # A quorum's unit is the rounding of a whole product, some 16 times that of a shard.
    inherited = max(each.repair_error for each in used.values())
    repair_error = inherited + float(np.linalg.norm(weights)) / 4
    payloads = [each.payload for each in used.values()]
    payload = blocks.assemble(weights, payloads, first.payload.shape, ((), ()))
    return checksums.with_checksum(Shard(payload, first.info, repair_error), *used.values())
