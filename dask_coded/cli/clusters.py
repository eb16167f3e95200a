"""The clusters that commands run on, and how they wait for them."""

from __future__ import annotations

import asyncio
import json
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask
from distributed import Client, LocalCluster, Security, comm, futures_of, wait

from dask_coded.errors import CodedValueError

_CONNECT_SECONDS, _WORKER_SECONDS, _LOOK_SECONDS = 5, 30, 0.1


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
    """Make a running cluster the current one, once it has a worker."""
    with connect(address, file) as client, client.as_current(), dask.config.set(scheduler=client):
        try:
            client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except TimeoutError as error:
            raise CodedValueError(
                f"The cluster at {client.scheduler.address} has no workers. Start some."
            ) from error
        yield client


def connect(address: str | None, file: str | None, timeout: float = _CONNECT_SECONDS) -> Client:
    """Return a client of the scheduler that `dask worker` would find with these arguments."""
    if address and file:
        raise CodedValueError("Give an address or a --scheduler-file, and not both.")
    address = _address_in(file) if file else address or dask.config.get("scheduler-address", None)
    if not address:
        raise CodedValueError(
            "No scheduler is named. Give its address, such as tcp://host:8786, or a "
            "--scheduler-file, or set DASK_SCHEDULER_ADDRESS."
        )
    try:
        security = _security()
        asyncio.run(_greet(address, security, timeout))
        # A default client that fails to connect stays the default.
        return Client(address, timeout=timeout, security=security, set_as_default=False)
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        cause = str(error) or "it does not answer"
        raise CodedValueError(
            f"Cannot reach a scheduler at {address} ({cause}). Check that it runs, and that the "
            "address is like tcp://host:8786. One at tls:// needs the settings "
            "`distributed.comm.tls.ca-file`, and `client.cert` and `client.key` beside it."
        ) from error


async def _greet(address: str, security: Security, timeout: float) -> None:
    """Connect once. A client would wait for ever for the handshake of a frozen scheduler."""
    connecting = comm.connect(address, timeout, **security.get_connection_args("client"))
    await (await asyncio.wait_for(connecting, timeout + 1)).close()


def _security() -> Security:
    """Return the TLS settings, with the worker's certificate if they give none for a client."""
    security = Security()
    if not security.tls_client_cert:
        security.tls_client_cert = security.tls_worker_cert
        security.tls_client_key = security.tls_worker_key
    return security


def wait_for_file(file: str, timeout: float) -> None:
    """Give a scheduler that is starting this many seconds to write its file."""
    path, deadline = Path(file), time.monotonic() + timeout
    while not (path.exists() and path.stat().st_size) and time.monotonic() < deadline:
        time.sleep(_LOOK_SECONDS)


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
