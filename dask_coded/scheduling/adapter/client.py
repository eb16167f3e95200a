"""What we do with a client, whatever its kind: find it, mark its graphs, and ask its scheduler."""

from __future__ import annotations

import asyncio
import functools
import pickle
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dask
from dask.base import get_scheduler
from distributed import Client, get_client, rpc
from distributed.core import clean_exception

from dask_coded.scheduling.adapter import cluster


def current_client() -> Client | None:
    """The client that would compute an array now."""
    try:
        client = getattr(get_scheduler(), "__self__", None)
    except RuntimeError:  # it is asynchronous
        return get_client()
    return client if isinstance(client, Client) else None


def annotate_submissions(annotations: Callable[[Client], dict[str, Any]]) -> None:
    """Annotate graphs as they are sent. Layers that were built annotated would not fuse."""
    submit = Client._graph_to_futures

    @functools.wraps(submit)
    def annotated(client: Client, *arguments: Any, **options: Any) -> Any:
        if not (found := annotations(client)):
            return submit(client, *arguments, **options)
        with dask.annotate(**found):
            return submit(client, *arguments, **options)

    Client._graph_to_futures = annotated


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
    """The scheduler raises KeyError for a named worker that is gone."""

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
    """On a scheduler that shares the caller's event loop, ``function`` is told not to wait."""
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
