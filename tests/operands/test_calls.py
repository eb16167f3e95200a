"""What happens at the call: checks, limits, chunks and names, and no computing."""

import subprocess
import sys
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import dask_coded as dc
from dask_coded import Code
from dask_coded.coding.quorum import Quorum
from tests.support import strategies as gen
from tests.support.losses import assert_product, hasty

CODE = Code(2, 1, 2, 6)
A = np.arange(12.0).reshape(4, 3)
MASKED = np.ma.masked_less(A, 2)
UNKNOWN = gen.unknown(A, (1, 3))


def times(a=A, b=A.T, **options):
    return lambda: dc.coded_matmul(a, b, **options)


def coded(a=A, **options):
    return dc.encode(a, CODE, **options)


def ones(*shape, chunks=-1):
    return da.ones(shape, chunks=chunks)


BAD = {
    "inner": (times(ones(2, 1, chunks=1), ones(3, 2, chunks=1)), ValueError, r"\(2, 1\).*\(3, 2\)"),
    "batch": (times(ones(2, 3, 3), ones(4, 3, 3)), ValueError, "broadcast"),
    "scalar": (times(b=2.0), ValueError, "scalar"),
    "none": (times(b=None), ValueError, "scalar"),
    "ragged": (times(b=[[1], [2, 3], [4]]), ValueError, "not an array"),
    "ragged lazy": (times(b=[ones(1), ones(2), ones(1)]), ValueError, "not an array"),
    "strings": (times(b=["a", "b", "c"]), TypeError, "astype"),
    "dates": (times(b=np.zeros(3, "M8[s]")), TypeError, "astype"),
    "lossy dtype": (times(dtype="int32"), TypeError, "int32"),
    "no dtype": (times(dtype="nonsense"), TypeError, "nonsense"),
    "masked": (times(MASKED), TypeError, "filled"),
    "masked chunks": (times(da.from_array(MASKED, 2, asarray=False)), TypeError, "filled"),
    "masked rows": (times(list(MASKED)), TypeError, "filled"),
    "delayed": (times(dask.delayed(A)), TypeError, "from_delayed"),
    "tol zero": (times(tol=0), ValueError, "tol"),
    "tol nan": (times(tol=np.nan), ValueError, "tol"),
    "tol text": (times(tol="1e-3"), TypeError, "tol"),
    "code": (times(code=(2, 1, 1, 4)), TypeError, "Code"),
    "stragglers": (times(stragglers=-1), ValueError, "stragglers"),
    "stragglers part": (times(stragglers=0.5), TypeError, "stragglers"),
    "chunks zero": (times(chunks=0), ValueError, "chunks"),
    "chunks negative": (times(chunks=-3), ValueError, "chunks"),
    "chunks part": (times(chunks=1.5), ValueError, "chunks"),
    "chunks text": (times(chunks="big"), ValueError, "chunks"),
    "chunks count": (times(chunks=(2, 2, 2)), ValueError, "chunks"),
    "chunks sum": (times(chunks=((1, 2), (4,))), ValueError, "chunks"),
    "chunks unknown": (times(UNKNOWN, chunks=2), ValueError, "compute_chunk_sizes"),
    "unknown inner": (times(UNKNOWN.T, np.ones(4)), ValueError, "compute_chunk_sizes"),
    "sparse stack": (times(sparse.csr_array(A), ones(2, 3, 3)), ValueError, "stack"),
    "axes range": (lambda: dc.coded_tensordot(A, A, 3), ValueError, "axes"),
    "axes sizes": (lambda: dc.coded_tensordot(A, A, 1), ValueError, r"\(4, 3\)"),
    "axes twice": (lambda: dc.coded_tensordot(A, A, ([0, 0], [0, 0])), ValueError, "axes"),
    "axes type": (lambda: dc.coded_tensordot(A, A, 1.5), TypeError, "axes"),
    "encode vector": (lambda: coded(A[0]), ValueError, "matrix"),
    "encode masked": (lambda: coded(MASKED), TypeError, "filled"),
    "encode sparse": (lambda: coded(sparse.csr_array(A)), ValueError, "mixes rows"),
    "encode crowd": (lambda: dc.encode(A, stragglers=500), ValueError, "at most 242"),
    "encode objects": (lambda: coded(A.astype(object)), TypeError, "astype"),
    "encode twice": (lambda: coded(coded()), TypeError, "reencode"),
    "encode side": (lambda: coded(side="top"), ValueError, "side"),
    "encode like": (lambda: dc.encode(A, like=A), TypeError, "CodedArray"),
    "partner shape": (lambda: dc.encode(A, like=coded()), ValueError, "4 and 3"),
    "coded inner": (lambda: coded() @ A, ValueError, r"\(4, 3\)"),
    "coded masked": (lambda: coded() @ MASKED.T, TypeError, "filled"),
    "coded objects": (lambda: coded() @ A.T.astype(object), TypeError, "decode"),
    "coded sparse stack": (
        lambda: coded() @ sparse.coo_array(np.ones((2, 3, 3))),
        ValueError,
        "two",
    ),
    "other code": (lambda: times(coded(), code=Code(2, 1, 1, 4))(), ValueError, "reencode"),
    "coded stragglers": (lambda: times(coded(), stragglers="2")(), TypeError, "stragglers"),
    "reencode zero": (lambda: coded().reencode(m=0), ValueError, "`m`"),
    "reencode short": (lambda: coded().reencode(m=8, shards=6), ValueError, "needs 17"),
}


