"""The work that is counted, against the graphs that are built."""

import dask
import dask.array as da
import numpy as np
import pytest

import dask_coded as dc
from dask_coded.cost.model import shipped_model
from dask_coded.matmul import single
from dask_coded.matmul.pairing import Pairing
from dask_coded.planning.planner import Planner
from dask_coded.planning.sizes import Cluster

CLUSTER = Cluster(workers=8, threads=1, cores=8, memory=4e9)
PLAIN = dc.Code(1, 1, 1, 2)


def planned(chunks, cluster=CLUSTER, code=PLAIN):
    a, b = da.ones((1200, 2400), chunks=chunks[:2]), da.zeros((2400, 1200), chunks=chunks[1:])
    pairing = Pairing.of(a, b, None)
    problem = pairing.problem("auto", None, unstacked=False)
    return pairing, Planner(problem, cluster, shipped_model(), 1, code)


def added_tasks(result, *operands):
    given = set().union(*(operand.__dask_graph__() for operand in operands))
    return len(set(result.__dask_graph__()) - given)


@pytest.mark.parametrize("code", [PLAIN, dc.Code(2, 2, 1, 5), dc.Code(1, 1, 2, 4)])
@pytest.mark.parametrize(
    ("chunks", "size"),
    [
        ((600, 600, 600), (600, 600, 600)),
        ((600, 600, 600), (600, 2400, 600)),
        ((100, 100, 100), (600, 1200, 400)),
        ((100, 100, 100), (1200, 800, 1200)),
    ],
)
def test_the_tasks_counted_are_those_built(code, chunks, size):
    pairing, planner = planned(chunks, code=code)
    plan = planner.plan(size)
    assert plan._tasks == added_tasks(single.build(pairing, plan), pairing.a, pairing.b)


@pytest.mark.parametrize("chunks", [(600, 2400, 300), (600, 600, 600), (300, 100, 600)])
def test_plain_dask_is_charged_only_for_the_tasks_that_it_runs(chunks):
    pairing, planner = planned(chunks)
    a, b = dask.persist(pairing.a, pairing.b, scheduler="sync")
    built = added_tasks(dask.optimize(a @ b)[0], a, b)
    assert 0.95 * built <= planner.plain_dask()._tasks <= built


def test_the_tasks_counted_for_shards_are_those_built():
    code = dc.Code(2, 1, 1, 4)
    X = dc.encode(da.ones((800, 300)), code, stragglers=2, chunks=(200, 300)).persist()
    Y = dc.encode(da.ones((300, 200)), like=X, chunks=(300, 100))
    assert dc.plan(X, np.ones(300))._tasks == added_tasks(X @ np.ones(300), X)
    assert dc.plan(X.T, np.ones(800))._tasks == added_tasks(X.T @ np.ones(800), X)
    assert dc.plan(X, Y)._tasks == added_tasks(X @ Y, X, Y)


def test_only_cores_share_the_arithmetic():
    def flops(cores):
        planner = planned((300, 2400, 300), Cluster(8, 1, cores, None))[1]
        return planner.plan((300, 2400, 300))._work["flops_per_core"]

    assert flops(2) == 4 * flops(8) == 2 * 1200 * 2400 * 1200 / 2


def test_one_worker_moves_nothing():
    planner = planned((100, 100, 100), Cluster(1, 4, 4, None), dc.Code(2, 2, 1, 5))[1]
    assert planner.plan((600, 600, 600))._work["moved_per_core"] == 0


@pytest.mark.parametrize(("code", "factor"), [(None, 1), (dc.Code(3, 1, 1, 5), 3)])
def test_only_mixtures_make_a_transposed_product_cost_more_arithmetic(code, factor):
    X = dc.encode(da.ones((600, 300)), code, stragglers=2)
    along, across = dc.plan(X, np.ones(300)), dc.plan(X.T, np.ones(600))
    assert across._work["flops"] == factor * along._work["flops"] == factor * 2 * 600 * 300
