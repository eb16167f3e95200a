"""Time one way to multiply on a real cluster. Calibration and the shipped model both use this."""

from __future__ import annotations

import operator
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np

from dask_coded.cli.clusters import finished
from dask_coded.coding.code import Code
from dask_coded.cost.model import COLUMNS
from dask_coded.matmul import api, single
from dask_coded.matmul.choice import planner_for
from dask_coded.matmul.pairing import Pairing
from dask_coded.planning.environment import Environment
from dask_coded.planning.plan import Plan
from dask_coded.planning.planner import Planner
from dask_coded.stored.coded_array import CodedArray
from dask_coded.stored.encoding import encode

# The methods that keep the left operand encoded. The others are "coded" and "dask".
STORED = "X @ w", "X.T @ r", "X @ Y"

_MOST_REPETITIONS = 7
_LONG_SECONDS = 2  # a run this long varies little, and is repeated only once


@dataclass(frozen=True)
class Product:
    """Operands of random numbers. ``shape`` and ``chunks`` are rows, inner and columns."""

    family: str
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    dtype: str = "float64"

    def left(self) -> da.Array:
        return self._random(slice(0, 2))

    def right(self) -> da.Array:
        return self._random(slice(1, 3))

    def planner(self, stragglers: int | None = None) -> Planner:
        """For the cluster at hand."""
        return planner_for(Pairing.of(self.left(), self.right(), None), stragglers=stragglers)

    def _random(self, axes: slice) -> da.Array:
        """Each call has a new seed, and so new keys: Dask would reuse the results of old ones."""
        generator = da.random.default_rng()
        return generator.random(self.shape[axes], dtype=self.dtype, chunks=self.chunks[axes])


@dataclass(frozen=True)
class Experiment:
    product: Product
    method: str
    plan: Plan

    @classmethod
    def stored(cls, product: Product, method: str, code: Code | None = None) -> Experiment:
        X = _encoded(product, method, code)
        return cls(product, method, api.plan(X, _partner(product, method, X)))

    @property
    def row(self) -> dict[str, Any]:
        """What is multiplied and how, and the cost model's columns."""
        product, code = self.product, self.plan.code
        return {
            "family": product.family,
            **dict(zip(("rows", "inner", "columns"), product.shape)),
            "dtype": product.dtype,
            "chunks": "x".join(map(str, product.chunks)),
            "method": self.method,
            "code": f"{code.m}x{code.n}x{code.p}/{code.shards}",
            **{name: float(f"{self.plan._work[name]:.8g}") for name in COLUMNS},
        }

    def measure(self, patience: float = 0.0, timeout: float | None = None) -> dict[str, Any]:
        """`row`, with the median of three runs, or of more if they fit in ``patience`` seconds."""
        deadline, run = time.monotonic() + patience, self.runner(timeout)
        times: list[float] = []
        while len(times) < _MOST_REPETITIONS:
            started = time.monotonic()
            times.append(run())
            enough = len(times) >= (2 if min(times) > _LONG_SECONDS else 3)
            if enough and 2 * time.monotonic() - started > deadline:
                break
        return self.outcome(times)

    def outcome(self, times: Sequence[float]) -> dict[str, Any]:
        return {
            **self.row,
            "repetitions": len(times),
            "seconds": round(statistics.median(times), 5),
        }

    def runner(self, timeout: float | None = None) -> Callable[[], float]:
        """A function that times one run: from operands in memory to a result in memory."""
        product, method = self.product, self.method
        X = (
            finished(_encoded(product, method, self.plan.code), timeout)
            if method in STORED
            else None
        )

        def run() -> float:
            if X is None:
                a, b = product.left().persist(), product.right().persist()
                a, b = finished(a, timeout), finished(b, timeout)
            else:
                a, b = X, _partner(product, method, X)
                b = finished(b, timeout) if isinstance(b, CodedArray) else b
            multiply = self._planned if method == "coded" else operator.matmul
            start = time.perf_counter()
            result = finished(multiply(a, b), timeout)
            seconds = time.perf_counter() - start
            del result  # only now, so that releasing it is not timed
            return seconds

        return run

    def _planned(self, a: da.Array, b: da.Array) -> da.Array:
        return single.build(Pairing.of(a, b, None), self.plan)


def warm_up(timeout: float | None = None) -> None:
    """Have each worker import the kernels and connect to the others, so that no run has to."""
    workers = Environment.find().cluster.workers
    product = Product("square", (64 * workers, 256, 256), (32, 256, 128))
    for _ in range(2):
        finished(product.left() @ product.right(), timeout)
        finished(encode(product.left(), chunks=(128, -1)) @ product.right(), timeout)


def _encoded(product: Product, method: str, code: Code | None) -> CodedArray:
    if method == "X.T @ r":
        return encode(product.left().T, code).T
    return encode(product.left(), code)


def _partner(product: Product, method: str, X: CodedArray) -> Any:
    if method == "X @ Y":
        return encode(product.right(), like=X)
    return np.random.default_rng().random(product.shape[1:], np.dtype(product.dtype))
