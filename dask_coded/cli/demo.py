"""``dask coded demo``: plain Dask and dask-coded, side by side, while a worker fails."""

from __future__ import annotations

import contextlib
import os
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

import click
import dask.array as da
import numpy as np
from dask.graph_manipulation import clone
from distributed import Client, futures_of
from scipy.sparse.linalg import LinearOperator, lsqr

from dask_coded.backups.protection import protect
from dask_coded.cli import clusters
from dask_coded.cli.faults import Faults
from dask_coded.errors import CodedError, CodedValueError, CodedWarning
from dask_coded.plugin.queries import uninstall
from dask_coded.stored.encoding import encode
from dask_coded.stored.persisting import persist
from dask_coded.text import duration, table


class Sizes(NamedTuple):
    """How large the demo is."""

    workers: int
    rows: int
    columns: int
    steps: int  # of the solver
    patience: float  # the seconds that plain Dask gets while a worker is frozen


FULL = Sizes(workers=8, rows=32_000, columns=1500, steps=10, patience=12)
QUICK = Sizes(workers=3, rows=600, columns=64, steps=1, patience=1)

_TIMEOUT = 120  # for work that is expected to finish
_SOLVER_TOL = 1e-3  # its steps magnify differences in rounding

Row = tuple[str, str, str]  # a condition, what plain Dask did, and what we did


def run(sizes: Sizes) -> None:
    """Run the three races on a local cluster, and print their table."""
    if os.name != "posix":
        raise CodedValueError("The demo stops workers by POSIX signals. On Windows, use WSL.")
    races = {
        "A job: Dask's svd_compressed, under dc.protect()": _job,
        f"A solver: {sizes.steps} steps of SciPy's lsqr, on dc.encode(a)": _solver,
        "Data with no source, kept by dc.persist": _data,
    }
    click.echo(f"Starting {sizes.workers} worker processes", err=True)
    rows: list[Row] = []
    with clusters.local(sizes.workers) as client, warnings.catch_warnings():
        warnings.simplefilter("ignore", CodedWarning)  # of the losses that we cause on purpose
        shape, chunks = (sizes.rows, sizes.columns), (sizes.rows // sizes.workers, -1)
        a = da.random.default_rng(0).random(shape, chunks=chunks)
        for title, race in races.items():
            click.echo(title, err=True)
            rows += [("", "", ""), (title, "plain Dask", "dask-coded"), *race(client, a, sizes)]
    click.echo(table(rows, left=1))
    click.echo("\nEvery result was checked. Times are of single runs.")
    click.echo("Plain Dask waits five minutes for a frozen worker; the demo gives up sooner.")


def _job(client: Client, a: da.Array, sizes: Sizes) -> Iterator[Row]:
    def values(limit: float) -> np.ndarray:
        return client.compute(da.linalg.svd_compressed(clone(a), 5, seed=0)[1]).result(limit)

    def race(context: Callable[[], Any], limit: float) -> tuple[str, str]:
        with context():
            expected = values(_TIMEOUT)  # so that no run is timed while workers import
            healthy = _timed(lambda: values(_TIMEOUT), expected)
            with Faults(client) as faults:
                faults.freeze(faults.workers[0])
                try:
                    return healthy, _timed(lambda: values(limit), expected)
                except TimeoutError:
                    return healthy, f"gave up at {limit:g} s"

    theirs, ours = race(contextlib.nullcontext, sizes.patience), race(protect, _TIMEOUT)
    return zip(("  healthy", "  one worker frozen"), theirs, ours)


def _solver(client: Client, a: da.Array, sizes: Sizes) -> Iterator[Row]:
    b = np.random.default_rng(1).random(sizes.rows)

    def race(matrix: da.Array, operator: LinearOperator) -> tuple[str, str]:
        def solve() -> np.ndarray:
            return lsqr(operator, b, iter_lim=sizes.steps)[0]

        expected = solve()
        healthy = _timed(solve, expected, _SOLVER_TOL)
        with Faults(client) as faults:
            faults.slow(_a_holder_of(client, matrix))
            return healthy, _timed(solve, expected, _SOLVER_TOL)

    with contextlib.suppress(CodedError):  # a backup that has lost may still be running
        uninstall(client)
    plain = clusters.finished(clone(a))
    times, transposed_times = (lambda w: (plain @ w).compute()), (lambda r: (r @ plain).compute())
    theirs = race(plain, LinearOperator(a.shape, times, transposed_times, dtype=float))
    coded = clusters.finished(encode(clone(a)))
    ours = race(coded, coded.as_operator())
    return zip(("  healthy", "  one worker slowed to 5%"), theirs, ours)


def _data(client: Client, a: da.Array, sizes: Sizes) -> Iterator[Row]:
    here = a[::8].compute()

    def scattered() -> da.Array:
        parts = np.array_split(here, sizes.workers)
        pairs = zip(client.scatter(parts, hash=False), parts)
        return da.concatenate([da.from_delayed(x, part.shape, float) for x, part in pairs])

    def outcome(kept: da.Array) -> str:
        try:
            same = kept.compute().tobytes() == here.tobytes()
        except CancelledError:
            return "lost"
        return "every bit the same" if same else "changed"

    plain, kept = clusters.finished(scattered()), clusters.finished(persist(scattered()))
    with Faults(client) as faults:
        faults.kill(_a_holder_of(client, plain))
    yield "  one worker killed", outcome(plain), outcome(kept)


def _timed(work: Callable[[], np.ndarray], expected: np.ndarray, tol: float = 1e-9) -> str:
    start, result = time.perf_counter(), work()
    seconds = time.perf_counter() - start
    if np.linalg.norm(result - expected) > tol * np.linalg.norm(expected):
        raise CodedValueError("The demo got a wrong result. Please report this.")
    return duration(seconds)


def _a_holder_of(client: Client, collection: da.Array) -> str:
    return min(min(workers) for workers in client.who_has(futures_of(collection)).values())
