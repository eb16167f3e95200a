"""``dask coded demo``: plain Dask and dask-coded, side by side, while a worker fails."""

from __future__ import annotations

import contextlib
import functools
import operator
import os
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import click
import dask.array as da
import numpy as np
from dask.graph_manipulation import clone
from distributed import Client, futures_of

from dask_coded.backups.protection import protect
from dask_coded.cli import clusters
from dask_coded.cli.faults import Faults
from dask_coded.errors import CodedValueError, CodedWarning
from dask_coded.matmul.api import coded_matmul
from dask_coded.stored.encoding import encode
from dask_coded.text import duration, table


class Sizes(NamedTuple):
    workers: int
    side: int  # of the squares in the single product
    tall: tuple[int, int]  # the matrix that is kept
    vectors: int
    patience: float  # seconds that plain Dask gets while a worker is frozen


FULL = Sizes(workers=8, side=3200, tall=(24_000, 2000), vectors=5, patience=8)
QUICK = Sizes(workers=3, side=200, tall=(600, 50), vectors=1, patience=1)

_CONTENDERS = "plain Dask", "dask-coded"
_FAULTS: dict[str, Callable[[Faults, str], None]] = {
    "healthy": lambda faults, worker: None,
    "slowed to 5%": Faults.slow,
    "frozen": Faults.freeze,
    "killed": Faults.kill,
}
_TIMEOUT = 60  # for runs that are expected to finish


class _Job(NamedTuple):
    """``products()`` has new keys at each call. The worker with most of ``kept`` is to fail."""

    products: Callable[[], Iterator[tuple[da.Array, Callable[[], np.ndarray]]]]
    kept: Any = None
    context: Callable[[], Any] = contextlib.nullcontext


def run(sizes: Sizes) -> None:
    if os.name != "posix":
        raise CodedValueError("The demo stops workers by POSIX signals. On Windows, use WSL.")
    rows, columns = sizes.tall
    races = {
        f"One product of two {sizes.side} × {sizes.side} matrices": _single,
        f"A persisted {rows} × {columns} matrix times vectors, {sizes.vectors} in turn": _kept,
        "Dask's own svd_compressed, and the same under dc.protect()": _protected,
    }
    _say(f"Starting {sizes.workers} worker processes")
    lines: list[tuple[str, ...]] = []
    with clusters.local(sizes.workers) as client, warnings.catch_warnings():
        warnings.simplefilter("ignore", CodedWarning)  # of the losses that we cause on purpose
        for title, jobs in races.items():
            _say(title)
            times = [_times(client, *entry, sizes) for entry in zip(_CONTENDERS, jobs(sizes))]
            lines += [("", "", ""), (title, *_CONTENDERS)]
            lines += zip((f"  {_described(fault)}" for fault in _FAULTS), *times)
    click.echo(table(lines, left=1))
    click.echo("\nEvery result was checked. Times are of single runs.")
    click.echo("Plain Dask waits five minutes for a frozen worker; the demo gives up sooner.")


def _single(sizes: Sizes) -> Iterator[_Job]:
    # Plain Dask's best healthy chunks in our benchmark. No worker idles, so every fault is felt.
    side, random = sizes.side, da.random.default_rng(0)
    a = random.random((side, side), chunks=(side // 4, side))
    b = random.random((side, side), chunks=(side, side // 4))
    expected = a.compute(scheduler="sync") @ b.compute(scheduler="sync")

    def job(multiply: Callable[..., da.Array]) -> _Job:
        return _Job(lambda: iter([(multiply(clone(a), clone(b)), lambda: expected)]))

    return map(job, (operator.matmul, coded_matmul))


def _kept(sizes: Sizes) -> Iterator[_Job]:
    rows, columns = sizes.tall
    source = da.random.default_rng(1).random(sizes.tall, chunks=(rows // sizes.workers, columns))
    here, random = source.compute(scheduler="sync"), np.random.default_rng(2)

    def job(matrix: Any) -> _Job:
        def products() -> Iterator[tuple[da.Array, Callable[[], np.ndarray]]]:
            for vector in random.random((sizes.vectors, columns)):
                yield matrix @ vector, functools.partial(np.matmul, here, vector)

        return _Job(products, matrix)

    yield job(clusters.finished(clone(source)))
    coded = clusters.finished(encode(clone(source)))
    # A worker that has only just been replaced gets its shard a moment later.
    deadline = time.monotonic() + _TIMEOUT
    while not coded.health().can_lose and time.monotonic() < deadline:
        time.sleep(0.1)
    yield job(coded)


def _protected(sizes: Sizes) -> Iterator[_Job]:
    rows, columns = sizes.tall
    a = da.random.default_rng(3).random(
        (rows, columns // 2), chunks=(rows // 2 // sizes.workers, -1)
    )

    def values(a: da.Array) -> da.Array:
        return da.linalg.svd_compressed(a, 5, seed=0)[1]

    expected = values(a).compute(scheduler="sync")
    for context in contextlib.nullcontext, protect:
        yield _Job(lambda: iter([(values(clone(a)), lambda: expected)]), None, context)


def _times(client: Client, contender: str, job: _Job, sizes: Sizes) -> list[str]:
    """A cell of the table for each fault."""
    _timed(job, _TIMEOUT)  # so that neither contender is timed while workers import or connect
    cells = []
    for fault, strike in _FAULTS.items():
        hopeless = (contender, fault) == ("plain Dask", "frozen")
        limit = sizes.patience if hopeless else _TIMEOUT
        with Faults(client) as faults:
            strike(faults, _victim(client, job) or faults.workers[0])
            seconds, results = _timed(job, limit)
        for result, expected in results:
            if not np.allclose(result.compute(), expected(), rtol=1e-9, atol=0):
                raise CodedValueError(f"{contender} got a wrong result. Please report this.")
        cells.append(f"gave up at {limit:g} s" if seconds is None else duration(seconds))
        _say(f"  {contender}, {_described(fault)}: {cells[-1]}")
    with contextlib.suppress(TimeoutError):  # Its nanny replaces the killed one, or we do without.
        client.wait_for_workers(sizes.workers, timeout=_TIMEOUT / 3)
    return cells


def _timed(job: _Job, limit: float) -> tuple[float | None, list[Any]]:
    """Seconds until every result is in the cluster's memory; None if over the limit."""
    start, results = time.perf_counter(), []
    try:
        with job.context():
            for product, expected in job.products():
                left = max(0.01, start + limit - time.perf_counter())
                results.append((clusters.finished(product, left), expected))
    except TimeoutError:
        return None, []
    return time.perf_counter() - start, results


def _victim(client: Client, job: _Job) -> str | None:
    if job.kept is None:
        return None
    holders = [worker for each in client.who_has(futures_of(job.kept)).values() for worker in each]
    return max(sorted(holders), key=holders.count)


def _described(fault: str) -> str:
    return fault if fault == "healthy" else f"a worker {fault}"


def _say(text: str) -> None:
    click.echo(text, err=True)
