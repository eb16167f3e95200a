"""What the speed benchmark multiplies, and the contenders that multiply it."""

import functools
import operator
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

DASK, OURS, CODED = "plain Dask", "dask-coded", "with `Code(3, 2, 1, 8)`"
CODE = dc.Code(3, 2, 1, 8)
VECTORS = 20

Grid = tuple[int, int, int]  # how many chunks each axis has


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
    grids: tuple[Grid, ...]  # plain Dask's sweep, finest first
    contenders: dict[str, Contender]
    products: int = 1  # that a job runs in turn
    conditions: tuple[str, ...] = "healthy", "5%"

    def product(self, grid: Grid, shrink: float = 1) -> Product:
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


def _encoded(product: Product) -> Job:
    a, b = product.left(), product.right()
    X = finished(dc.encode(a, stragglers=2))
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


def _gram(multiply: Callable[..., da.Array], product: Product) -> Job:
    a = product.right()
    return Job(lambda limit: finished(multiply(a.T, a), limit), functools.partial(_checked, a.T, a))


_stored = functools.partial(dc.encode, stragglers=2)
_SINGLE: dict[str, Contender] = {
    DASK: functools.partial(_lazy, operator.matmul),
    OURS: functools.partial(_lazy, dc.coded_matmul),
}
_GRAM: dict[str, Contender] = {
    DASK: functools.partial(_gram, operator.matmul),
    OURS: functools.partial(_gram, dc.coded_matmul),
}
_SQUARE_GRIDS = (8, 1, 4), (4, 1, 4), (4, 1, 2), (2, 1, 2)

_TALL_GRIDS = (8, 1, 1), (4, 1, 1), (2, 1, 1)

WORKLOADS = {
    "square": Workload(
        "4800² by 4800²",
        (4800, 4800, 4800),
        _SQUARE_GRIDS,
        {**_SINGLE, CODED: functools.partial(_lazy, functools.partial(dc.coded_matmul, code=CODE))},
        conditions=("healthy", "5%", "frozen", "killed"),
    ),
    "gram": Workload("`a.T @ a`, 3000×6000", (6000, 3000, 6000), ((1, 1, 4), (1, 1, 2)), _GRAM),
    "tall gram": Workload(
        "`a.T @ a`, 120000×800", (800, 120000, 800), ((1, 16, 1), (1, 8, 1), (1, 2, 1)), _GRAM
    ),
    "outer": Workload(
        "8000×400 by 400×8000", (8000, 400, 8000), ((4, 1, 4), (4, 1, 2), (2, 1, 2)), _SINGLE
    ),
    "inner": Workload(
        "600×60000 by 60000×600", (600, 60000, 600), ((1, 16, 1), (1, 8, 1), (1, 4, 1)), _SINGLE
    ),
    "solver": Workload(
        "`X.rmatvec(X.matvec(w))`, 48000×2000",
        (48000, 2000, 1),
        _TALL_GRIDS,
        {DASK: functools.partial(_solver, False), OURS: functools.partial(_solver, True)},
        products=VECTORS,
        conditions=("healthy", "5%", "frozen"),
    ),
    "vectors": Workload(
        "`(X @ w).compute()`, 48000×2000",
        (48000, 2000, 1),
        _TALL_GRIDS,
        {
            DASK: functools.partial(_vectors, lambda a: a),
            OURS: functools.partial(_vectors, _stored),
        },
        products=VECTORS,
        conditions=("healthy",),
    ),
    "across": Workload(
        "`X.T @ R`, 24000×1500 and 24000×600",
        (1500, 24000, 600),
        ((1, 8, 1), (1, 4, 1), (1, 2, 1)),
        {DASK: functools.partial(_across, lambda a: a), OURS: functools.partial(_across, _stored)},
        conditions=("healthy",),
    ),
    "persisted": Workload(
        "`X @ Y`, both 4800²",
        (4800, 4800, 4800),
        _SQUARE_GRIDS[1:],
        {DASK: functools.partial(_persisted, operator.matmul), OURS: _encoded},
        conditions=("healthy",),
    ),
}