@pytest.mark.parametrize(("call", "kind", "words"), BAD.values(), ids=BAD)
@pytest.mark.oldest
def test_bad_input_is_refused_at_the_call(call, kind, words):
    with pytest.raises(kind, match=words) as error:
        call()
    assert isinstance(error.value, dc.CodedError)


def huge(*shape):
    return np.broadcast_to(0.0, shape)


TOO_LARGE = {
    "tiles": times(huge(10**6, 1), huge(1, 10**6), chunks=10),
    "tiles in a row": times(huge(10**11, 1), huge(1), chunks=1),
    "tiles by axis": times(huge(10**11, 1), huge(1), chunks={0: 1}),
    "result": times(huge(10**12, 1), huge(1, 10**12)),
    "inner": times(huge(1, 10**17), huge(10**17, 1)),
    "stack": times(huge(10**10, 2, 2), huge(2, 2), code=CODE),
    "stack of large": times(huge(10**8, 10**4, 10**4), huge(10**4, 10**4)),
    "encode": lambda: dc.encode(huge(10**14, 10**3), stragglers=1),
    "encode wide": lambda: dc.encode(huge(10**3, 10**14), stragglers=1),
    "encode chunks": lambda: coded(huge(10**3, 10**3), chunks=1),
    "stored product": lambda: coded() @ huge(3, 10**16),
    "stragglers": times(stragglers=10**9),
    "reencode": lambda: coded().reencode(m=2 * 10**9),
    "reencode stragglers": lambda: coded().reencode(stragglers=10**6),
    "plan": lambda: dc.plan((10**12, 10**12), (10**12, 10**12)),
    "plan of a long axis": lambda: dc.plan((0, 10**15), (10**15, 0)),
    "plan workers": lambda: dc.plan((9, 9), (9, 9), workers=10**30),
}


@pytest.mark.parametrize("call", TOO_LARGE.values(), ids=TOO_LARGE)
def test_limits_are_refused_before_allocating(call):
    times()()  # load the cost model first
    tracemalloc.start()
    try:
        with pytest.raises(dc.CodedError, match=r"limit is|at most 1024"):
            call()
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


LONG = {
    "product": lambda a: dc.coded_matmul(a, np.eye(8), code=Code(512, 1, 1, 1024)),
    "encode": lambda a: dc.encode(a, Code(512, 1, 1, 1024)).decode(),
    "reencode": lambda a: coded(a).reencode(stragglers=500).decode(),
}


@pytest.mark.parametrize("call", LONG.values(), ids=LONG)
@pytest.mark.filterwarnings("ignore::dask_coded.CodedWarning")
def test_the_longest_codes_take_few_solves(call, monkeypatch):
    """Each solve of the longest takes a tenth of a second."""
    work, accepts = [], Quorum.accepts

    def counted(quorum, slots, *args):
        work.append(quorum.goal.code.shards * quorum.goal.code.threshold**2)
        assert sum(work) < 2**33
        return accepts(quorum, slots, *args)

    monkeypatch.setattr(Quorum, "accepts", counted)
    a = np.arange(96.0).reshape(12, 8)
    assert_product(call(a).compute(), a, np.eye(8))
    assert work


def test_the_limit_on_tasks_is_a_setting():
    with dask.config.set({"coded.max-tasks": 10}), pytest.raises(dc.CodedError, match="max-tasks"):
        dc.coded_matmul(A, A.T, code=CODE)


def test_an_outer_product_gets_chunks_that_fit():
    plan = dc.plan(ones(10**6, 1), ones(1, 10**6))
    assert 8 * max(plan.chunks[0]) * max(plan.chunks[1]) <= 2**30


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (ones(2000, 2000, chunks=100), ones(2000, 2000, chunks=100)),
        (ones(440, 2000, chunks=(11, 4)), ones(2000, 560)),
    ],
)
def test_small_chunks_are_merged_before_multiplying(a, b):
    graph = dc.coded_matmul(a, b).dask
    assert 0 < sum(key[0].startswith("coded-multiply") for key in graph) < a.npartitions


def test_the_result_has_the_chunks_asked_for():
    product = dc.coded_matmul(ones(4000, 25), ones(25, 1500), chunks=(500, 500))
    assert product.chunks == ((500,) * 8, (500,) * 3)
    assert dc.coded_matmul(coded(), A.T, chunks=3).chunks == ((3, 1), (3, 1))
    assert dc.coded_tensordot(A, A, 0, chunks=3).chunks == ((3, 1), (3,), (3, 1), (3,))


