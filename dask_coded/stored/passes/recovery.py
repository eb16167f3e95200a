"""Get the products of a late worker's chunks from the other pieces of their stripes."""

from __future__ import annotations

import asyncio
import functools
import pickle
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from dask.typing import Key

from dask_coded.coding.parity import mixtures
from dask_coded.coding.parity.stripes import Stripe
from dask_coded.compat import cluster
from dask_coded.compat.state import WorkerState
from dask_coded.stored.durability import tasks
from dask_coded.stored.durability.rebuilding import checksum_of
from dask_coded.stored.durability.records import StoredChunk, StripeLayout
from dask_coded.stored.durability.striping import row_bytes

if TYPE_CHECKING:
    from dask_coded.plugin.scheduler_plugin import CodedPlugin
    from dask_coded.stored.passes.rounds import Pass, Sums, Term

_MOST_BYTES = 2**28  # that one worker is asked to read at once


class _RowRun(NamedTuple):
    """A run of a chunk's rows, and where it begins in its piece. A mixture is one such run."""

    key: Key
    rows: slice
    offset: int


class _Order(NamedTuple):
    """A piece for a worker to multiply."""

    runs: Sequence[_RowRun]
    operand: np.ndarray


class _LatePiece(NamedTuple):
    """A piece whose worker has not answered."""

    layout: StripeLayout
    stripe: Stripe
    slot: int
    row_bytes: int


async def recover(
    plugin: CodedPlugin, request: Pass, late: Mapping[int, Term]
) -> tuple[Sums, float] | None:
    """Return the sums of these terms, or None if they cannot be had within the tolerance."""
    known = plugin.keeper.chunks
    terms = {known[term.key]: term for term in late.values() if term.key in known}
    layouts = {chunk: layout for chunk in terms if (layout := chunk.group.layout)}
    has_stripes = all(chunk in layout.places for chunk, layout in layouts.items())
    if len(layouts) < len(late) or not has_stripes or request.tol is None:
        return None
    targets = {
        _LatePiece(layout, place.stripe, place.slot, row_bytes(chunk.group)): None
        for chunk, layout in layouts.items()
        for place in layout.places[chunk]
    }
    operands = {each: _operand(each, terms, request.across) for each in targets}
    orders = defaultdict[WorkerState, dict[tuple[_LatePiece, int], _Order]](dict)
    checksums: dict[Key, int | None] = {}
    for target in targets:
        sources = _sources(plugin, target, checksums)
        if len(sources) < len(target.stripe.data):
            return None
        for slot, ws, runs in sources[: len(target.stripe.data)]:
            orders[ws][target, slot] = _Order(runs, operands[target])
    calls = (_ask(plugin, ws, request, each, checksums) for ws, each in orders.items())
    answers = await asyncio.gather(*calls)
    if not all(answers):
        return None
    products, sizes = defaultdict[_LatePiece, dict[int, Any]](dict), dict[_LatePiece, Any]()
    for (target, slot), (product, measured) in (x for each in answers for x in each.items()):
        products[target][slot] = product
        sizes[target] = sizes.get(target) or measured
    sums: Sums = {}
    for target, operand in operands.items():
        spare = len(target.stripe.parity)
        how = target.slot, products[target], sizes[target], spare, operand, request.tol / 2
        if (product := mixtures.recovered(*how)) is None:
            return None
        _add(sums, product, target, terms, request.across)
    return sums, 0.0


