"""Time one piece of work on a real cluster. Calibration and the shipped model both use this."""

from __future__ import annotations

import operator
import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from distributed import futures_of

from dask_coded import forecast
from dask_coded.cli.clusters import finished
from dask_coded.coding.code import Code
from dask_coded.compat.cluster import lose_results
from dask_coded.cost.model import COLUMNS
from dask_coded.matmul import single
from dask_coded.matmul.choice import planner_for
from dask_coded.matmul.pairing import Pairing
from dask_coded.planning.environment import Environment
from dask_coded.planning.plan import Plan
from dask_coded.planning.planner import Planner
from dask_coded.planning.storage_plan import StoragePlan
from dask_coded.stored.coded_array import CodedArray
from dask_coded.stored.encoding import encode
from dask_coded.stored.persisting import persist

# The methods that multiply an encoded matrix. Those of lazy operands are "coded" and "dask".
STORED = "X @ w", "X.T @ r", "X @ Y"
STORING = "persist", "encode", "rebuild"

_LONG_SECONDS = 2  # a run this long varies little, and is repeated only once
_POLL_SECONDS = 0.005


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
        """Return the planner of this product on the cluster at hand."""
        return planner_for(Pairing.of(self.left(), self.right(), None), stragglers=stragglers)

    def _random(self, axes: slice) -> da.Array:
        """Each call has a new seed, and so new keys: Dask would reuse the results of old ones."""
        generator = da.random.default_rng()
        return generator.random(self.shape[axes], dtype=self.dtype, chunks=self.chunks[axes])


@dataclass(frozen=True)
class Experiment(ABC):
    """Work that can be timed, with the cost model's columns for exactly that work."""

    product: Product
    method: str

    @property
    @abstractmethod
    def predicted_seconds(self) -> float:
        """The time that the present model expects."""

    @property
    @abstractmethod
    def work(self) -> Mapping[str, float]:
        """The cost model's columns."""

    @abstractmethod
    def runner(self, timeout: float | None = None) -> Callable[[], float]:
        """Return a function that times one run, from inputs in memory to a result in memory."""

    @property
    def code_name(self) -> str:
        return ""

    @property
    def row(self) -> dict[str, Any]:
        """A description of the work, and the cost model's columns."""
        product = self.product
        return {
            "family": product.family,
            **dict(zip(("rows", "inner", "columns"), product.shape)),
            "dtype": product.dtype,
            "chunks": "x".join(map(str, product.chunks)),
            "method": self.method,
            "code": self.code_name,
            **{name: float(f"{self.work[name]:.8g}") for name in COLUMNS},
        }

    def measure(self, timeout: float | None = None) -> dict[str, Any]:
        """Return `row` with the median time of three runs, or of two long ones."""
        run = self.runner(timeout)
        times = [run(), run()]
        return self.outcome(times if min(times) > _LONG_SECONDS else [*times, run()])

    def outcome(self, times: Sequence[float]) -> dict[str, Any]:
        seconds = round(statistics.median(times), 5)
        return {**self.row, "repetitions": len(times), "seconds": seconds}


@dataclass(frozen=True)
class Multiplying(Experiment):
    """A product, computed by its ``plan``. A stored operand is encoded with ``code``."""

    plan: Plan
    code: Code | None = None

    @classmethod
    def stored(cls, product: Product, method: str, code: Code | None = None) -> Multiplying:
        X = _encoded(product, method, code)
        return cls(product, method, forecast.plan(X, _partner(product, method, X)), code)

    @property
    def predicted_seconds(self) -> float:
        return self.plan.seconds

    @property
    def work(self) -> Mapping[str, float]:
        return self.plan._work

    @property
    def code_name(self) -> str:
        code = self.plan.code
        return f"{code.m}x{code.n}x{code.p}/{code.shards}"

    def runner(self, timeout: float | None = None) -> Callable[[], float]:
        product, method = self.product, self.method
        # A code settles its product's tasks. Plain tiles must not be planned a second time.
        multiply = operator.matmul if method == "dask" or self.code else self._by_plan
        if method in STORED:
            X = finished(_encoded(product, method, self.code), timeout)

        def run() -> float:
            if method in STORED:
                a, b = X, _partner(product, method, X)
                b = finished(b, timeout) if isinstance(b, CodedArray) else b
            else:
                a, b = product.left().persist(), product.right().persist()
                a, b = finished(a, timeout), finished(b, timeout)
            return _seconds_of(lambda: finished(multiply(a, b), timeout))

        return run

    def _by_plan(self, a: da.Array, b: Any) -> da.Array:
        return single.build(Pairing.of(a, b, None), self.plan)


@dataclass(frozen=True)
class Storing(Experiment):
    """Making parity for the product's left operand, or rebuilding one worker's chunks of it."""

    plan: StoragePlan

    @property
    def predicted_seconds(self) -> float:
        return getattr(self.plan, f"{self.method}_seconds")

    @property
    def work(self) -> Mapping[str, float]:
        return self.plan._work[self.method]

    def runner(self, timeout: float | None = None) -> Callable[[], float]:
        store = encode if self.method == "encode" else persist

        def stored(a: da.Array) -> da.Array:
            return finished(store(a, stragglers=self.plan.stragglers), timeout)

        def run() -> float:
            a = self.product.left()
            if self.method == "rebuild":
                return _seconds_to_rebuild(stored(a), timeout)
            a = finished(a, timeout)
            return _seconds_of(lambda: stored(a))

        return run


def _seconds_of(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - start
    del result  # only now, so that releasing it is not timed
    return seconds


def _seconds_to_rebuild(kept: da.Array, timeout: float | None) -> float:
    """Delete the fullest worker's chunks of our own array, and wait until they are back."""
    futures = futures_of(kept)
    client = futures[0].client
    homes = {key: workers[0] for key, workers in client.who_has(futures).items()}
    worker = statistics.mode(homes.values())
    lost = [each for each in futures if homes[each.key] == worker]
    start = time.perf_counter()
    client.run_on_scheduler(lose_results, [each.key for each in lost])
    while not all(client.who_has(lost).values()):
        if timeout and time.perf_counter() > start + timeout:
            raise TimeoutError
        time.sleep(_POLL_SECONDS)
    return time.perf_counter() - start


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
