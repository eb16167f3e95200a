"""Decode a tile from the products that arrived. They come by slot, with None for the others."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from dask_coded.coding import precision
from dask_coded.coding.code import cuts, table
from dask_coded.coding.kernels import arrivals, blocks, integers, scaling, tiny_entries
from dask_coded.coding.kernels.encode import operand_cuts
from dask_coded.coding.kernels.records import Margin, ShardProduct
from dask_coded.coding.quorum import Quorum

Warn = Callable[[str], None]


@np.errstate(over="ignore", invalid="ignore")
def tile(
    *products: ShardProduct | None,
    quorum: Quorum,
    dtype: np.dtype,
    across: bool = False,
    flip: bool = False,
    batch: int = 0,
    warn: Warn | None = None,
) -> np.ndarray:
    """Return a decoded tile with ``batch`` leading axes. ``across`` is as in `one_sided`."""
    used = arrivals.used(quorum, products)
    values = _of_mixtures(used, quorum, dtype, across, warn)
    values = values.astype(dtype, copy=False)
    values = values.T if flip else values
    return values[(None,) * batch] if batch else values


def _of_mixtures(
    used: Mapping[int, ShardProduct],
    quorum: Quorum,
    dtype: np.dtype,
    across: bool,
    warn: Warn | None,
) -> np.ndarray:
    code, side, first = quorum.goal.code, quorum.goal.side, next(iter(used.values()))
    weights, tile_cuts = quorum.goal.weights(tuple(used)), (cuts(code, "m"), cuts(code, "n"))
    error = arrivals.error(weights, used.values(), first.values.dtype)
    if side:
        by_block = weights.reshape(*table(code, side).shape[1:], -1)
        by_block = by_block.transpose(1, 2, 0) if across else by_block.transpose(0, 2, 1)
        weights = by_block.reshape(len(by_block), -1)
        tile_cuts = (), operand_cuts(code, side)[across]
    shape = len(first.rows.exponents), len(first.columns.exponents)
    parts = [part for product in used.values() for part in product.values]
    values = blocks.assemble(weights, parts, shape, tile_cuts)
    _check(values, first, error, dtype, warn)
    return _finish(values, first, dtype, error)


def _check(
    values: np.ndarray, product: ShardProduct, error: float, dtype: np.dtype, warn: Warn | None
) -> None:
    if not warn or precision.is_exact(dtype) or not values.size:
        return
    live = _live(product.rows)[:, None] & _live(product.columns)
    if tiny_entries.are_lost_in_rounding(values if live.all() else values[live], error):
        warn(tiny_entries.MESSAGE)


def _live(margin: Margin) -> np.ndarray:
    """Return a mask of the rows or columns whose entries come from the decode."""
    # Higher planes of integers are mostly zero, and so are left out.
    live = (margin.exponents != scaling.ZERO) & (len(margin.planes) < 2)
    for settled in (margin.all_nan, margin.infinite):
        if settled is not None:
            live[settled] = False
    return live


def _finish(values: np.ndarray, product: ShardProduct, dtype: np.dtype, error: float) -> np.ndarray:
    """Undo what `survey` did to both operands."""
    rows, columns = product.rows, product.columns
    row_planes, column_planes = rows.planes or (0,), columns.planes or (0,)
    height = len(values) // len(row_planes)
    width = values.shape[1] // len(column_planes)
    if not values.size:
        return values[:height, :width]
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
    if rows.all_nan is not None:
        values[rows.all_nan] = nan
    if columns.all_nan is not None:
        values[:, columns.all_nan] = nan
    if product.patch is not None:
        values += product.patch
    if rows.planes or columns.planes:
        values = integers.from_planes(values, row_planes, column_planes, dtype)
    return values[:height, :width]
