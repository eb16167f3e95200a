"""Lay stripes over a group's chunks, and have their parity made."""

from __future__ import annotations

import functools
import operator
import uuid
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from dask.task_spec import Task, TaskRef
from dask.typing import Key
from tlz import identity

from dask_coded.coding.parity import stripes
from dask_coded.coding.parity.packing import Digest
from dask_coded.coding.parity.stripes import Stripe
from dask_coded.coding.quorum import Tolerance
from dask_coded.compat.edits import sent_with
from dask_coded.compat.state import TaskState, WorkerState
from dask_coded.stored.durability import tasks
from dask_coded.stored.durability.records import (
    Group,
    SpanLocation,
    StoredChunk,
    StoredResult,
    StripeLayout,
)

if TYPE_CHECKING:
    from dask_coded.plugin.scheduler_plugin import CodedPlugin


class Striping:
    def __init__(self, plugin: CodedPlugin) -> None:
        self._edits = plugin.edits
        self.blocks: dict[Key, tuple[StoredResult, StripeLayout]] = {}

    def begin(
        self,
        group: Group,
        chunks: Collection[StoredChunk],
        eligible: Sequence[WorkerState],
        loads: Counter[WorkerState],
    ) -> StripeLayout:
        """Return a layout of these chunks, whose parity is now being made."""
        unit, in_order = row_bytes(group), sorted(chunks, key=lambda chunk: chunk.task.key)
        layout = StripeLayout({chunk: _digest(chunk, unit) for chunk in in_order})
        sizes = defaultdict[WorkerState, list[tuple[StoredChunk, int]]](list)
        for chunk, digest in layout.digests.items():
            sizes[chunk.home].append((chunk, digest.size))
        token = uuid.uuid4().hex
        for stripe in stripes.lay_out(sizes, eligible, group.role.tolerance, loads, unit):
            for slot, piece in enumerate(stripe.data):
                for span, offset in zip(piece.spans, piece.offsets):
                    place = SpanLocation(stripe, slot, offset, span)
                    layout.places.setdefault(span.chunk, []).append(place)
            made = self._make(stripe, group, token, len(layout.blocks))
            layout.blocks[stripe] = [
                StoredResult(ts, group, ws) for ts, ws in zip(made, stripe.parity)
            ]
        layout.workers.update(sizes, *(stripe.parity for stripe in layout.blocks))
        for places in layout.places.values():
            places.sort(key=lambda place: place.span.start)
        for block in layout.all_blocks():
            self.blocks[block.task.key] = block, layout
            layout.unmade.add(block)
            self._edits.hold(block.task)
            self._edits.start(block.task)
        return layout

    def _make(self, stripe: Stripe, group: Group, token: str, number: int) -> list[TaskState]:
        """Return the tasks of a stripe's blocks. One worker makes all, so the data travels once."""
        like, maker = stripe.data[0].spans[0].chunk.task, stripe.parity[0]

        def task(kind: str, rank: int, ws: WorkerState, call: Any, *inputs: TaskState) -> TaskState:
            key = f"coded-{kind}-{token}", number, rank
            spec = Task(key, call, *(TaskRef(each.key) for each in inputs))
            # Finished blocks go home before the next stripe is begun, which bounds the memory.
            turn = 0 if inputs else 1 + number
            return self._edits.urgent_task(key, spec, inputs, like, ws, rank=turn)

        def read(chunk: StoredChunk, start: int, stop: int) -> tasks.Read:
            assert chunk.home is not None
            return tasks.Read(chunk.home.address, chunk.task.key, start, stop, None)

        pieces = [[read(*span) for span in piece.spans] for piece in stripe.data]
        make = functools.partial(
            tasks.make_parity,
            pieces,
            count=len(stripe.parity),
            strip=stripe.strip,
            rows=group.role.rows,
        )
        made = task("stripe", 0, maker, make)
        blocks = [task("parity", 0, maker, operator.itemgetter(0), made)]
        for rank, ws in enumerate(stripe.parity[1:], 1):
            picked = task("send", rank, maker, operator.itemgetter(rank), made)
            blocks.append(task("parity", rank, ws, identity, picked))
        return blocks

    def transition(self, key: Key, start: str, finish: str) -> Group | None:
        """Follow a block. Return its group if that now needs a review."""
        block, layout = self.blocks[key]
        if finish == "memory":
            layout.unmade.discard(block)
            self._edits.make_data(block.task)
            self._edits.mark_irreplaceable(block.task)
            return None if layout.unmade else block.group
        if finish in ("erred", "forgotten") or start == "memory":
            layout.is_invalid = True
            return block.group
        return None

    def drop(self, layout: StripeLayout | None) -> None:
        """Free a layout's parity, or stop making it."""
        for block in layout.all_blocks() if layout else ():
            del self.blocks[block.task.key]
            self._edits.unhold(block.task)


def tolerance_of(layout: StripeLayout) -> Tolerance:
    """Return what the layout tolerates while each result is at its home."""
    if layout.tolerance is None:
        workers = layout.can_lose(lambda stored: stored.home)
        hosts = layout.can_lose(lambda stored: stored.home and stored.home.host)
        layout.tolerance = Tolerance(workers, hosts)
    return layout.tolerance


def bands(chunks: Iterable[StoredChunk], spare: int) -> list[set[StoredChunk]]:
    """Split chunks by their homes, so that a death on a large cluster upsets only a few stripes."""
    by_home = defaultdict[WorkerState, set[StoredChunk]](set)
    for chunk in chunks:
        by_home[chunk.home].add(chunk)
    homes = sorted(by_home, key=lambda ws: ws.address)  # so a host's workers go to different bands
    count = max(1, len(homes) // (stripes.WIDEST + spare))
    return [set().union(*map(by_home.__getitem__, homes[n::count])) for n in range(count)]


def row_bytes(group: Group) -> int:
    """Return the bytes that stripes must not part: a row if there are mixtures, and else one."""
    dtype, width = group.role.rows or ("uint8", 1)
    return np.dtype(dtype).itemsize * width


def _digest(chunk: StoredChunk, unit: int) -> Digest:
    """Return a chunk's digest. An empty one gets a size, so that a stripe keeps its header."""
    digest = chunk.digest or Digest(*sent_with(chunk.task)[0] or ())
    return digest._replace(size=max(digest.size, unit))
