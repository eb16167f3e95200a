"""What is wrapped round an operand's numbers is kept or refused, and never dropped."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr

import dask_coded as dc
from dask_coded.ml import PCA, Ridge
from dask_coded.xarray import dot
from tests.support.matrices import assert_close, dense

A = dense(1, (4, 4))
MASKED = np.ma.masked_less(A, 0)
CODE = dc.Code(2, 1, 1, 4)


class Metres(np.ndarray):
    """As astropy's and unyt's quantities are made."""

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return getattr(ufunc, method)(*map(np.asarray, inputs), **options).view(Metres)


class Tagged(np.lib.mixins.NDArrayOperatorsMixin):
    """As pint's quantities are made."""

    def __init__(self, values):
        self.values = values

    def __getattr__(self, name):
        if name not in ("shape", "ndim", "dtype", "size"):
            raise AttributeError(name)
        return getattr(self.values, name)

    def __getitem__(self, key):
        return Tagged(self.values[key])

    def astype(self, *args, **options):
        return Tagged(self.values.astype(*args, **options))

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return self.__array_function__(ufunc, (), inputs, options)

    def __array_function__(self, function, types, args, options):
        return Tagged(function(*(getattr(x, "values", x) for x in args), **options))


CALLS = {
    "coded_matmul": lambda x: dc.coded_matmul(x, A),
    "coded_tensordot": lambda x: dc.coded_tensordot(A, x),
    "plan": lambda x: dc.plan(A, x),
    "encode": lambda x: dc.encode(x, CODE),
    "X @ x": lambda x: dc.encode(A, CODE) @ x,
    "np.dot": lambda x: np.dot(dc.encode(A, CODE), x),
    "np.einsum": lambda x: np.einsum("ij,jk", dc.encode(A, CODE), x),
    "operator": lambda x: dc.encode(A, CODE).as_operator().matmat(x),
    "operator @ x": lambda x: dc.encode(A, CODE).as_operator() @ x,
    "x @ operator": lambda x: dc.encode(A, CODE).as_operator().__rmatmul__(x),
    "adjoint": lambda x: dc.encode(A, CODE).as_operator().rmatmat(x),
    "in a list": lambda x: dc.coded_matmul([[x]], A),
}
FITS = {
    "X": lambda x: Ridge().fit(x, A),
    "y": lambda x: Ridge().fit(A, x),
    "lazy y": lambda x: Ridge().fit(A, da.from_array(x, asarray=False)),
    "sample_weight": lambda x: Ridge().fit(A, A, abs(x[0])),
    "predict": lambda x: Ridge().fit(A, A).predict(x),
    "inverse_transform": lambda x: PCA(4).fit(A).inverse_transform(x),
}


@pytest.mark.parametrize("call", (CALLS | FITS).values(), ids=CALLS | FITS)
def test_a_mask_is_refused_at_the_call(call):
    with pytest.raises(TypeError, match="filled"):
        call(MASKED)


def test_xarray_does_not_hide_a_lazy_mask():
    masked = xr.DataArray(da.ones((4, 4)).map_blocks(lambda _: MASKED, meta=A))
    with pytest.raises(TypeError, match="filled"):
        dot(masked, xr.DataArray(A), skipna=True).compute()


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_subclass_with_its_own_arithmetic_is_refused(call):
    with pytest.raises(TypeError, match=r"Metres.*bare numbers"):
        call(A.view(Metres))


def test_another_librarys_array_is_multiplied_by_that_library():
    with pytest.warns(dc.CodedWarning, match="drop what a Tagged carries"):
        product = dc.coded_matmul(Tagged(A), A, code=CODE)
    assert_close(product.compute().values, A @ A)


@pytest.mark.parametrize("call", ["encode", "X @ x"])
def test_shards_cannot_keep_what_it_carries(call):
    hidden = da.ones((4, 4)).map_blocks(Tagged, meta=A)
    for operand in Tagged(A), hidden:
        with pytest.raises(TypeError, match=r"Tagged.*bare numbers"):
            CALLS[call](operand).compute()
