"""A first attempt runs on until another has finished, and a task's own faults get no backup."""

import functools
import os
import signal
import time
import uuid

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Event, KilledWorker, SchedulerPlugin, futures_of, get_worker, wait

import dask_coded as dc
from dask_coded.linalg import passes
from tests.support import clusters
from tests.support.clusters import until
from tests.support.effects import lines, note
from tests.support.matrices import assert_close, dense, lazy

A, B = lazy(1, (120, 90), (60, 90)), lazy(2, (90, 100), (90, 50))
EXPECTED = dense(1, (120, 90)) @ dense(2, (90, 100))
# The functions here log their runs only so that the tests can count them.
PURE = {"coded.pure-modules": ["tests.support.matrices", __name__]}


def _attempt(chunk, log, loser, block_id=None):
    """The attempts at one chunk wait to be let go. On a busy machine there may be a third."""
    if block_id == (0, 0):
        note(log, name := uuid.uuid4().hex)
        Event("loser" if lines(log).index(name) == loser else "winner").wait()
    return chunk


@pytest.mark.parametrize("winner", [0, 1])
@pytest.mark.parametrize("stage", ["input", "consumer"])
@pytest.mark.oldest
def test_either_attempt_may_win(stage, winner, tmp_path):
    with clusters.cluster(3) as cluster, cluster.settings(PURE):
        log, watcher = tmp_path / "log", cluster.watch()
        a = A.map_blocks(_attempt, log, 1 - winner, meta=A._meta) if stage == "input" else A
        c = dc.coded_matmul(a, B, chunks=(60, 50))
        c = c.map_blocks(_attempt, log, 1 - winner, meta=A._meta) if stage == "consumer" else c
        future = cluster.client.compute(c)
        until(lambda: len(lines(log)) >= 2)
        (key,) = (key for key in watcher.started if "attempt" in key[0] and key[1:] == (0, 0))
        assert watcher.started[key] == 1
        assert cluster.ask(lambda s: s.tasks[key].state) == "processing"

        Event("winner").set()
        assert_close(future.result(), EXPECTED)
        Event("loser").set()
        del future
        cluster.assert_clean()


def _hold_the_gil(chunk, log):
    import ctypes

    note(log, "began")
    ctypes.PyDLL(None).sleep(3)
    return chunk


def test_tasks_that_hold_the_gil_are_never_cancelled(tmp_path):
    with clusters.cluster(3) as cluster, cluster.settings(PURE):
        watcher, log = cluster.watch(), tmp_path / "log"
        a = lazy(1, (120, 90), (30, 90)).map_blocks(_hold_the_gil, log, meta=A._meta)
        assert_close(dc.coded_matmul(a, B, chunks=(30, 100)).compute(), EXPECTED)
        assert len(lines(log)) >= 4
        assert not [key for key in watcher.cancelled if "gil" in key[0]]


def _fill_memory(chunk, log):
    note(log)
    worker = get_worker()
    share = 0.87 * worker.memory_manager.memory_limit - worker.monitor.get_process_memory()
    ballast = np.ones(int(share), np.uint8)
    until(lambda: worker.status.name == "paused")
    time.sleep(2)
    return chunk * ballast[0]


def test_a_loader_that_pauses_its_worker_runs_once(tmp_path):
    with clusters.cluster(3, memory_limit="600MB") as cluster, cluster.settings(PURE):
        log = tmp_path / "log"
        a = lazy(1, (120, 90), -1).map_blocks(_fill_memory, log, meta=A._meta)
        assert_close(dc.coded_matmul(a, B).compute(), EXPECTED)
        assert lines(log) == ["ran"]
        cluster.assert_clean()


class _Deadly:
    """Ends its worker as the kernel does when memory runs out, once a second attempt has begun."""

    def __init__(self, log):
        self.log = log

    def __call__(self, chunk, block_id=None):
        return self * chunk if block_id == (0, 0) else chunk

    def __mul__(self, other):
        note(self.log)
        until(lambda: len(lines(self.log)) >= 2)
        os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("stage", ["input", "product"])
