"""What a client asks the scheduler. It never asks workers: a frozen one would not answer."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from typing import Any

from dask.base import get_scheduler
from dask.typing import Key
from distributed import Client, Scheduler

from dask_coded.errors import CodedValueError
from dask_coded.scheduling import adapter


def current_client() -> Client | None:
    """The client that would compute an array now."""
    client = getattr(get_scheduler(), "__self__", None)
    return client if isinstance(client, Client) else None


def census(client: Client) -> dict[str, Any] | None:
    """The numbers of workers, threads, cores and hosts, memory and bandwidth."""
    return None if client.asynchronous else client.run_on_scheduler(_census)


def _census(dask_scheduler: Scheduler) -> dict[str, Any]:
    return adapter.census(dask_scheduler)
