"""The plugin shares a scheduler with other people's work."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from distributed import Client, Event, Scheduler, futures_of, wait

import dask_coded as dc
from dask_coded.matmul.any_k import tile_state
from tests.support import clusters
from tests.support.clusters import PATIENT, until
from tests.support.faults import heard
from tests.support.matrices import assert_close, dense, lazy

A, B = lazy(1, (120, 90), (60, 90)), lazy(2, (90, 100), (90, 50))
EXPECTED = dense(1, (120, 90)) @ dense(2, (90, 100))
CODE = dc.Code(2, 1, 1, 4)


def test_unrelated_work_on_a_frozen_worker_is_left_alone(cluster):
    client, victim, watcher = cluster.client, cluster.workers[0], cluster.watch()
    loosely = {"workers": [victim], "allow_other_workers": True}
    done = client.submit(abs, -1, key="done", **loosely)
    wait(done)
    go = Event()
    running = client.map(lambda _: go.wait(), range(8), key="running")
    until(lambda: cluster.ask(lambda s: all(ws.processing for ws in s.workers.values())))
    cluster.add_workers(4)
    cluster.freeze(victim)

    assert_close(dc.coded_matmul(A, B, code=CODE).compute(), EXPECTED)
    until(lambda: cluster.phase(victim) == "FROZEN" or not dc.coded_matmul(A, B).compute().size)
    cluster.wake(victim)
    go.set()
    wait(running)
    assert {watcher.started[future.key] for future in (done, *running)} == {1}


class _Counter:
    def next(self):
        return 1


def test_calls_that_are_not_ours_wait_for_a_frozen_worker():
    with clusters.cluster(3) as cluster, ThreadPoolExecutor() as threads:
        client, c = cluster.client, dc.coded_matmul(A, B, chunks=-1).persist()
        wait(c)
        ((victim,),) = client.who_has(c).values()
        actor = client.submit(_Counter, actor=True, workers=[victim]).result()
        cluster.freeze(victim)
        calls = [
            threads.submit(lambda: client.run(abs, -1)[victim]),
            threads.submit(lambda: actor.next().result()),
            threads.submit(lambda: client.scatter(1, workers=[victim]).result()),
        ]
        assert_close(client.gather(futures_of(c))[0], EXPECTED)
        assert cluster.ask(lambda s: {ws.status.name for ws in s.workers.values()}) == {"running"}
        assert not any(call.done() for call in calls)
        cluster.wake(victim)
        assert [call.result() for call in calls] == [1, 1, 1]


def test_the_plugin_sleeps_when_no_coded_job_runs(cluster, monkeypatch):
    monkeypatch.setattr("dask_coded.plugin.scheduler_plugin._LINGER_SECONDS", 0.5)
    watcher = cluster.watch()
    watcher.strike(cluster.freeze, "load", "processing")
    assert_close(dc.coded_matmul(A, B).compute(), EXPECTED)
    until(lambda: cluster.ask(lambda s: cluster.plugin._timer is None and len(s.running) == 8))
    awake = set(cluster.workers) - set(watcher.victims)
    assert cluster.client.submit(abs, -1, workers=list(awake)).result() == 1
    assert cluster.ask(lambda _: cluster.plugin._timer is None)


class Unreadable(Exception):
    pass


def _fail_while(chunk, flag):
    if flag.exists():
        raise Unreadable("the disk is on fire")
    return chunk


@pytest.mark.parametrize("how", ["plain", "coded", "lazy shards", "persisted shards"])
def test_an_exception_arrives_as_itself_and_can_be_retried(cluster, how, tmp_path):
    flag = tmp_path / "broken"
    flag.touch()
    a = A.map_blocks(_fail_while, flag, meta=np.empty((0, 0)))

    def product():
        if "shards" in how:
            X = dc.encode(a)
            return (X.persist() if how == "persisted shards" else X) @ B
        return dc.coded_matmul(a, B, code=CODE if how == "coded" else None)

    with pytest.raises(Unreadable, match="on fire"):
        product().compute()
    cluster.assert_clean()
    flag.unlink()
    assert_close(product().compute(), EXPECTED)


def test_an_exception_in_every_product_arrives_as_itself(cluster):
    c = dc.coded_matmul(np.array([[None]]), np.array([[1]], dtype=object))
    with pytest.raises(TypeError, match="NoneType"):
        c.compute()
    cluster.assert_clean()


@pytest.mark.parametrize("stage", ["load", "coded-encode", "coded-multiply", "coded-decode"])
def test_cancelling_leaves_nothing_behind(cluster, stage):
    watcher = cluster.watch()
    watcher.strike(cluster.freeze, stage, "processing")
    with cluster.settings(PATIENT):
        future = cluster.client.compute(dc.coded_matmul(A, B, code=CODE, chunks=30))
        until(lambda: watcher.victims)
        future.cancel()
        cluster.assert_clean()


def test_a_product_whose_last_input_arrives_with_the_cancellation_is_forgotten(
    cluster, monkeypatch
):
    scheduler, cancelled = cluster.scheduler, []

    def finished(key, **message):
        ts = scheduler.tasks.get(key)
        waiters = (ts and ts.waiters) or ()
        if any(t.prefix.name == "coded-multiply" and t.waiting_on == {ts} for t in waiters):
            cancelled.extend(each.key for each in scheduler.clients[cluster.client.id].wants_what)
            scheduler.client_releases_keys(cancelled, cluster.client.id)
        scheduler.handle_task_finished(key, **message)

    monkeypatch.setitem(scheduler.stream_handlers, "task-finished", finished)
    future = cluster.client.compute(dc.coded_matmul(A, B, code=CODE, chunks=30))
    until(lambda: future.key in cancelled)
    cluster.assert_clean()


@pytest.mark.oldest
def test_a_second_client_shares_a_job_and_may_leave(cluster):
    c = dc.coded_matmul(A, B, code=CODE, chunks=30)
    with Client(cluster.scheduler.address, set_as_default=False) as other:
        theirs = other.persist([c, dc.encode(A)])
        until(lambda: cluster.ask(lambda s: s.tasks))
        ours = cluster.client.compute(c)
    assert_close(ours.result(), EXPECTED)
    del ours, theirs
    cluster.assert_clean()


def test_a_users_restrictions_are_kept(cluster):
    allowed = set(cluster.workers[:2])
    c = cluster.client.persist(dc.coded_matmul(A, B, code=CODE, chunks=30), workers=list(allowed))
    assert_close(c.compute(), EXPECTED)
    assert {
        holder for holders in cluster.client.who_has(c).values() for holder in holders
    } <= allowed


def test_a_fault_in_the_plugin_fails_only_the_coded_job(cluster, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(tile_state, "enough", lambda *_: 1 / 0)
        with pytest.raises(dc.CodedError, match=r"plugin.*ZeroDivisionError"):
            dc.coded_matmul(A, B, code=CODE).compute()
        assert_close((A @ B).compute(), EXPECTED)
    cluster.plugin.faults = 0
    cluster.assert_clean()
    assert_close(dc.coded_matmul(A, B, code=CODE).compute(), EXPECTED)


def _remove_a_name(monkeypatch):
    monkeypatch.delattr(Scheduler, "request_acquire_replicas")
    return "Scheduler.request_acquire_replicas"


def _change_a_signature(monkeypatch):
    theirs = Scheduler.valid_workers
    monkeypatch.setattr(Scheduler, "valid_workers", lambda self, task: theirs(self, task))
    return "Scheduler.valid_workers(ts)"


@pytest.mark.parametrize("change", [_remove_a_name, _change_a_signature])
def test_an_unknown_release_gives_right_products_and_one_warning(monkeypatch, change):
    name = change(monkeypatch)
    with clusters.cluster(4) as cluster, pytest.warns(dc.CodedWarning) as caught:  # noqa: PT031
        watcher = cluster.watch()
        assert_close(dc.coded_matmul(A, B, code=CODE).compute(), EXPECTED)
        assert_close((dc.encode(A, CODE).persist() @ B).compute(), EXPECTED)
    (message,) = (str(each.message) for each in caught if each.category is dc.CodedWarning)
    assert name in message
    assert watcher.decoded_from == {CODE.shards}


def _rename_a_parameter(dask_worker):
    theirs = type(dask_worker).gather_dep
    type(dask_worker).gather_dep = lambda self, source, *rest, **more: theirs(
        self, source, *rest, **more
    )


def test_so_does_one_on_the_workers():
    with clusters.cluster(4) as cluster, heard() as messages:
        cluster.client.run(_rename_a_parameter)
        for _ in range(2):
            assert_close(dc.coded_matmul(A, B, code=CODE).compute(), EXPECTED)
    (message,) = messages
    assert "on the workers, this release of distributed lacks Worker.gather_dep" in message


def test_importing_the_package_patches_nothing():
    program = (
        "from distributed import Client; before = dict(vars(Client)); import dask_coded as dc; "
        "[getattr(dc, name) for name in dc.__all__]; assert dict(vars(Client)) == before"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_consumers_that_wait_for_a_resource_cost_the_scheduler_nothing():
    with clusters.cluster(2) as cluster:
        c = dc.coded_matmul(A, B, chunks=-1).persist()
        wait(c)
        waiting = cluster.client.map(np.add, futures_of(c) * 20, range(20), resources={"GPU": 1})
        until(lambda: cluster.ask(lambda s: len(s.unrunnable)) == 20)

        def state(scheduler):
            return scheduler.transition_counter, cluster.plugin._next_search

        transitions, search = cluster.ask(state)
        until(lambda: cluster.ask(state)[1] > search)
        assert cluster.ask(state)[0] == transitions
        cluster.add_workers(1, resources={"GPU": 1})
        assert_close(waiting[3].result(), EXPECTED + 3)
