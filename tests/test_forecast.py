"""`dc.plan` changes nothing, and describes what then runs."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dask.utils import key_split
from distributed import wait
from scipy import sparse

import dask_coded as dc
from tests.support.clusters import PATIENT, until
from tests.support.matrices import assert_close, dense, lazy

A, W = lazy(1, (4000, 300), (500, 300)), dense(2, 300)


def test_it_installs_nothing(shared):
    X = dc.encode(A, dc.Code(2, 1, 1, 4))
    dc.uninstall(shared.client)
    for operands in (A, W), (A,), (X, W):
        assert dc.plan(*operands).workers == 4
    assert not shared.ask(lambda s: "dask-coded" in s.plugins or s.tasks)


@pytest.mark.parametrize("operand", [lambda X: X, lambda X: X - 1], ids=["X", "X - 1"])
@pytest.mark.parametrize("code", [None, dc.Code(2, 1, 1, 4)], ids=str)
def test_the_plan_is_the_one_that_runs(shared, operand, code):
    wait(X := dc.encode(A, code).persist())
    plan, product = dc.plan(operand(X), W), dc.coded_matmul(operand(X), W)
    assert_close(product.compute(), operand(dense(1, A.shape)) @ W)
    assert plan.chunks == product.chunks
    built = sum(key_split(key) == "coded-multiply" for key in product.dask)
    assert built == plan._recipe.count(plan._recipe.product.axes)


@pytest.mark.parametrize("bandwidth", ["1 MB", "125 MB", None])
@pytest.mark.parametrize("shapes", [(4000, 4000, 4000), (600, 60_000, 600), (8000, 400, 8000)])
def test_a_default_product_is_never_coded(bandwidth, shapes):
    a, b = da.ones(shapes[:2], chunks=1000), da.zeros(shapes[1:], chunks=1000)
    with dask.config.set({"coded.bandwidth": bandwidth}):
        kinds = set(map(key_split, dc.coded_matmul(a, b, stragglers=2).dask))
    assert "coded-multiply" in kinds
    assert kinds.isdisjoint({"coded-encode", "coded-decode"})


@pytest.mark.parametrize("way", ["persist", "encode"])
def test_the_bytes_are_those_that_the_cluster_then_holds(shared, way):
    with shared.settings(PATIENT):
        planned = getattr(dc.plan(A, stragglers=1), f"{way}_bytes")
        wait(_kept := getattr(dc, way)(A, stragglers=1).persist())
    until(lambda: shared.ask(lambda s: s.memory.managed) == pytest.approx(planned, rel=0.03))


def test_more_data_and_a_slower_network_take_longer():
    small, large = (dc.plan((rows, 2000), workers=8) for rows in (20_000, 200_000))
    with dask.config.set({"coded.bandwidth": "10 MB"}):
        slow = dc.plan((20_000, 2000), workers=8)
    for step in "persist_seconds", "encode_seconds", "rebuild_seconds":
        assert 0 < getattr(small, step) < min(getattr(large, step), getattr(slow, step)) / 3
    assert 0 < small.product_seconds < large.product_seconds
    assert "dc.encode" in repr(small)


@pytest.mark.parametrize(
    ("x", "nbytes", "kept_by_encode"),
    [
        (da.ones((60, 50, 40), chunks=10), 960_000, None),
        (xr.Dataset({n: ("x", da.ones(600, chunks=50)) for n in "ab"}), 9600, None),
        (xr.DataArray(da.ones((600, 100), chunks=50)), 480_000, 800_000),
        (np.ones((600, 100), "int8"), 60_000, 80_000),
        (sparse.eye_array(599, format="csr"), 9588, 12_784),
        (da.ones((0, 5)), 0, 0),
    ],
    ids=["3-D", "Dataset", "DataArray", "integers", "sparse", "empty"],
)
def test_any_data_of_known_size(x, nbytes, kept_by_encode):
    plan = dc.plan(x, workers=4, stragglers=1)
    assert (plan.nbytes, plan.persist_bytes) == (nbytes, nbytes * 4 // 3)
    assert plan.encode_bytes == kept_by_encode


def test_a_single_small_chunk_is_kept_twice(shared):
    a = lazy(1, (400, 300), -1)
    assert dc.plan(a, stragglers=1).persist_bytes == 2 * a.nbytes
    wait(_kept := dc.persist(a, stragglers=1))
    until(lambda: shared.ask(lambda s: s.memory.managed) == pytest.approx(2 * a.nbytes, rel=0.03))


def test_with_no_tolerance_there_is_no_rebuild():
    plan = dc.plan(A, workers=4, stragglers=0)
    assert (plan.persist_bytes, plan.rebuild_seconds) == (A.nbytes, None)


@pytest.mark.parametrize(
    ("operands", "options", "message"),
    [
        ((dd.from_pandas(pd.DataFrame({"x": [1]})),), {}, "not known"),
        ((A[A[:, 0] > 0],), {}, "not known"),
        ((A.map_blocks(sparse.csr_matrix),), {}, "not known"),
        ((A,), {"tol": 1e-3}, "for a product"),
        ((A, W), {"hosts": 1}, "for storing"),
    ],
)
def test_what_cannot_be_planned_is_refused(operands, options, message):
    with pytest.raises(ValueError, match=message):
        dc.plan(*operands, **options)
