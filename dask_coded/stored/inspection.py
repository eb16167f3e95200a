"""`health` and `verify`, which inspect any stored collection."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import dask
from dask.typing import Key
from distributed import Client, futures_of

from dask_coded.errors import CodedError, CodedTypeError, CodedValueError
from dask_coded.operands import entry
from dask_coded.operands.view import View
from dask_coded.plugin import queries
from dask_coded.stored.durability import queries as stored
from dask_coded.stored.health import Health
from dask_coded.stored.shards.verification import UNASKED, warn_of_unchecked


def health(x: Any = None) -> Health | dict[str, Health]:
    """Return how many more workers stored data can lose, by where it lies now.

    Parameters
    ----------
    x : Dask collection, optional
        One from `persist` or `encode`, or one that was made from such. The default is all that
        `persist` and a default `encode` keep on the current cluster, by name.

    Returns
    -------
    Health, or with no ``x`` a dict of them
        With no cluster, data lies in this process and can lose nothing.

    Examples
    --------
    >>> import dask.array as da
    >>> import dask_coded as dc
    >>> from distributed import Client, wait
    >>> local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    >>> with Client(n_workers=3, processes=False, **local):
    ...     _ = wait(kept := dc.persist(da.arange(600, chunks=100), stragglers=1))
    ...     dc.health(kept).can_lose, dc.verify(kept)
    (1, [])
    """
    if x is None:
        client = queries.current_client()
        return queries.ask(client, stored.everything) if client else {}
    if isinstance(matrix := entry.coded_matrix(x, x), View):
        return matrix.health()
    if (client := _client_of(x)) is None:
        return Health(can_lose=0, shards=1, missing=0, workers=0)
    return queries.ask(client, stored.health, _keys(x)) or _refuse(x)


def verify(x: Any) -> list[str]:
    """Return the addresses of the workers whose part of stored data has changed.

    Each worker reads its chunks and parity once, and compares checksums. One flipped bit shows.
    `persist` of the collection, or a `CodedArray`'s `repair`, gives one with the old bytes.

    Parameters
    ----------
    x : Dask collection
        As in `health`.

    Warns
    -----
    CodedWarning
        If a worker could not be asked, as when it is frozen.

    Examples
    --------
    >>> import dask.array as da
    >>> import dask_coded as dc
    >>> verify(dc.persist(da.ones(6)))
    []
    """
    if isinstance(matrix := entry.coded_matrix(x, x), View):
        return matrix.verify()
    if (client := _client_of(x)) is None:
        return []
    health(x)  # which refuses what is not stored
    return verify_keys(client, _keys(x))


def verify_keys(client: Client, keys: Sequence[Key]) -> list[str]:
    if (findings := queries.ask(client, stored.verify, keys)) is None:
        raise CodedError(UNASKED)
    warn_of_unchecked(findings.unchecked)
    return findings.damaged


def _client_of(x: Any) -> Client | None:
    if not dask.is_dask_collection(x):
        raise CodedTypeError(
            f"A {type(x).__name__} is not kept on a cluster. Pass the result of `persist`."
        )
    entry.check_reachable(x)
    return next((each.client for each in futures_of(x)), None) or queries.current_client()


def _keys(x: Any) -> list[Key]:
    """Return the keys that the collection's graph takes from the cluster."""
    graph = dict(x.__dask_graph__())
    inputs = {key for node in graph.values() for key in getattr(node, "dependencies", ())}
    return [*(inputs - graph.keys()), *(future.key for future in futures_of(x))]


def _refuse(x: Any) -> Health:
    raise CodedValueError(
        f"This {type(x).__name__} holds no chunks that have parity. Keep it with "
        "`dask_coded.persist`, or ask the `CodedArray` that it came from."
    )
