"""One triangle of ``a.T @ a``, and chains in their best order."""

import dask.array as da
import numpy as np
import pytest

import dask_coded as dc
from dask_coded.backups.roles import PlainTile
from tests.support.losses import hasty
from tests.support.matrices import dense

A = dense(1, (30, 12))
close = np.testing.assert_allclose
PAIRS = {"a.T @ a": lambda a: (a.T, a), "a @ a.T": lambda a: (a, a.T)}


@pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)
@pytest.mark.parametrize(
    "given", [np.asarray, lambda a: da.from_array(a, (10, 4))], ids=["numpy", "dask"]
)
@pytest.mark.parametrize(
    "a", [A, (9 * A).astype("int8"), A + 1j * A[::-1]], ids=lambda a: a.dtype.name
)
def test_one_triangle_is_computed_and_the_other_mirrored(pair, given, a):
    expected = np.matmul(*pair(a))
    options = {"chunks": len(expected) // 3, "stragglers": 1}
    product = dc.coded_matmul(*pair(given(a)), **options)
    close(product.compute(scheduler=hasty()), expected, atol=1e-12, strict=True)
    tasks = {key: getattr(task, "func", None) for key, task in product.dask.items()}
    tiles = {key[1:3] for key, function in tasks.items() if isinstance(function, PlainTile)}
    assert tiles == {(i, j) for j in range(3) for i in range(j + 1)}
    half, whole = (
        dc.plan(x, y, **options)._work["flops"]
        for x, y in (pair(given(a)), (given(pair(a)[0].copy()), given(pair(a)[1].copy())))
    )
    assert half == pytest.approx(whole / 2)


def test_each_chunk_is_loaded_once():
    loads = []
    a = da.from_array(A, (10, 4)).map_blocks(lambda x: loads.append(1) or x, meta=A[:0, :0])
    close(dc.coded_matmul(a.T, a).compute(), A.T @ A)
    assert len(loads) == 9


def test_what_only_looks_symmetric():
    square, lazy = A[:12], da.from_array(A, 6)
    for a, b in (square, square), (A[1:].T, A[:-1]), (lazy.T, lazy + 1), (A.T, A[::-1]):
        close(dc.coded_matmul(a, b, chunks=4).compute(), np.asarray(a) @ np.asarray(b))
    close(dc.coded_matmul(A.T, A, chunks=(4, 6)).compute(), A.T @ A)


@pytest.mark.parametrize("ends", [(A, A.T), (A[0], A.T), (A, A[0]), (A[0], A[1])])
def test_multi_dot_gives_numpys_result(ends):
    arrays = [ends[0], A.T, dc.encode(A, stragglers=1), da.from_array(A[:12], 5), ends[1]]
    expected = np.linalg.multi_dot([ends[0], A.T, A, A[:12], ends[1]])
    close(dc.multi_dot(arrays, stragglers=1).compute(), expected, strict=True)


def test_multi_dot_takes_the_cheap_order():
    """From the left, the first product would be 80 GB."""
    tall = np.ones((100_000, 1))
    product = dc.multi_dot([tall, tall.T, tall], chunks=(50_000, 1))
    assert product.chunks == ((50_000,) * 2, (1,))
    assert product[0, 0].compute() == 100_000


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ([A], "2 to 256"),
        ([A.T, A] * 200, "2 to 256"),
        ([A, A], "inner"),
        ([A, A[0], A.T], "vectors"),
    ],
)
def test_bad_chains(arrays, words):
    with pytest.raises(dc.CodedError, match=words):
        dc.multi_dot(arrays)


class Word(str):
    def __mul__(self, other):
        return Word(f"{self}{other}")


def test_objects_may_not_commute():
    a = np.array([[Word("a"), Word("b")]], object)
    assert dc.coded_matmul(a.T, a, chunks=1).compute().tolist() == [["aa", "ab"], ["ba", "bb"]]
