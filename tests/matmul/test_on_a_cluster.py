"""Single products on a cluster: they finish despite workers, and behave as any dask array does."""

import dask
import dask.array as da
import pytest
from distributed import wait

import dask_coded as dc
from tests.support import clusters
from tests.support.clusters import PATIENT, until
from tests.support.matrices import assert_close, dense, lazy

A, B = lazy(1, (120, 90), (60, 90)), lazy(2, (90, 100), (90, 50))
EXPECTED = dense(1, (120, 90)) @ dense(2, (90, 100))
PROTECTIONS = [
    pytest.param({"stragglers": 2}, marks=pytest.mark.oldest),
    pytest.param({"code": dc.Code(3, 2, 1, 8)}, marks=pytest.mark.oldest),
    {"code": dc.Code(2, 1, 2, 8)},
]
CODE = dc.Code(3, 2, 1, 8)


def product(**options):
    return dc.coded_matmul(A, B, chunks=(60, 50), **options)


@pytest.mark.parametrize("options", PROTECTIONS, ids=str)
@pytest.mark.parametrize("fault", ["frozen before", "frozen during", "killed"])
def test_two_workers_may_fail(cluster, options, fault):
    watcher = cluster.watch()
    for after in (0, 2):
        if fault == "frozen before":
            cluster.freeze(cluster.workers[after])
        else:
            strike = cluster.kill if fault == "killed" else cluster.freeze
            watcher.strike(strike, "coded-multiply", "processing", after)
    assert_close(product(**options).compute(), EXPECTED)
    assert len(watcher.victims) == (0 if fault == "frozen before" else 2)
    assert watcher.decoded_from == ({options["code"].threshold} if "code" in options else set())
    cluster.assert_clean()


@pytest.mark.oldest
def test_a_healthy_cluster_runs_only_the_threshold(cluster):
    with cluster.settings(PATIENT):
        for code in CODE, dc.Code.matdot(3, 8):
            watcher = cluster.watch()
            assert_close(product(code=code).compute(), EXPECTED)
            tiles = watcher.finished["coded-decode"]
            assert watcher.starts("coded-multiply") == code.threshold * tiles > 0
            cluster.assert_clean()


def test_a_worker_encodes_all_of_a_tiles_shards_before_it_multiplies():
    with clusters.cluster(1):
        c = dc.coded_matmul(A, B, chunks=-1, code=dc.Code(3, 2, 1, 6))
        assert_close(c.compute(), EXPECTED)
        runs = sorted(dc.report(c)._runs, key=lambda run: run.start)
    products = [run.is_product for run in runs if "decode" not in run.key[0]]
    assert products == sorted(products)
    assert sum(products) == 6


def test_a_slice_computes_only_its_tiles(cluster):
    watcher = cluster.watch()
    assert_close(product(code=CODE)[:10, -10:].compute(), EXPECTED[:10, -10:])
    assert {key[1:3] for key in watcher.started if "multiply" in key[0]} == {(0, 1)}
    cluster.assert_clean()


@pytest.mark.parametrize("code", [None, CODE], ids=str)
def test_the_result_composes(cluster, code, tmp_path):
    c = product(code=code)
    assert_close((c + 1).sum().compute(), (EXPECTED + 1).sum())
    assert_close(dc.coded_matmul(c, c.T, code=code).compute(), EXPECTED @ EXPECTED.T)
    for result in dask.compute(c, c + 0):
        assert_close(result, EXPECTED)
    c.to_zarr(tmp_path / "c.zarr")
    assert_close(da.from_zarr(tmp_path / "c.zarr").compute(), EXPECTED)
    kept = c.persist()
    assert_close(c.compute(), EXPECTED)  # the same graph again, while it is live
    assert_close((kept * 2).compute(), 2 * EXPECTED)
    del kept
    cluster.assert_clean()


def test_a_graph_that_is_older_than_the_client_is_protected():
    c = product(stragglers=2)
    with clusters.cluster(8) as cluster:
        cluster.watch().strike(cluster.freeze, "coded-multiply", "processing")
        assert_close(c.compute(), EXPECTED)
        cluster.assert_clean()


@pytest.mark.parametrize("fault", ["freeze", "kill"])
def test_a_persisted_result_is_computed_again(cluster, fault):
    c = product(code=CODE).persist()
    wait(c)
    watcher = cluster.watch()
    getattr(cluster, fault)(next(iter(cluster.client.who_has(c).values()))[0])
    assert_close(c.compute(), EXPECTED)
    assert watcher.decoded_from == {CODE.threshold}
    del c
    cluster.assert_clean()


def _other_at_each_reading(log):
    with log.open("a") as file:
        file.write(".")
        return dense(file.tell(), (4, 1))


def test_products_of_two_readings_of_a_chunk_are_never_mixed(tmp_path):
    """One product is made from the first reading, which is then lost. The other needs a second."""
    with dask.config.set(PATIENT), clusters.cluster(3) as cluster:
        client, a, log = cluster.client, dense(0, (6, 4)), tmp_path / "readings"
        X = dc.encode(a, dc.Code(2, 1, 1, 3)).persist()
        wait(X)
        until(lambda: X.health().can_lose == 1)
        (reader, _), key, watcher = cluster.add_workers(2), ("reading", 0, 0), cluster.watch()
        loosely = {"workers": [reader], "allow_other_workers": True}
        reading = client.submit(_other_at_each_reading, log, key=key, **loosely)
        wait(reading)
        watcher.strike(cluster.freeze, "coded-multiply", "processing", after=1)
        result = client.compute(X @ da.Array({key: reading}, "reading", ((4,), (1,)), float))
        until(lambda: watcher.finished["coded-multiply"] == 1 and watcher.victims)

        def only_the_reader_has_it(s):
            """Drop other copies, as Dask's memory manager does."""
            for worker in {ws.address for ws in s.tasks[key].who_has} - {reader}:
                s.request_remove_replicas(worker, [key], stimulus_id="test")
            return len(s.tasks[key].who_has) == 1

        until(lambda: cluster.ask(only_the_reader_has_it))
        for worker in reader, *watcher.victims:
            cluster.kill(worker)
            cluster.wait_until_gone(worker)
        assert_close(result.result(), a @ dense(2, (4, 1)))
        assert log.read_text() == ".."


def test_more_stragglers_than_workers_are_refused(cluster):
    with pytest.raises(dc.CodedError, match="8 workers cannot spare 8"):
        product(stragglers=8)


def test_tiles_that_lose_their_source_make_room_for_it():
    with clusters.cluster(2) as cluster:
        c = dc.coded_matmul(A, B, chunks=-1).persist()
        wait(c)
        (victim,) = next(iter(cluster.client.who_has(c).values()))
        cluster.freeze(victim)
        d = dense(3, (100, 12))
        assert_close(dc.coded_matmul(c, d, chunks=(-1, 1)).compute(), EXPECTED @ d)


def test_tensordot_asks_nothing_of_a_frozen_worker(cluster):
    a, b = lazy(1, (40, 240), (40, 20)).reshape(40, 12, 20), dense(2, (12, 20))
    cluster.freeze(cluster.workers[0])
    c = dc.coded_tensordot(a.rechunk((40, 12, 1), method="tasks"), b)
    assert not [name for name in c.dask.layers if "p2p" in name]
    assert_close(c.compute(), dense(1, (40, 240)) @ b.ravel())
