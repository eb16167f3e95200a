"""A protected graph keeps its small, dear results, so that a late fault redoes little of it."""

import time
from collections import Counter
from pathlib import Path

import dask
import numpy as np
import pytest
from distributed import Event, get_worker, wait

import dask_coded as dc
from dask_coded.backups.rescue import checkpoints
from tests.support import clusters
from tests.support.clusters import PATIENT, until

PARTS = 12


def _part(number, log, size=1):
    with log.open("a") as file:
        print(number, get_worker().address, file=file)
    time.sleep(0.12)  # enough to be worth keeping
    return np.full(size, number)


def _total(parts):
    return sum(each[0] for each in parts)


def _finish(total):
    Event("summed").set()
    Event("go").wait()
    return total


def started(cluster, log, **options):
    """Every part has been read, and only the last task is left."""
    parts = [dask.delayed(_part)(number, log, **options) for number in range(PARTS)]
    total = dask.delayed(_total)(parts, dask_key_name="total")
    with dc.protect(pure=True):
        future = cluster.client.compute(dask.delayed(_finish)(total), optimize_graph=False)
    Event("summed").wait()
    return future


def kept(cluster):
    return cluster.ask(lambda s: sum("part" in k and bool(ts.who_has) for k, ts in s.tasks.items()))


def runs(log):
    return [line.split() for line in log.read_text().splitlines()]


@pytest.mark.oldest
@pytest.mark.parametrize("fault", ["freeze", "kill"])
def test_only_the_lost_workers_share_is_done_again(fault, tmp_path):
    with clusters.cluster(4) as cluster:
        with cluster.settings(PATIENT):
            future = started(cluster, log := tmp_path / "log")
        (victim,) = cluster.ask(lambda s: [ws.address for ws in s.tasks["total"].who_has])
        lost = {number for number, worker in runs(log) if worker == victim}
        getattr(cluster, fault)(victim)
        Event("go").set()
        assert future.result() == sum(range(PARTS))
        counts = Counter(number for number, _ in runs(log))
        again = {number for number, count in counts.items() if count > 1}
        assert lost <= again < counts.keys()  # a busy machine may add a backup or two
        until(lambda: not kept(cluster))


@pytest.mark.oldest
def test_only_first_copies_stay_and_none_is_made_again_for_its_own_sake(tmp_path):
    def holders(s):
        return sorted(ws.address for k in s.tasks if "part" in k for ws in s.tasks[k].who_has)

    with clusters.cluster(4) as cluster, cluster.settings(PATIENT):
        future = started(cluster, log := tmp_path / "log")
        (reader,) = cluster.ask(lambda s: [ws.address for ws in s.tasks["total"].who_has])
        others = [worker for worker in cluster.workers if worker != reader]
        # Dask drops the copy on the fullest worker.
        ballast = cluster.client.scatter([np.ones(10**7) + n for n in range(3)], workers=others)
        until(lambda: cluster.ask(holders) == sorted(worker for _, worker in runs(log)))
        del ballast

        watcher, victim = cluster.watch(), next(x for _, x in runs(log) if x != reader)
        cluster.kill(victim)
        cluster.wait_until_gone(victim)
        Event("go").set()
        wait(future)
        assert not watcher.started


@pytest.mark.oldest
def test_a_source_can_be_cancelled_just_after_its_job_is_dropped(tmp_path):
    with clusters.cluster(2) as cluster, cluster.settings(PATIENT):
        client, other = cluster.client, cluster.client.submit(abs, -1)
        source = client.submit(Path, str(tmp_path / "log"))
        future = started(cluster, dask.delayed(lambda log: log)(source))
        messages = [
            {"op": "client-releases-keys", "keys": [future.key]},
            {"op": "cancel-keys", "keys": [source.key], "force": False, "reason": "", "msg": ""},
        ]
        client.sync(_send_together, client, messages)
        until(source.cancelled)
        Event("go").set()
        assert client.submit(abs, other).result() == 1


async def _send_together(client, messages):
    client.scheduler_comm.send(*({**each, "client": client.id} for each in messages))


def test_they_go_when_the_job_is_cancelled(tmp_path):
    with clusters.cluster(4) as cluster, cluster.settings(PATIENT):
        future = started(cluster, tmp_path / "log")
        assert kept(cluster) == PARTS
        future.cancel()
        cluster.assert_clean()
        Event("go").set()


def test_they_take_a_fiftieth_of_a_workers_memory(tmp_path):
    with clusters.cluster(1) as cluster, cluster.settings(PATIENT):
        (ws,) = cluster.scheduler.workers.values()
        ws.memory_limit = 200_000_000  # as the scheduler sees it, so that the worker spills nothing
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(checkpoints, "_UNMANAGED_SHARE", 100)
            future = started(cluster, tmp_path / "log", size=110_000)
            until(lambda: kept(cluster) == 4)
        until(lambda: not kept(cluster))  # the worker's own modules are unmanaged memory
        Event("go").set()
        assert future.result() == sum(range(PARTS))


@pytest.mark.parametrize(
    ("typename", "nbytes", "seconds", "worth"),
    [
        ("pandas.core.frame.DataFrame", 300_000, 0.2, True),
        ("tuple", 100, 0.2, True),
        ("generator", 200, 0.2, False),
        ("numpy.ndarray", 8, 0.01, False),
        ("numpy.ndarray", 100_000_000, 1, False),
        ("sklearn.ensemble._forest.RandomForestClassifier", 56, 60, False),
    ],
)
def test_what_is_worth_keeping(typename, nbytes, seconds, worth):
    assert checkpoints._is_worth_keeping(typename, nbytes, seconds) == worth
