"""Kernels take their share of the cores, and leave a GPU's chunks on it."""

import dask
import dask.array as da
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import dask_coded as dc
from dask_coded import Code
from dask_coded.coding.kernels import plain
from dask_coded.matmul import threads
from tests.support import strategies as gen
from tests.support.device import Device
from tests.support.losses import assert_product, hasty


def blas_threads():
    """The least: a BLAS that was loaded after NumPy's is not used, and not limited."""
    return min(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")


@pytest.mark.parametrize(("dask_threads", "share"), [(1, 4), (2, 2), (8, 1)])
@pytest.mark.oldest
def test_blas_threads_share_the_cores_and_are_given_back(monkeypatch, dask_threads, share):
    seen, tile = set(), plain.tile

    def spy(*chunks, **options):
        seen.add(blas_threads())
        return tile(*chunks, **options)

    monkeypatch.setattr(plain, "tile", spy)
    monkeypatch.setattr(threads, "CPU_COUNT", 4)
    product = dc.coded_matmul(np.eye(8), np.eye(8), chunks=4, code=Code(1, 1, 1, 1))
    with threadpool_limits(4, "blas"), dask.config.set(num_workers=dask_threads):
        product.compute(scheduler="threads")
        assert (seen, blas_threads()) == ({share}, 4)


@pytest.fixture(scope="module", params=["stand-in", "cupy"])
def to_device(request):
    if request.param == "stand-in":
        return Device
    cupy = pytest.importorskip("cupy")
    if not cupy.is_available():
        pytest.skip("no GPU")
    return cupy.asarray


@pytest.mark.parametrize("dtype", ["float32", "complex128", "int8", "int64", "bool"])
@pytest.mark.parametrize("code", [None, Code(1, 1, 1, 2), Code(2, 1, 2, 7)], ids=repr)
def test_chunks_stay_on_the_device(to_device, code, dtype):
    rng = np.random.default_rng(0)
    a, b = gen.spoil(rng, gen.values(rng, (9, 7), dtype)), gen.values(rng, (7, 5), dtype)
    left, right = (da.from_array(to_device(x), 4, asarray=False) for x in (a, b))
    X = dc.encode(left, code, stragglers=1).persist()
    products = dc.coded_matmul(left, right, code=code), X @ right, X @ b, (right.T @ X.T).T
    others = (
        X.repair().reencode(m=2 * X.code.m) @ b,
        dc.coded_matmul(X[:], right),
        X @ dc.encode(right, like=X),
    )
    for product in (*products, *others):
        for scheduler in "sync", hasty():
            result = product.compute(scheduler=scheduler)
            assert type(result) is type(left._meta)
            assert_product(result.get(), a, b, loose_infinities=True)
    assert X.verify() == []


def test_plans_fit_the_devices_memory(cluster):
    def tell_of_gpus(scheduler):
        for ws in scheduler.workers.values():
            ws.extra["gpu"] = {"memory-total": 10**8}

    cluster.ask(tell_of_gpus)
    host = da.ones((8000, 8000), chunks=1000)
    device = host.map_blocks(Device, meta=Device(np.empty((0, 0))))
    assert dc.plan(device, device).worker_bytes <= 10**8 < dc.plan(host, host).worker_bytes