def test_a_deadly_task_kills_no_more_workers_than_in_dask(cluster, stage, tmp_path):
    deadly = _Deadly(tmp_path / "log")
    if stage == "input":
        c = dc.coded_matmul(A.map_blocks(deadly, meta=A._meta), B)
    else:
        # Dask counts no death against a task that has just lost an input, so all workers get them.
        a, b = (da.from_array(np.array(x, object), chunks=1) for x in ([[deadly], [1]], [[1]]))
        a, b = dask.persist(a, b)
        cluster.client.amm.stop()
        cluster.client.replicate([a, b])
        c = dc.coded_matmul(a, b, chunks=1, stragglers=2)
    with pytest.raises(KilledWorker), cluster.settings(PURE):
        c.compute()
    assert len(lines(deadly.log)) <= 1 + dask.config.get("distributed.scheduler.allowed-failures")


def test_a_tile_that_has_killed_too_many_workers_can_be_retried(cluster):
    watcher = cluster.watch()
    for _ in range(4):
        watcher.strike(cluster.kill, "coded-multiply", "processing")
    c = dc.coded_matmul(dense(1, (120, 90)), dense(2, (90, 100)), chunks=-1)
    (future,) = futures_of(c.persist())
    assert isinstance(future.exception(), KilledWorker)
    future.retry()
    assert_close(future.result(), EXPECTED)


def _dear(log, block_id=None):
    note(log, block_id)
    time.sleep(1.1)  # more than what counts as cheap
    return np.full((1, 2), block_id[0])


def _stalls_once(log, chunk):
    if not chunk.any():
        note(log, get_worker().address)
        if len(lines(log)) == 1:
            Event("end").wait()
    return chunk.sum()


@pytest.mark.parametrize("source", ["scattered", "dear"])
def test_a_stalled_step_is_backed_up_elsewhere_from_an_input_that_is_not_made_again(
    source, tmp_path
):
    loads, attempts = tmp_path / "loads", tmp_path / "attempts"
    patience = {"coded.patience": "0.4s", **PURE}
    with clusters.cluster(3, nthreads=2) as cluster, cluster.settings(patience):
        if source == "dear":
            a = da.map_blocks(_dear, loads, chunks=((1, 1, 1), (2,)), meta=A._meta).persist()
            wait(a)
        else:
            chunks = cluster.client.scatter([np.full((1, 2), n) for n in range(3)])
            a = da.concatenate([da.from_delayed(each, (1, 2), int) for each in chunks])
        watcher = cluster.watch()
        total = passes.folded(functools.partial(_stalls_once, attempts), lambda *x: sum(x), [a])
        assert total.compute() == 6
        Event("end").set()
        assert lines(attempts)[0] not in watcher.backed_up_on
        assert len(lines(loads)) == 3 * (source == "dear")


@pytest.mark.oldest
@pytest.mark.filterwarnings("ignore:A CodedArray on")
def test_an_input_that_is_made_again_with_other_values_ends_with_one_of_them():
    with clusters.cluster(2) as cluster, cluster.settings(PURE):
        client, frozen = cluster.client, cluster.workers[0]
        wait(X := dc.encode(A, dc.Code(2, 1, 1, 2), stragglers=0).persist())
        anew = dask.delayed(lambda: np.random.default_rng().random((90, 2)))()
        b = da.from_delayed(anew, (90, 2), float)
        wait(b := b.persist(workers=[frozen], allow_other_workers=True))

        cluster.freeze(frozen)
        watcher, future = cluster.watch(), client.compute(X @ b)
        until(lambda: watcher.finished["coded-multiply"])  # from a backup of b
        cluster.wake(frozen)
        assert_close(future.result(), dense(1, (120, 90)) @ b.compute())


