"""A stored matrix gives plain BLAS's results, and one in a code says when it cannot."""

import gc
import itertools
import weakref

import dask
import numpy as np
import pytest

import dask_coded as dc
from tests.support.losses import losing

pytestmark = pytest.mark.oldest

RNG = np.random.default_rng(0)
A = RNG.normal(size=(30, 30))


def losses(X):
    return itertools.combinations(range(X.code.shards), X.stragglers)


def sinkhorn(times, times_transposed, count):
    u = v = share = np.full(count, 1 / count)
    for _ in range(50):
        u = share / times(v)
        v = share / times_transposed(u)
    return u, v


def gaussian_kernel():
    x, y = np.linspace(0, 1, 400), np.linspace(0.4, 1.4, 400)
    return np.exp(-(np.subtract.outer(x, y) ** 2) / 0.005)


def test_tiny_entries_beside_large_ones():
    X, w = dc.encode(np.eye(3), stragglers=1).persist(), np.array([1, 1e-20, 1e-20])
    for result in ((X @ w).compute(), (X.T @ w).compute(), X.matvec(w), X.rmatvec(w)):
        np.testing.assert_array_equal(result, w)


def test_an_entry_that_a_code_swamps_is_told_of():
    X, w = dc.encode(np.eye(3), dc.Code(3, 1, 1, 4)).persist(), np.array([1, 1e-20, 1e-20])
    lost = [2]
    with pytest.warns(dc.CodedWarning, match="without a `Code`"):
        (X @ w).compute(scheduler=losing(lost))
    with (
        dask.config.set(scheduler=losing(lost)),
        pytest.warns(dc.CodedWarning, match="without a `Code`"),
    ):
        X.matvec(w)
    dc.coded_matmul(X, w, tol=1e-10).compute(scheduler=losing(lost))


def test_sinkhorn():
    K = gaussian_kernel()
    X = dc.encode(K, stragglers=2).persist()
    found = sinkhorn(X.matvec, X.rmatvec, 400)
    np.testing.assert_allclose(found, sinkhorn(K.dot, K.T.dot, 400), rtol=1e-9)


def test_exact_cannot_be_mixed():
    with pytest.raises(ValueError, match="mixes rows"):
        dc.encode(A, dc.Code(2, 1, 1, 3), exact=True)
    with pytest.raises(ValueError, match="would mix its rows"):
        dc.encode(A, stragglers=1, exact=True).reencode(m=2)


def test_genotypes_come_back_as_they_were():
    genotypes = RNG.integers(-1, 3, (94, 50)).astype("float32")
    X = dc.encode(genotypes, dc.Code(6, 1, 1, 8)).persist()
    for lost in [(), *losses(X)]:
        found = X.decode().compute(scheduler=losing(lost))
        np.testing.assert_array_equal(found, genotypes)


@pytest.mark.parametrize("code", [None, dc.Code(2, 1, 2, 7)])
@pytest.mark.parametrize("side", ["left", "right"])
def test_any_two_stored_matrices_multiply(code, side):
    X = dc.encode(A, code, stragglers=2, side=side).persist()
    Y = dc.encode(A.T + 1, stragglers=1, chunks=11).persist()
    products = X @ X.T, X.T @ X, X.gram(), X @ X, X @ Y, Y.T @ X
    values = A @ A.T, A.T @ A, A.T @ A, A @ A, A @ (A.T + 1), (A + 1) @ A
    for (product, value), lost in itertools.product(zip(products, values), [(), (1,)]):
        np.testing.assert_allclose(product.compute(scheduler=losing(lost)), value, atol=1e-10)


def test_an_array_is_freed_at_once_whatever_it_was_used_for():
    """With no cycle, which would keep its shards until the next collection."""
    gc.disable()
    try:
        X = dc.encode(np.ones((12, 3)), stragglers=1).persist()
        shards = weakref.ref(X._storage)
        (X @ np.ones(3), X.gram(), X.sum(), X.name, (X - 1.5) @ np.ones(3), X.append([1, 2, 3]))
        del X
        assert shards() is None
    finally:
        gc.enable()


def test_arguments_that_cannot_be_honoured_are_refused():
    a = np.ones((4, 4))
    X = dc.encode(a, dc.Code(2, 1, 1, 4))
    with pytest.raises(ValueError, match="Leave `side` out"):
        dc.encode(a, like=X, side="left")
    with pytest.raises(ValueError, match="names the axis 7"):
        dc.encode(a, chunks={7: 2})
    with pytest.raises(ValueError, match="no order of two axes"):
        X.transpose(0)