def _runs(target: _LatePiece, slot: int) -> list[tuple[StoredChunk, slice, int]]:
    """Return the runs of rows in one of a stripe's pieces of data."""
    piece, unit = target.stripe.data[slot], target.row_bytes
    return [
        (chunk, slice(start // unit, stop // unit), offset // unit)
        for (chunk, start, stop), offset in zip(piece.spans, piece.offsets)
    ]


def _operand(target: _LatePiece, terms: Mapping[Any, Term], across: bool) -> np.ndarray:
    """Return a piece's operand. Across rows, it has zeros for the rows that are not wanted."""
    first = next(iter(terms.values())).operand
    if not across:
        return first
    height = len(target.stripe.data[target.slot]) // target.row_bytes
    operand = np.zeros((height, first.shape[1]), first.dtype)
    for chunk, rows, offset in _runs(target, target.slot):
        if chunk in terms:
            part = terms[chunk].operand[rows]
            operand[offset : offset + len(part)] = part
    return operand


def _sources(
    plugin: CodedPlugin, target: _LatePiece, checksums: dict[Key, int | None]
) -> list[tuple[int, WorkerState, list[_RowRun]]]:
    """Return each other piece that one healthy worker has whole. Add their ``checksums``."""
    found, data = [], len(target.stripe.data)
    for slot, piece in enumerate(target.layout.pieces(target.stripe)):
        ws, *others = set(map(plugin.keeper.rebuilding.best_holder, piece))
        if slot != target.slot and ws and not others and not plugin.watchdog.standing(ws):
            runs: list[Any] = _runs(target, slot) if slot < data else [(piece[0], slice(None), 0)]
            found.append((slot, ws, [_RowRun(x.task.key, *rest) for x, *rest in runs]))
            checksums.update((each.task.key, checksum_of(each)) for each in piece)
    return found


async def _ask(
    plugin: CodedPlugin,
    ws: WorkerState,
    request: Pass,
    orders: Mapping[Any, _Order],
    checksums: Mapping[Key, int | None],
) -> dict[Any, Any]:
    """Return a worker's products for these orders. There are none if it cannot give them."""
    own = {run.key: checksums[run.key] for order in orders.values() for run in order.runs}
    is_spilling = ws.memory.spilled > 0
    if is_spilling and sum(plugin.scheduler.tasks[key].nbytes for key in own) > _MOST_BYTES:
        return {}
    call = functools.partial(_products, request.multiply, request.across, [*orders.values()], own)
    answer = await cluster.answer_of(plugin.scheduler, ws, pickle.dumps(call), list(own))
    products = answer and pickle.loads(answer[0])
    return dict(zip(orders, products)) if products else {}


def _products(
    multiply: Callable[..., np.ndarray],
    across: bool,
    orders: Sequence[_Order],
    checksums: Mapping[Key, int | None],
    *values: Any,
) -> list[tuple[Any, Any]] | None:
    """Return each piece's product, with the sizes that a mixture keeps. Runs on a worker."""
    if not all(map(tasks.is_intact, values, checksums.values())):
        return None  # a change to one chunk must not spoil another's product
    by_key, products = dict(zip(checksums, values)), []
    for runs, operand in orders:
        parts, sizes = [], None
        for key, rows, offset in runs:
            value = by_key[key]
            if isinstance(value, tasks.ParityBlock):
                sizes = [each[across] for each in value.sizes]
            matrix: Any = getattr(value, "mixture", value)
            matrix = matrix[rows]
            if across:
                own = operand[offset : offset + len(matrix)]
                parts.append(multiply(matrix[: len(own)], own))
            else:  # an empty chunk has one row of zeros in its stripe
                parts.append(multiply(matrix, operand) if len(matrix) else 0 * operand[:1])
        products.append((sum(parts) if across else np.concatenate(parts), sizes))
    return products


def _add(
    sums: Sums, product: np.ndarray, target: _LatePiece, terms: Mapping[Any, Term], across: bool
) -> None:
    """Add a piece's product to the outputs of the terms that it has rows of."""
    if across:
        output = next(iter(terms.values())).output
        sums[output] = sums.get(output, 0) + product
        return
    for chunk, rows, offset in _runs(target, target.slot):
        if chunk in terms:
            height = target.layout.digests[chunk].nbytes // target.row_bytes
            total = sums.setdefault(
                terms[chunk].output, np.zeros_like(product, shape=(height, product.shape[1]))
            )
            total[rows] = product[offset : offset + len(total[rows])]