@pytest.mark.parametrize("code", [None, CODE], ids=repr)
def test_dataframes_of_unknown_length(code):
    dd = pytest.importorskip("dask.dataframe")
    frame = dd.from_pandas(pd.DataFrame(A), npartitions=3)
    frame, kept = frame[frame[0] > 3], A[2:]
    for a, b, expected in (
        (frame.values, A[0], (kept, A[0])),
        (frame, A[0], (kept, A[0])),
        (frame.values.T, frame.values, (kept.T, kept)),
    ):
        assert_product(dc.coded_matmul(a, b, code=code).compute(scheduler=hasty()), *expected)


@pytest.mark.parametrize("code", [None, CODE], ids=repr)
def test_unknown_chunks_that_do_not_line_up_name_the_remedy(code):
    with pytest.raises(dc.CodedError, match="compute_chunk_sizes"):
        dc.coded_matmul(UNKNOWN.T, gen.unknown(A, (2, 2)), code=code).compute()


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.matrix,
        lambda a: a.astype(">f8"),
        lambda a: np.repeat(a[::-1], 2, axis=1)[::-1, ::2],
        lambda a: pd.DataFrame(a, columns=["chunks", "_meta", "tocsr"]),
        lambda a: [da.from_array(row) for row in a],
        lambda a: da.from_array(a, 2).map_blocks(np.matrix, meta=a),
        lambda a: pytest.importorskip("xarray").DataArray(a),
        lambda a: pytest.importorskip("xarray").DataArray(a).chunk(2),
        lambda a: pytest.importorskip("zarr").array(a, chunks=2),
    ],
)
def test_whatever_numpy_takes_is_an_operand(convert):
    assert_product(dc.coded_matmul(convert(A), A.T, code=CODE).compute(), A, A.T)
    assert_product(dc.coded_matmul(convert(A), A[0]).compute(), A, A[0])
    assert_product((coded(convert(A)).T @ convert(A)).compute(), A.T, A)


@pytest.mark.parametrize("code", [None, CODE], ids=repr)
@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_operands_are_not_written_to(code, dtype):
    a = (A * [1e9, 1, 1]).astype(dtype)
    a.flags.writeable = False
    lazy = da.from_delayed(dask.delayed(a), a.shape, dtype)
    assert_product(dc.coded_matmul(lazy, lazy.T, code=code).compute(), a, a.T)
    assert_product((coded(lazy) @ lazy.T).compute(), a, a.T)


def test_later_changes_to_a_numpy_operand_do_not_reach_the_product():
    w = np.ones(3)
    products = coded() @ w, dc.coded_matmul(A, w)
    w[:] = 0
    for product in products:
        assert_product(product.compute(), A, np.ones(3))


def test_nothing_is_computed_at_the_call():
    def fail():
        raise RuntimeError("computed")

    a = da.from_delayed(dask.delayed(fail)(), (6, 6), "int64")
    X = coded(a)
    for result in (
        dc.coded_matmul(a, a, code=CODE),
        dc.coded_matmul([a[0], a[1]], a),
        dc.coded_tensordot(a, a),
        X.reencode(m=4) @ a,
        a @ X.T,
        X @ dc.encode(a, like=X),
    ):
        with pytest.raises(RuntimeError, match="computed"):
            result.compute()


NAMES = """
import numpy as np, dask_coded as dc
a, code = np.arange(16.0).reshape(4, 4), dc.Code(2, 1, 1, 4)
X = dc.encode(a, code)
results = [
    dc.coded_matmul(a, a, code=code),
    dc.coded_matmul(a, a + 1, code=code),
    dc.coded_matmul(a, a, code=dc.Code(1, 2, 1, 4)),
    dc.coded_matmul(a, a, code=code, tol=1e-6),
    dc.coded_matmul(a, a, code=code, dtype="f4"),
    dc.coded_matmul(a, a, code=code, chunks=2),
    X @ a, X @ (a + 1), X.T @ a, a @ X, X @ a[:, 0], X @ a[:, :1], X.reencode(m=4) @ a,
    X @ dc.encode(a, like=X), X.decode(),
]
names = [result.name for result in results]
"""


def test_names_depend_on_the_arguments_and_on_nothing_else():
    here = {}
    exec(NAMES, here)
    command = [sys.executable, "-c", NAMES + "print(*names)"]
    assert subprocess.check_output(command, text=True).split() == here["names"]
    assert len(set(here["names"])) == len(here["names"])


def test_tensordot_beside_an_axis_of_unknown_size():
    x, y = np.arange(120.0).reshape(6, 4, 5), np.arange(120.0).reshape(4, 5, 2, 3)
    kept = da.from_array(x, 2)[da.arange(6, chunks=2) > 0]
    np.testing.assert_allclose(dc.coded_tensordot(kept, y).compute(), np.tensordot(x[1:], y))
    both = dc.coded_tensordot(y, kept, ([0, 1], [1, 2]))
    np.testing.assert_allclose(both.compute(), np.tensordot(y, x[1:], ([0, 1], [1, 2])))
    with pytest.raises(dc.CodedError, match="compute_chunk_sizes"):
        dc.coded_tensordot(kept, y[0], 1)


def test_the_plan_of_a_stored_product_has_its_chunks():
    assert dc.plan(coded(), A.T, chunks=2).chunks == ((2, 2), (2, 2))
