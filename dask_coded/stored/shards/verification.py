"""Ask the holders of shards which of them no longer match their checksums."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence

from dask.typing import Key
from distributed import Scheduler

from dask_coded.coding.kernels import checksums
from dask_coded.errors import CodedError, warn
from dask_coded.planning.encoding import Position
from dask_coded.plugin import queries
from dask_coded.plugin.installation import plugin_of
from dask_coded.stored.passes.calls import unless_frozen
from dask_coded.stored.shards.health import client_of, locate
from dask_coded.stored.shards.shard_graphs import Shards

# For each chunk that has any: its damaged slots, and where they lie.
Damage = dict[Position, dict[int, str]]

UNASKED = (
    "The workers could not be asked whether their data is damaged. Use a client that is not "
    "asynchronous, and leave the setting `coded.plugin` on."
)


def damage(shards: Shards, *, insist: bool = True) -> Damage:
    """Return the damage among the shards that can be read now.

    If no worker can be asked, raise if the caller would ``insist``, and otherwise warn.
    """
    found: Damage = defaultdict(dict)
    if not (client := client_of(shards)):
        for position in () if shards.is_lazy else shards.positions:
            for slot, key in enumerate(shards.keys(position)):
                if not checksums.is_intact(shards.graph[key]):
                    found[position][slot] = "this process"
        return dict(found)
    held, places = defaultdict[str, list[Key]](list), {}
    for position, chunk in locate(shards).items():
        for slot, (worker, _) in chunk.homes:
            key = shards.ref(*position, slot).key
            held[str(worker)].append(key)
            places[key] = position, slot, str(worker)
    if (damaged := queries.ask(client, _damaged_keys, dict(held))) is None:
        if insist:
            raise CodedError(UNASKED)
        warn(UNASKED)
    for position, slot, worker in map(places.__getitem__, damaged or ()):
        found[position][slot] = worker
    return dict(found)


async def _damaged_keys(
    held: Mapping[str, Sequence[Key]], scheduler: Scheduler, may_wait: bool
) -> list[Key] | None:
    async def on(address: str) -> list[Key]:
        damaged = []
        for key in held[address]:  # one at a time, for they may have been spilled
            ws = scheduler.workers.get(address)
            if ws and await unless_frozen(scheduler, ws, checksums.is_intact, [key]) is False:
                damaged.append(key)
        return damaged

    if not (may_wait and plugin_of(scheduler)):
        return None
    return [key for keys in await asyncio.gather(*map(on, held)) for key in keys]


def warn_of_unchecked(workers: Sequence[str]) -> None:
    if workers:
        warn(
            f"The workers {', '.join(workers)} did not answer, so their part was not checked. "
            "Ask again when they are back."
        )
