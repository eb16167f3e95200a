"""The clusters that commands run on, and how they wait for them."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask
from distributed import Client, LocalCluster, futures_of, wait

from dask_coded.errors import CodedValueError

_CONNECT_SECONDS, _WORKER_SECONDS = 10, 30


@contextmanager
def local(workers: int | None = None, **options: Any) -> Iterator[Client]:
    """This many single-threaded processes on the loopback interface, or else Dask's choice."""
    with (
        # Otherwise a worker that dies twice, 15 s apart, is given up while it restarts.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1 day"}),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1 if workers else None,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.CRITICAL,
            **options,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@contextmanager
def remote(address: str | None, file: str | None = None) -> Iterator[Client]:
    if address and file:
        raise CodedValueError("Give an address or a --scheduler-file, and not both.")
    address = _address_in(file) if file else address
    try:
        # A default client that fails to connect stays the default.
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        raise CodedValueError(
            f"Cannot reach a scheduler at {address} ({error}). "
            "Check that it runs, and that the address is like tcp://host:8786."
        ) from error
    with client, client.as_current(), dask.config.set(scheduler=client):
        try:
            client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except TimeoutError as error:
            raise CodedValueError(
                f"The cluster at {address} has no workers. Start some."
            ) from error
        yield client


def _address_in(file: str) -> str:
    """A client would read it, but wait for ever if it were empty."""
    try:
        return json.loads(Path(file).read_bytes())["address"]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise CodedValueError(
            f"{file} holds no scheduler's address ({error!r}). Give the file that "
            "`dask scheduler --scheduler-file` wrote."
        ) from error


def finished(collection: Any, timeout: float | None = None) -> Any:
    """The collection, persisted and in memory. Unlike `wait`, this raises what a task raised."""
    collection = collection.persist()
    wait(collection, timeout)
    for future in futures_of(collection):
        if future.status == "error":
            future.result()
    return collection