def test_an_input_whose_copies_differ_is_made_once_more():
    def spoil(dask_worker):
        dask_worker.data[key] = dask_worker.data[key] + 1

    with clusters.cluster(2) as cluster, cluster.settings(clusters.PATIENT):
        client = cluster.client
        client.amm.stop()
        wait(X := dc.encode(A, dc.Code(2, 1, 1, 2), stragglers=0).persist())
        wait(b := B.rechunk(-1).persist())
        client.replicate(b)
        (key,) = (each.key for each in futures_of(b))
        client.run(spoil, workers=cluster.workers[:1])
        assert_close((X @ b).compute(), EXPECTED)


@pytest.mark.filterwarnings("ignore:A job is waiting")
def test_a_copy_that_was_in_use_when_its_backup_won_goes_afterwards():
    with clusters.cluster(2) as cluster, dc.protect(pure=True):
        client, (frozen, sound) = cluster.client, cluster.workers
        client.amm.stop()
        value = client.submit(uuid.uuid4, workers=[frozen], allow_other_workers=True)
        first = value.result()
        cluster.freeze(frozen)
        stuck = client.submit(str, value, workers=[frozen])
        assert client.submit(repr, value, workers=[sound]).result() != repr(first)
        cluster.wake(frozen)
        wait(stuck)
        until(lambda: list(client.who_has([value])[value.key]) == [sound])


def test_a_consumer_keeps_to_the_only_worker_with_its_resource():
    with clusters.cluster(2) as cluster:
        (special,) = cluster.add_workers(1, resources={"GPU": 1})
        c = dc.coded_matmul(A, B, chunks=-1).persist(workers=cluster.workers[:2])
        wait(c)
        cluster.freeze(special)
        until(lambda: cluster.phase(special) == "FROZEN")
        options = {"resources": {"GPU": 1}, "workers": [special], "allow_other_workers": True}
        future = cluster.client.submit(np.negative, *futures_of(c), **options)
        until(lambda: cluster.ask(lambda s: bool(s.workers[special].processing)))
        cluster.wake(special)
        assert_close(future.result(), -EXPECTED)


def _read(file):
    return np.load(file)


@pytest.mark.filterwarnings("ignore:A job is waiting")
def test_a_result_that_cannot_be_made_again_is_waited_for_and_kept(tmp_path):
    with clusters.cluster(3) as cluster, dc.protect(pure=True):
        file, watcher = tmp_path / "a.npy", cluster.watch()
        np.save(file, dense(1, (120, 90)))
        a = (da.from_delayed(dask.delayed(_read)(file), (120, 90), float) + 0).persist(
            optimize_graph=False
        )
        wait(a)
        file.unlink()
        ((holder,),) = cluster.client.who_has(a).values()
        cluster.freeze(holder)
        future = cluster.client.compute(dc.coded_matmul(a, B))

        def the_backup_has_failed(scheduler):
            return bool(scheduler.plugins["dask-coded"].backups.failures)

        until(lambda: watcher.started and cluster.ask(the_backup_has_failed))
        cluster.wake(holder)
        assert_close(future.result(), EXPECTED)
        assert_close((a + 1).compute(), dense(1, (120, 90)) + 1)


@pytest.mark.parametrize("stage", ["shuffle-barrier", "rechunk-transfer", "rechunk-merge"])
@pytest.mark.filterwarnings("ignore:A job is waiting")
def test_a_peer_to_peer_rechunk_is_left_to_dask(stage):
    with clusters.cluster(4) as cluster:
        watcher = cluster.watch()
        watcher.strike(cluster.freeze, stage, "processing")
        a = lazy(1, (120, 90), (120, 10)).rechunk((20, 90), method="p2p")
        future = cluster.client.compute(
            dc.coded_matmul(a, B, chunks=(20, 100)), optimize_graph=False
        )
        (victim,) = until(lambda: watcher.victims)
        until(lambda: cluster.phase(victim) == "FROZEN")
        cluster.wake(victim)
        assert_close(future.result(), EXPECTED)
        assert [n for key, n in watcher.started.items() if "barrier" in key] == [1]
        assert {n for key, n in watcher.started.items() if "transfer" in key[0]} == {1}


