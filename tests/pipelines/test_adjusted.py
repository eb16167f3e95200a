"""Centring and scaling, with the product still on the shards."""

import dask
import dask.array as da
import numpy as np
import pytest
from scipy import sparse

import dask_coded as dc
from tests.support.matrices import dense

A = np.round(3 * dense(1, (12, 5))) + 2
CHANGES = {
    "standardised": lambda X: (X - A.mean(axis=0)) / A.std(axis=0),
    "rows": lambda X: (X - A.mean(axis=1, keepdims=True)) * A[:, :1],
    "scalars": lambda X: 1.5 - 2.0 * X / 4 + 1,
    "transposed between": lambda X: ((X * (A[0] + 0.5)).T - A[:, 0]).T,
}
PRODUCTS = {
    "vector": lambda Z: Z @ A[0],
    "across": lambda Z: Z.T @ A[:, :2],
    "from the left": lambda Z: da.from_array(A[:, 0], 5) @ Z,
    "dot": lambda Z: Z.dot(A[:2].T),
    "relationships": lambda Z: Z @ Z.T,
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("dtype", ["float64", "int8"])
def test_products_run_on_the_shards(change, dtype, ran):
    X = dc.encode(A.astype(dtype), stragglers=1, chunks=(7, 5)).persist()
    Z, z = change(X), change(A)
    np.testing.assert_allclose(Z.compute(), z, atol=1e-12)
    for product in *PRODUCTS.values(), lambda Z: dc.coded_matmul(A.T, Z):
        expected = np.asarray(product(z))
        ran.clear()
        np.testing.assert_allclose(product(Z).compute(), expected, atol=1e-10, strict=True)
        assert ran["coded-multiply"]
        assert not ran["coded-encode"]


def test_a_sparse_matrix_is_centred_without_being_filled_in():
    """Dense, it would be 80 GB."""
    a = sparse.random_array((100_000, 100_000), density=1e-7, rng=0, format="csr")
    mean, w = np.full(100_000, 0.5), dense(1, 100_000)
    Z = dc.encode(a, stragglers=1).persist() - mean
    np.testing.assert_allclose((Z @ w).compute(), a @ w - mean @ w)


def test_after_an_assignment_it_is_a_plain_array():
    Z = dc.encode(A, stragglers=1) - 1
    later = Z * 2
    Z[0] = 0
    np.testing.assert_allclose((Z @ A[0]).compute(), np.r_[0, (A[1:] - 1) @ A[0]])
    np.testing.assert_allclose((later @ A[0]).compute(), 2 * (A - 1) @ A[0])


@pytest.mark.parametrize("mean", [1e9, 1e16])
def test_a_mean_that_would_cancel_the_digits_warns(mean):
    Z = dc.encode(A + mean, stragglers=1) - mean
    with pytest.warns(dc.CodedWarning, match="loses digits"):
        (Z @ A[0]).compute()


@pytest.mark.parametrize("moments", [dask.compute, lambda *each: each], ids=["computed", "lazy"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_constant_column_costs_no_digits(moments, dtype, ran):
    a = np.column_stack([A, np.full(12, 5)]).astype(dtype)
    X = dc.encode(a, stragglers=1).persist()
    ran.clear()
    mean, std = moments(X.mean(axis=0), X.std(axis=0))
    expected = (a - a.mean(axis=0)) / (a.std(axis=0) + 1e-12) @ a[0]
    np.testing.assert_allclose((((X - mean) / (std + 1e-12)) @ a[0]).compute(), expected, atol=1e-4)
    assert not ran["coded-encode"]
