"""Dask computes a name once, so two inputs that differ must never lead to the same one."""

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from scipy import sparse

import dask_coded as dc
from tests.support.losses import assert_product, may_be_swamped
from tests.support.matrices import assert_close, dense
from tests.support.programs.calls import LAZY, Options
from tests.support.programs.operands import TWINS

A, W = dense(1, (4, 4)), dense(2, (4, 4))
OPTIONS = Options(dc.Code(2, 1, 1, 4), "left", "auto")


@pytest.mark.parametrize("call", LAZY)
@pytest.mark.oldest
def test_a_matrix_and_its_transpose_in_one_graph(call):
    def times(a, b):
        return LAZY[call](a, b, OPTIONS)

    assert_close((times(A, W) - times(A, W.T)).compute(), A @ W - A @ W.T)
    assert_close((times(A, W) - times(A.T, W)).compute(), A @ W - A.T @ W)


@pytest.mark.parametrize("twin", TWINS)
@may_be_swamped
def test_a_matrix_and_its_twin_in_one_graph(twin):
    w = np.arange(16).reshape(4, 4)
    X, other = dc.encode(np.eye(4, dtype="int8"), OPTIONS.code), TWINS[twin](w)
    for result, expected in zip(dask.compute(w @ X, other @ X), (w, other)):
        assert_product(result, expected, np.eye(4, dtype="int8"))


def test_one_after_the_other_on_a_cluster(cluster):
    X = dc.encode(A).persist()
    first = (X @ W).persist()
    assert_close(first.compute(), A @ W)
    assert_close((X @ W.T).compute(), A @ W.T)
    assert_close(X.as_operator() @ W.T, A @ W.T)


def test_a_sparse_matrix_and_its_transpose():
    X, s = dc.encode(A, OPTIONS.code), sparse.csr_array(np.triu(W))
    assert_close((X @ s - X @ s.T).compute(), A @ s - A @ s.T)


def test_a_store_that_was_written_to_between_two_products(tmp_path):
    store = zarr.array(A, store=tmp_path / "a.zarr", chunks=2)
    first = dc.coded_matmul(store, W).persist()
    store[:] = -A
    assert_close((first - dc.coded_matmul(store, W)).compute(), 2 * A @ W)


def test_a_dask_array_that_is_changed_after_encoding():
    a = da.from_array(A, 2)
    X = dc.encode(a, OPTIONS.code)
    a[0] = 0
    assert_close(X.reencode(m=3, shards=8).compute(), A)


def test_one_name_that_is_declared_as_two_types():
    quarters = da.full((4, 4), 0.25, dtype="float32")
    wider = da.Array(quarters.dask, quarters.name, quarters.chunks, dtype="float64")
    results = dask.compute(*(dc.encode(x, OPTIONS.code).decode() for x in (quarters, wider)))
    assert [result.dtype for result in results] == ["float32", "float64"]