class _Restarter(SchedulerPlugin):
    """Gives a shuffle up as its last transfer finishes, as the loss of a worker would."""

    def __init__(self, scheduler):
        self.scheduler, self.has_struck = scheduler, False

    def transition(self, key, start, finish, *args, stimulus_id, **kwargs):
        barriers = [ts for ts in self.scheduler.tasks[key].dependents if "barrier" in str(ts.key)]
        if finish == "memory" and barriers and not barriers[0].waiting_on and not self.has_struck:
            self.has_struck, shuffles = True, self.scheduler.plugins["shuffle"]
            shuffle = shuffles.active_shuffles[barriers[0].key.rpartition("-")[2]]
            shuffles._fail_on_workers(shuffle, "a worker left")
            shuffles._clean_on_scheduler(shuffle.id, stimulus_id)


def test_transfers_that_outlive_their_shuffle_are_made_again():
    with clusters.cluster(3) as cluster:
        restarter = _Restarter(cluster.scheduler)
        cluster.ask(lambda s: s.add_plugin(restarter, name="restarter"))
        a = lazy(1, (120, 90), (120, 10)).rechunk((20, 90), method="p2p")
        assert_close(dc.coded_matmul(a, B, chunks=(20, 100)).compute(), EXPECTED)
        assert restarter.has_struck


@pytest.mark.filterwarnings("ignore:(A job is waiting|A CodedArray on)")
def test_a_stuck_job_leaves_room_for_the_next():
    with clusters.cluster(3) as cluster:
        code = dc.Code(2, 1, 1, 2)
        wait(X := dc.encode(A, code, stragglers=0, chunks=(10, 90)).persist())
        cluster.freeze(victim := min(cluster.client.who_has(X).values())[0])
        stuck = cluster.client.compute(X @ dense(2, (90, 100)))
        until(lambda: cluster.ask(lambda _: bool(cluster.plugin.any_k.tiles.window.weights)))
        assert_close(dc.coded_matmul(A, B, code=code).compute(), EXPECTED)
        cluster.wake(victim)
        assert_close(stuck.result(), EXPECTED)


def test_a_job_on_a_cluster_that_others_keep_busy():
    """No thread is ever idle, so the frozen worker's tasks must take their turn."""
    with clusters.cluster(3) as cluster:
        cluster.watch().strike(cluster.freeze, "coded-multiply", "processing")
        others = cluster.client.map(time.sleep, [0.2] * 1000, pure=False, priority=-10)
        assert_close(dc.coded_matmul(A, B).compute(), EXPECTED)
        assert any(future.status == "pending" for future in others[100:])


def _waits_the_first_time(log):
    note(log, get_worker().address)
    if len(lines(log)) == 1:
        Event("go").wait()
    return 7


@pytest.mark.filterwarnings("ignore:A job is waiting")
def test_a_beaten_attempt_that_reports_late_does_not_cost_its_worker_the_result(tmp_path):
    def hold_back(key, worker, **message):
        reports.append((key, worker, message))

    with clusters.cluster(2) as cluster, dc.protect(pure=True):
        client, handlers, reports = cluster.client, cluster.scheduler.stream_handlers, []
        value = client.submit(_waits_the_first_time, log := tmp_path / "log")
        (beaten,) = until(lambda: lines(log))

        # The first attempt ends, and its report is still on its way when its worker freezes.
        usual, handlers["task-finished"] = handlers["task-finished"], hold_back
        Event("go").set()
        ((key, worker, message),) = until(lambda: reports)
        cluster.freeze(beaten)
        handlers["task-finished"] = usual
        assert value.result() == 7

        reader = client.submit(abs, value, workers=[beaten])
        until(lambda: cluster.ask(lambda s: bool(s.workers[beaten].needs_what)))
        cluster.ask(lambda _: usual(key=key, worker=worker, **message))
        cluster.wake(beaten)
        assert reader.result() == 7
