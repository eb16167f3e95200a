"""What the speed benchmark multiplies, and the contenders that multiply it."""

import asyncio
import functools
import operator
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from distributed import default_client

import dask_coded as dc
from dask_coded.cli.clusters import finished
from dask_coded.cli.experiments import Product

DASK, OURS, CUBED = "plain Dask", "dask-coded", "Cubed"
CODED = "dask-coded, Code(3,2,1,8)"
CODE = dc.Code(3, 2, 1, 8)
VECTORS = 30


class Job(NamedTuple):
    """``run(limit)`` is what is timed. ``check`` takes its result, and raises if it is wrong."""

    run: Callable[[float], Any]
    check: Callable[[Any], None]
    kept: Any = None  # what lies in the workers' memory beforehand


Contender = Callable[[Product], Job]


@dataclass(frozen=True)
class Workload:
    title: str
    shape: tuple[int, int, int]
    # Plain Dask's sweep: chunks along each axis, finest first.
    grids: tuple[tuple[int, int, int], ...]
    contenders: dict[str, Contender]
    products: int = 1  # that a job runs in turn
    blas: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = operator.matmul
    conditions: tuple[str, ...] = ()  # those that a full run takes; by default, all

    def product(self, grid: tuple[int, int, int], shrink: float = 1) -> Product:
        shape = tuple(max(1, round(length / shrink)) for length in self.shape)
        return Product("", shape, tuple(-(-length // count) for length, count in zip(shape, grid)))


def _checked(a: da.Array, b: da.Array, c: Any) -> None:
    """Freivalds's test."""
    v = np.random.default_rng().random(b.shape[1])
    np.testing.assert_allclose(np.asarray(c @ v), (a @ (b @ v).compute()).compute(), rtol=1e-9)


def _lazy(multiply: Callable[..., da.Array], product: Product) -> Job:
    a, b = product.left(), product.right()
    return Job(lambda limit: finished(multiply(a, b), limit), functools.partial(_checked, a, b))


def _persisted(multiply: Callable[..., da.Array], product: Product) -> Job:
    a, b = finished(product.left()), finished(product.right())
    return Job(lambda limit: finished(multiply(a, b), limit), functools.partial(_checked, a, b), a)


def _encoded(code: dc.Code | None, product: Product) -> Job:
    a, b = product.left(), product.right()
    X = finished(dc.encode(a, code, stragglers=2))
    Y = finished(dc.encode(b, like=X))
    return Job(lambda limit: finished(X @ Y, limit), functools.partial(_checked, a, b), X)


def _vectors(keep: Callable[[da.Array], Any], product: Product) -> Job:
    a = product.left()
    X, vectors = finished(keep(a)), np.random.default_rng().random((VECTORS, a.shape[1]))

    def run(limit: float) -> np.ndarray:
        deadline, client = time.monotonic() + limit, default_client()
        for w in vectors:
            result = client.compute(X @ w).result(max(0.01, deadline - time.monotonic()))
        return result

    def check(result: np.ndarray) -> None:
        np.testing.assert_allclose(result, (a @ vectors[-1]).compute(), rtol=1e-9)

    return Job(run, check, X)


def _solver(coded: bool, product: Product) -> Job:
    """Each product is a call of its own, as in SciPy's solvers."""
    a = product.left()
    X = finished(dc.encode(a, stragglers=2) if coded else a)
    vectors = np.random.default_rng().random((VECTORS, a.shape[1]))

    def run(limit: float) -> np.ndarray:
        deadline, client = time.monotonic() + limit, default_client()

        def times(matrix: Any, vector: np.ndarray) -> np.ndarray:
            if coded:
                return matrix.as_operator() @ vector
            return client.compute(matrix @ vector).result(max(0.01, deadline - time.monotonic()))

        return [times(X.T, times(X, w)) for w in vectors][-1]

    def check(result: np.ndarray) -> None:
        np.testing.assert_allclose(result, (a.T @ (a @ vectors[-1])).compute(), rtol=1e-9)

    return Job(run, check, X)


def _across(keep: Callable[[da.Array], Any], product: Product) -> Job:
    chunks = product.chunks[1::-1]
    a, b = da.random.default_rng().random(product.shape[1::-1], chunks=chunks), product.right()
    X, R = finished(keep(a)), finished(b)
    return Job(lambda limit: finished(X.T @ R, limit), functools.partial(_checked, a.T, b), X)


def _storing(keep: Callable[[da.Array], Any], product: Product) -> Job:
    a = product.left()
    unit = da.eye(a.shape[1])
    return Job(lambda limit: finished(keep(a), limit), functools.partial(_checked, a, unit))


def _moved(a: da.Array) -> da.Array:
    """What no encoding can do without: each chunk's parts go to all the workers."""
    return a.rechunk((-1, a.shape[1] // a.numblocks[0]), method="tasks")


def _gram(multiply: Callable[..., da.Array], product: Product) -> Job:
    a = product.right()
    return Job(lambda limit: finished(multiply(a.T, a), limit), functools.partial(_checked, a.T, a))


def on_cubed(array: Any, limit: float) -> Any:
    """On the same workers, through its Dask executor. It passes all data through Zarr files."""
    from cubed.runtime.executors.dask import DaskExecutor

    class Limited(DaskExecutor):
        async def _async_execute_dag(self, *arguments: Any, **options: Any) -> None:
            # With a spec, it looks for workers in a table that an async client leaves empty.
            options["spec"] = None
            await asyncio.wait_for(super()._async_execute_dag(*arguments, **options), limit)

    client = {"address": default_client().scheduler.address, "set_as_default": False}
    executor = Limited(compute_kwargs=client, use_backups=True)
    array.compute(executor=executor, _return_in_memory_array=False)
    return array


def _cubed(product: Product) -> Job:
    import cubed.array_api as xp
    import cubed.random

    folder = tempfile.TemporaryDirectory()
    spec = cubed.Spec(folder.name, allowed_mem="2GB", zarr_compressor=None)
    a, b = (
        cubed.random.random(product.shape[axes], chunks=product.chunks[axes], spec=spec)
        for axes in (slice(0, 2), slice(1, 3))
    )

    def check(c: Any) -> None:
        with folder:
            np.testing.assert_allclose(c[:1, :].compute(), a[:1, :].compute() @ b.compute())

    return Job(lambda limit: on_cubed(xp.matmul(a, b), limit), check)


_stored = functools.partial(dc.encode, stragglers=2)
_SINGLE: dict[str, Contender] = {
    DASK: functools.partial(_lazy, operator.matmul),
    OURS: functools.partial(_lazy, dc.coded_matmul),
}
_GRAM: dict[str, Contender] = {
    DASK: functools.partial(_gram, operator.matmul),
    OURS: functools.partial(_gram, dc.coded_matmul),
}
_SQUARE_GRIDS = (8, 1, 8), (8, 1, 4), (4, 1, 4), (4, 1, 2), (2, 2, 2), (2, 1, 2)

WORKLOADS = {
    "square": Workload(
        "4800² from lazy inputs",
        (4800, 4800, 4800),
        _SQUARE_GRIDS,
        {
            **_SINGLE,
            CODED: functools.partial(_lazy, functools.partial(dc.coded_matmul, code=CODE)),
            CUBED: _cubed,
        },
    ),
    "codes": Workload(
        "4800², by other codes",
        (4800, 4800, 4800),
        _SQUARE_GRIDS[2:4],
        {
            **_SINGLE,
            CODED: functools.partial(_lazy, functools.partial(dc.coded_matmul, code=CODE)),
            "dask-coded, stored first": functools.partial(_lazy, lambda a, b: _stored(a) @ b),
        },
        blas=None,
        conditions=("healthy", "shares, 5%"),
    ),
    "gram": Workload(
        "a.T @ a, 3000×6000",
        (6000, 3000, 6000),
        ((1, 1, 8), (1, 1, 4), (1, 1, 2)),
        _GRAM,
        blas=lambda _, a: a.T @ a,
    ),
    "tall gram": Workload(
        "a.T @ a, 120000×800",
        (800, 120000, 800),
        ((1, 16, 1), (1, 8, 1), (1, 4, 1), (1, 2, 1)),
        _GRAM,
        blas=lambda _, a: a.T @ a,
    ),
    "persisted": Workload(
        "4800², both operands persisted",
        (4800, 4800, 4800),
        _SQUARE_GRIDS,
        {
            DASK: functools.partial(_persisted, operator.matmul),
            OURS: functools.partial(_encoded, None),
            CODED: functools.partial(_encoded, CODE),
        },
    ),
    "vectors": Workload(
        "persisted 48000×2000 times a vector",
        (48000, 2000, 1),
        ((16, 1, 1), (8, 1, 1), (4, 1, 1), (2, 1, 1)),
        {
            DASK: functools.partial(_vectors, lambda a: a),
            OURS: functools.partial(_vectors, _stored),
        },
        products=VECTORS,
    ),
    "solver": Workload(
        "a solver's A.T @ (A @ w), 48000×2000",
        (48000, 2000, 1),
        ((16, 1, 1), (8, 1, 1), (4, 1, 1), (2, 1, 1)),
        {DASK: functools.partial(_solver, False), OURS: functools.partial(_solver, True)},
        products=VECTORS,
        blas=lambda a, w: a.T @ (a @ w),
    ),
    "across": Workload(
        "X.T @ R, 24000×1500 by 24000×600, persisted",
        (1500, 24000, 600),
        ((1, 8, 1), (1, 4, 1), (1, 2, 1)),
        {DASK: functools.partial(_across, lambda a: a), OURS: functools.partial(_across, _stored)},
        conditions=("healthy", "5%", "frozen"),
    ),
    "storing": Workload(
        "persisting a random 48000×2000",
        (48000, 2000, 1),
        ((8, 1, 1),),
        {
            DASK: functools.partial(_storing, lambda a: a),
            OURS: functools.partial(_storing, _stored),
            "plain Dask, moving it once": functools.partial(_storing, _moved),
        },
        blas=None,
        conditions=("healthy",),
    ),
    "outer": Workload(
        "8000×400 times 400×8000", (8000, 400, 8000), ((4, 1, 4), (4, 1, 2), (2, 1, 2)), _SINGLE
    ),
    "inner": Workload(
        "600×60000 times 60000×600", (600, 60000, 600), ((1, 16, 1), (1, 8, 1), (1, 4, 1)), _SINGLE
    ),
}
