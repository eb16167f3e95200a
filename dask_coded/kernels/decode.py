"""From whatever arrived to a tile, a chunk or a lost shard.

Arrivals come in the order of their slots, with None for those that did not.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from dask_coded.codes.code import cuts, table
from dask_coded.codes.quorum import Quorum
from dask_coded.errors import CodedValueError
from dask_coded.kernels import blocks, integers, precision, scaling
from dask_coded.kernels.encode import operand_cuts
from dask_coded.kernels.records import Product, Shard

Arrival = TypeVar("Arrival", Product, Shard)

# No product is off by more than this many units in the last place of its scale.
_ROUNDINGS = 64


def first(*copies: Any, dtype: np.dtype) -> Any:
    """Decode the (1, 1, 1) code."""
    with np.errstate(over="ignore"):
        return next(copy for copy in copies if copy is not None).astype(dtype, copy=False)


def _solve(quorum: Quorum, arrivals: Sequence[Arrival | None]) -> tuple[np.ndarray, list[Arrival]]:
    present = {slot: arrival for slot, arrival in enumerate(arrivals) if arrival is not None}
    if not quorum.accepts(present, max((a.drift for a in present.values()), default=0)):
        raise quorum.refusal(present)
    stamps = {arrival.stamp for arrival in present.values()}
    if len(stamps) > 1 or () in stamps:
        raise CodedValueError(
            "An input chunk was computed twice with different values, and their shards cannot be "
            "mixed. Persist the input first, or make it deterministic."
        )
    return quorum.goal.weights(tuple(present)), list(present.values())


def tile(
    *products: Product | None,
    quorum: Quorum,
    dtype: np.dtype,
    across: bool = False,
    flip: bool = False,
    batch: int = 0,
) -> np.ndarray:
    """Decode products. ``across`` is as in `one_sided`; the tile gets ``batch`` leading axes."""
    weights, used = _solve(quorum, products)
    amplification = float(np.linalg.norm(weights, axis=1).max()) + max(p.drift for p in used)
    code, side = quorum.goal.code, quorum.goal.side
    tile_cuts = cuts(code, "m"), cuts(code, "n")
    if side:
        by_block = weights.reshape(*table(code, side).shape[1:], -1)
        by_block = by_block.transpose(1, 2, 0) if across else by_block.transpose(0, 2, 1)
        weights = by_block.reshape(len(by_block), -1)
        tile_cuts = (), operand_cuts(code, side)[across]
    shape = len(used[0].rows.exponents), len(used[0].columns.exponents)
    with np.errstate(over="ignore", invalid="ignore"):
        values = blocks.assemble(weights, [v for p in used for v in p.values], shape, tile_cuts)
        values = _finish(values, used[0], dtype, amplification).astype(dtype, copy=False)
    return (values.T if flip else values)[(None,) * batch]


def _finish(
    values: np.ndarray, product: Product, dtype: np.dtype, amplification: float
) -> np.ndarray:
    """Undo what `survey` did to both operands."""
    rows, columns = product.rows, product.columns
    row_planes, column_planes = rows.planes or (0,), columns.planes or (0,)
    if not values.size:
        return values[: len(values) // len(row_planes), : values.shape[1] // len(column_planes)]
    error = _ROUNDINGS * max(1, amplification) * float(np.finfo(values.dtype).eps)
    values = values.astype(np.promote_types(values.dtype, precision.working(dtype)), copy=False)
    if not precision.is_exact(dtype):
        scaling.keep_finite(values, rows.exponents, columns.exponents, error, dtype)
    values = scaling.unscale(values, rows.exponents, columns.exponents)
    if rows.signs is not None and columns.signs is not None:
        if rows.infinite is not None:
            values[rows.infinite] = rows.signs[rows.infinite] @ columns.signs.T
        if columns.infinite is not None:
            values[:, columns.infinite] = rows.signs @ columns.signs[columns.infinite].T
    nan = complex(np.nan, np.nan) if values.dtype.kind == "c" else np.nan
    if rows.void is not None:
        values[rows.void] = nan
    if columns.void is not None:
        values[:, columns.void] = nan
    if product.patch is not None:
        values += product.patch
    if rows.planes or columns.planes:
        return integers.from_planes(values, row_planes, column_planes, dtype)
    return values


def chunk(*shards: Shard | None, quorum: Quorum, dtype: np.dtype) -> np.ndarray:
    """Decode shards to the chunk that they were made from."""
    weights, used = _solve(quorum, shards)
    marks, side = used[0].marks, quorum.goal.side or "left"
    payloads = [shard.payload for shard in used]
    values = blocks.assemble(weights, payloads, marks.shape, operand_cuts(quorum.goal.code, side))
    values = scaling.shift(values, marks.exponents[:, None], out=values)
    if marks.exponents.size and marks.exponents.max() >= np.finfo(values.dtype).maxexp:
        values = np.nan_to_num(values, copy=False)  # rounding overflowed the largest float
    if marks.holes:
        marks.holes.restore(values)
    if marks.planes and values.size:
        values = integers.from_planes(values, marks.planes, (0,), dtype)
    values = values.astype(dtype, copy=False)
    return values if side == "left" else values.T


def rebuild(*shards: Shard | None, quorum: Quorum) -> Shard:
    """Make one shard from the others."""
    weights, used = _solve(quorum, shards)
    payloads = [shard.payload for shard in used]
    payload = blocks.assemble(weights, payloads, payloads[0].shape, ((), ()))
    # A quorum's unit is the rounding of a whole product, some 16 times that of a shard.
    drift = max(shard.drift for shard in used) + float(np.linalg.norm(weights)) / 4
    return Shard(payload, used[0].marks, drift)
