"""A result has all the precision and all the range that NumPy's has."""

import itertools

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import gmres

import dask_coded as dc
from dask_coded import Code
from tests.support.losses import assert_product, hasty, losing
from tests.support.matrices import dense

CODE = Code(2, 1, 1, 3)
A, B = dense(1, (6, 6)), dense(2, (6, 6))
every_loss = pytest.mark.parametrize("lost", [(), (0,), (1,), (2,)])


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_narrow_matrix_times_doubles_gives_doubles(dtype, side):
    a = A.astype(dtype)
    X = dc.encode(a, CODE, side=side).persist()
    Y = dc.encode(B, like=X)
    for product in X @ B, X @ sparse.csr_array(B), X @ Y if side == "left" else (B.T @ X.T).T:
        assert_product(product.compute(scheduler=hasty()), a, B)
    assert_product(X.as_operator() @ B[:, 0], a, B[:, 0])
    assert_product(X.as_operator().H @ B, a.conj().T, B)


def test_doubles_times_a_narrow_operand():
    X, b = dc.encode(A, CODE), B.astype("float32")
    for other in b, sparse.csr_array(b):
        assert_product((X @ other).compute(), A, b)
        assert_product((X.T @ other).compute(), A.T, b)


def test_gmres_takes_numpys_steps_on_a_single_precision_matrix():
    a, b = (np.eye(60) + dense(1, (60, 60)) / 20).astype("float32"), dense(2, 60)

    def steps(matrix):
        count = itertools.count()
        watch = {"callback": lambda _: next(count), "callback_type": "pr_norm"}
        assert gmres(matrix, b, rtol=1e-10, maxiter=3, **watch)[1] == 0
        return next(count)

    assert steps(dc.encode(a, stragglers=1).as_operator()) == steps(a)


def test_shards_of_single_precision_are_half_as_large_and_say_what_they_lack():
    a = dense(1, (64, 200)).astype("float32")
    X, w = dc.encode(a, CODE, dtype="float32"), dense(2, 200)
    assert X.nbytes < 0.51 * dc.encode(a, CODE).nbytes
    assert_product((X @ w.astype("float32")).compute(), a, w.astype("float32"))
    assert_product(dc.coded_matmul(X, w, tol=1e-4).compute(), a, w, tol=1e-4)
    for call in X.__matmul__, X.as_operator().matvec:
        with pytest.warns(dc.CodedWarning, match="only single precision"):
            call(w)


@every_loss
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_sum_across_shards_near_the_largest_number(lost, form):
    r = np.full((1, 2), 9e307)
    product = dc.coded_matmul(form(r), dc.encode(np.eye(2), CODE))
    assert_product(product.compute(scheduler=losing(lost)), r, np.eye(2))


@every_loss
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64", "complex128"])
def test_the_largest_number_times_the_identity(lost, dtype):
    a = (np.finfo(dtype).max * np.sign(A)).astype(dtype)
    identity = np.eye(6, dtype=dtype)
    X = dc.encode(a, CODE)
    for product in (
        dc.coded_matmul(a, identity, code=CODE),
        X @ identity,
        identity @ X,
        dc.encode(identity, CODE) @ a,
        X @ dc.encode(identity, like=X),
        X.decode(),
    ):
        result = product.compute(scheduler=losing(lost))
        np.testing.assert_allclose(result / np.finfo(dtype).max, np.sign(A), rtol=1e-4)


def test_a_product_that_numpy_overflows_is_infinite():
    a = np.full((2, 2), 1e200)
    assert np.isposinf(dc.coded_matmul(a, a, code=CODE).compute()).all()


def test_a_finite_product_that_rounding_would_overflow_is_refused():
    a = np.array([[1e300, 0], [0, 1e300]])
    with pytest.raises(dc.AccuracyError, match=r"overflows float64.*plain tiles"):
        dc.coded_matmul(a, a[::-1] * [1, 1e-300], code=Code(2, 2, 1, 5)).compute()
