"""A matrix in a `Code`, in the place of a persisted dask array."""

import dask
import numpy as np
import pytest
from distributed import wait

import dask_coded as dc
from dask_coded.planning import storage
from dask_coded.stored.shards.health import locate
from tests.support.clusters import PATIENT, until
from tests.support.matrices import dense

A = dense(1, (120, 9))
CODE = dc.Code(6, 1, 1, 8)
close = np.testing.assert_allclose
pytestmark = pytest.mark.filterwarnings("ignore:A CodedArray on")


def kept(X):
    with dask.config.set(PATIENT):
        wait(X := X.persist())
    return X


def holder(X, slot):
    return dict(locate(X._shards)[0, 0].homes)[slot][0]


@pytest.mark.parametrize("fault", ["freeze", "kill"])
def test_any_job_outlives_two_workers(cluster, fault, monkeypatch):
    monkeypatch.setattr(storage, "FINAL_BYTES", 1)
    X = kept(kept(dc.encode(A[:100], CODE)).append(A[100:]))
    until(lambda: X.health().can_lose == 2)
    for worker in [holder(X, slot) for slot in (1, 2)]:
        getattr(cluster, fault)(worker)
    close(X.mean(axis=0).compute(), A.mean(axis=0))
    close(X[::2].sum().compute(), A[::2].sum())
    close((X * X).sum().compute(), (A * A).sum())
    close((((X - X.mean(axis=0)) / 2) @ A[0]).compute(), (A - A.mean(axis=0)) / 2 @ A[0])


def test_chunks_that_were_joined_are_freed(cluster):
    X = kept(dc.encode(A[:10], CODE))
    for start in range(10, 50, 10):
        X = X.append(A[start : start + 10]).persist()
    close(X.matvec(A[0]), A[:50] @ A[0])
    until(lambda: cluster.ask(lambda s: sum(len(ws.has_what) for ws in s.workers.values())) == 8)
    del X
    cluster.assert_clean()


def flip_a_bit(key, dask_worker):
    shard = dask_worker.data[key]
    values = shard.payload.copy()
    values.view("u8")[-1, -1] ^= 1
    object.__setattr__(shard, "payload", values)


def test_verify_names_a_damaged_worker_and_repair_mends_it(cluster):
    with cluster.settings(PATIENT):
        X, slot = kept(dc.encode(A, dc.Code(7, 1, 1, 8))), 7
        assert X.verify() == []
        worker = holder(X, slot)
        cluster.client.run(flip_a_bit, X._shards.ref(0, 0, slot).key, workers=[worker])
        assert X.verify() == [worker]
        mended = kept(X.repair())
        assert mended.verify() == []
        assert mended.health().can_lose == 1
        close(mended.compute(), A)


def test_verify_tells_of_a_frozen_worker_and_sees_inherited_damage(cluster):
    X = kept(dc.encode(A, dc.Code(2, 1, 1, 8), stragglers=2))
    worker = holder(X, 1)
    cluster.client.run(flip_a_bit, X._shards.ref(0, 0, 1).key, workers=[worker])
    finer = kept(X.reencode(m=4))
    cluster.freeze(holder(X, 0))
    with pytest.warns(dc.CodedWarning, match="not checked"):
        assert finer.verify() == [worker]
