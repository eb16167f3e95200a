"""A product reads stored chunks where they lie, unless the other operand outweighs them."""

import dask.array as da
import numpy as np
import pytest
from dask.utils import key_split
from distributed import wait

import dask_coded as dc
from tests.support.clusters import PATIENT
from tests.support.matrices import assert_close, dense, lazy


def stored(matrix):
    return dc.encode(da.from_array(matrix, (len(matrix) // 8, -1)), stragglers=1)


@pytest.mark.parametrize("sides", ["left", "right", "both"])
def test_square_matrices_are_shared_among_the_workers(sides):
    """If one task gathered all of the right operand, its worker would make every tile."""
    square = da.ones((8000, 8000), chunks=(1000, -1))
    a = square if sides == "right" else dc.encode(square, stragglers=1)
    b = 2 * square if sides == "left" else dc.encode(2 * square, stragglers=1)
    rows, columns = dc.plan(a, b, workers=8).chunks
    assert len(rows) > 1
    assert len(columns) > 1


def test_regrouped_products_are_right():
    a, b = dense(1, (1200, 1200)), dense(2, (1200, 1200))
    X, Y = stored(a), stored(b)
    for product, expected in (X @ Y, a @ b), (X.T @ Y, a.T @ b), (a @ Y.T, a @ b.T):
        assert_close(product.compute(), expected)
    assert_close((X @ X.T).compute(), a @ a.T)
    assert any("rechunk" in name for name in (X @ Y).dask.layers)


def test_regrouping_goes_on_past_a_frozen_worker(shared):
    a = dense(1, (1200, 1200))
    with shared.settings(PATIENT):
        wait(X := dc.encode(lazy(1, a.shape, (300, -1)), stragglers=1).persist())
    shared.freeze(shared.workers[0])
    assert_close((X @ X).compute(), a @ a)


def test_a_tall_matrix_stays_in_its_chunks():
    X = dc.encode(da.ones((80_000, 2000), chunks=(10_000, -1)), stragglers=1)
    product = X @ da.ones((2000, 2000), chunks=-1)
    assert product.chunks[0] == X.chunks[0]
    assert not [name for name in X.gram().dask.layers if "rechunk" in name]


def test_a_vector_travels_inside_the_tasks_as_it_was_when_the_product_was_built():
    a, w = dense(1, (80, 9)), np.ones(9)
    X = stored(a).persist()
    product = X @ w
    w[:] = 0
    tile = product.dask[product.name, 0]
    assert [key_split(key) for key in tile.dependencies] == ["coded-chunk"]
    assert_close(product.compute(), a.sum(axis=1))
