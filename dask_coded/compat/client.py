"""Find the current client, annotate its graphs and call its scheduler, synchronous or not."""

from __future__ import annotations

import asyncio
import functools
import importlib
import pickle
import sys
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dask
from dask.base import get_scheduler
from dask.highlevelgraph import HighLevelGraph
from distributed import Client, get_client, rpc
from distributed.core import clean_exception

from dask_coded.compat import cluster


def current_client() -> Client | None:
    """Return the client that would compute an array now, or None."""
    try:
        client = getattr(get_scheduler(), "__self__", None)
    except RuntimeError:  # it is asynchronous
        return get_client()
    return client if isinstance(client, Client) else None


def annotate_submissions(annotations: Callable[[Client, Any], dict[str, Any]]) -> None:
    """Annotate graphs as they are sent. Layers that were built annotated would not fuse."""
    submit = Client._graph_to_futures

    @functools.wraps(submit)
    def annotated(client: Client, *arguments: Any, **options: Any) -> Any:
        if not (found := annotations(client, arguments[0] if arguments else options.get("expr"))):
            return submit(client, *arguments, **options)
        with dask.annotate(**found):
            return submit(client, *arguments, **options)

    Client._graph_to_futures = annotated


def layer_annotations(graph: Any, name: str) -> dict[str, bool]:
    """Return an annotation's value for each layer that has it. Dask's optimisers would drop it."""
    found, pending, seen = {}, [graph], {id(graph)}
    for each in pending:
        if isinstance(each, HighLevelGraph):
            for layer_name, layer in each.layers.items():
                if isinstance(value := (layer.annotations or {}).get(name), bool):
                    found[str(layer_name)] = value
        elif _is_expression(each):
            operands = each.operands
            graphs = (x for x in operands if isinstance(x, HighLevelGraph) or _is_expression(x))
            fresh = {id(x): x for x in graphs if id(x) not in seen}
            seen.update(fresh)
            pending += fresh.values()
    return found


def _is_expression(value: Any) -> bool:
    return hasattr(type(value), "_parameters")


def is_only_client(client: Client | None) -> bool:
    """Return whether this is the one client that the process has open."""
    return [each for each in list(Client._instances) if each.status == "running"] == [client]


@functools.cache
def steer_shuffles(avoids_peer_to_peer: Callable[[], bool]) -> None:
    """Have Dask choose tasks for a rechunk or a shuffle, where it would have chosen peer-to-peer.

    A peer-to-peer one needs every worker. Dask's settings would do this for all threads at once.
    """
    choices = [
        ("dask.array.rechunk", "_choose_rechunk_method", "array.rechunk.method"),
        ("dask.utils", "get_default_shuffle_method", "dataframe.shuffle.method"),
    ]
    for module, name, setting in choices:
        if not (theirs := getattr(importlib.import_module(module), name, None)):
            continue  # such a shuffle then runs once, and a job that waits for it says so
        ours = _preferring_tasks(theirs, setting, avoids_peer_to_peer)
        for importer in [value for key, value in sys.modules.copy().items() if key[:5] == "dask."]:
            if vars(importer).get(name) is theirs:
                setattr(importer, name, ours)


def _preferring_tasks(
    choose: Callable[..., str], setting: str, applies: Callable[[], bool]
) -> Callable[..., str]:
    @functools.wraps(choose)
    def steered(*arguments: Any, **options: Any) -> str:
        is_free = not dask.config.get(setting, None)
        return "tasks" if is_free and applies() else choose(*arguments, **options)

    return steered


def steer_scatters(workers_for: Callable[[Client], list[str] | None]) -> None:
    """Name the workers for each scatter that names none."""
    scatter = Client.scatter

    @functools.wraps(scatter)
    def steered(client: Client, data: Any, workers: Any = None, *more: Any, **options: Any) -> Any:
        def attempt(chosen: Any) -> Any:
            return scatter(client, data, chosen, *more, **options)

        if workers is not None or not (chosen := workers_for(client)):
            return attempt(workers)
        return _again_if_one_left(lambda: attempt(chosen), lambda: attempt(workers_for(client)))

    Client.scatter = steered


def _again_if_one_left(first: Callable[[], Any], second: Callable[[], Any]) -> Any:
    """Call ``first``, and ``second`` if a worker that it named has left, which is a KeyError."""

    async def awaited(pending: Coroutine[Any, Any, Any]) -> Any:
        try:
            return await pending
        except KeyError:
            return await second()

    try:
        result = first()
    except KeyError:
        return second()
    return awaited(result) if asyncio.iscoroutine(result) else result


def run_on_scheduler(
    client: Client, function: Callable[..., Coroutine[Any, Any, Any]], *arguments: Any
) -> Any:
    """Return ``function``'s result. On the caller's own event loop it gets ``may_wait=False``."""
    if not client.asynchronous:
        return client.run_on_scheduler(function, *arguments)
    for scheduler in cluster.schedulers_here():
        if scheduler.id == client.scheduler_info().get("id"):
            try:
                function(*arguments, dask_scheduler=scheduler, may_wait=False).send(None)
            except StopIteration as end:
                return end.value
    with ThreadPoolExecutor(1) as thread:  # the client's own connections need the caller's loop
        return thread.submit(asyncio.run, _call(client, function, arguments)).result()


async def _call(client: Client, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    async with rpc(client.scheduler.address, connection_args=client.connection_args) as scheduler:
        reply = await scheduler.run_function(
            function=pickle.dumps(function), args=pickle.dumps(arguments)
        )
    if reply["status"] == "error":
        raise clean_exception(**reply)[1]
    return reply["result"]
