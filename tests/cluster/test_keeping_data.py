"""A CodedArray in the place of a persisted dask array."""

import numpy as np
import pytest
from distributed import wait
from scipy import sparse

import dask_coded as dc
from dask_coded.array import appending
from dask_coded.shards.health import locate
from tests.support.clusters import until
from tests.support.matrices import dense

A = dense(1, (120, 9))
close = np.testing.assert_allclose
pytestmark = pytest.mark.filterwarnings("ignore:A CodedArray on")


def kept(X):
    X = X.persist()
    wait(X)
    return X


def holder(X, slot):
    return dict(locate(X._shards)[0, 0].homes)[slot][0]


@pytest.mark.parametrize("fault", ["freeze", "kill"])
def test_any_job_outlives_two_workers(cluster, fault, monkeypatch):
    monkeypatch.setattr(appending, "_FINAL_BYTES", 1)
    X = kept(kept(dc.encode(A[:100], stragglers=2)).append(A[100:]))
    assert X.health().can_lose == 2
    for worker in [holder(X, slot) for slot in X._shards.data[:2]]:
        getattr(cluster, fault)(worker)
    close(X.mean(axis=0).compute(), A.mean(axis=0))
    close(X[::2].sum().compute(), A[::2].sum())
    close((X * X).sum().compute(), (A * A).sum())
    close((((X - X.mean(axis=0)) / 2) @ A[0]).compute(), (A - A.mean(axis=0)) / 2 @ A[0])


def test_chunks_that_were_joined_are_freed(cluster):
    X = kept(dc.encode(A[:10], stragglers=2))
    for start in range(10, 50, 10):
        X = X.append(A[start : start + 10]).persist()
    close(X.matvec(A[0]), A[:50] @ A[0])
    until(lambda: cluster.ask(lambda s: sum(len(ws.has_what) for ws in s.workers.values())) == 8)
    del X
    cluster.assert_clean()


def test_a_sparse_matrix_outlives_a_worker(cluster):
    a = sparse.csr_array(np.where(A > 1, A, 0))
    X = kept(dc.encode(a, stragglers=1, chunks=(30, -1)))
    cluster.kill(holder(X, 0))
    close(X.matvec(A[0]), a @ A[0])
    until(lambda: X.health().can_lose == 1)


def flip_a_bit(key, dask_worker):
    shard = dask_worker.data[key]
    name = "values" if hasattr(shard, "values") else "payload"
    values = getattr(shard, name).copy()
    values.view("u8")[-1, -1] ^= 1
    object.__setattr__(shard, name, values)


@pytest.mark.parametrize(
    ("options", "slot"),
    [({"stragglers": 1}, 0), ({"stragglers": 1}, 7), ({"stragglers": 1, "exact": True}, 0)],
)
def test_verify_names_a_damaged_worker_and_repair_mends_it(cluster, options, slot):
    X = kept(dc.encode(A, **options))
    assert X.verify() == []
    worker = holder(X, slot)
    cluster.client.run(flip_a_bit, X._shards.ref(0, 0, slot).key, workers=[worker])
    assert X.verify() == [worker]
    mended = kept(X.repair())
    assert mended.verify() == []
    assert mended.health().can_lose == 1
    close(mended.compute(), A)


def test_verify_passes_over_a_frozen_worker_and_sees_inherited_damage(cluster):
    X = kept(dc.encode(A, dc.Code(2, 1, 1, 8), stragglers=2))
    worker = holder(X, 1)
    cluster.client.run(flip_a_bit, X._shards.ref(0, 0, 1).key, workers=[worker])
    finer = kept(X.reencode(m=4))
    cluster.freeze(holder(X, 0))
    assert finer.verify() == [worker]
