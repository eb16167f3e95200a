"""The record follows workers and stored data. A worker is retired only if that harms nothing."""

import os
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from distributed import Event, wait

import dask_coded as dc
from tests.support.clusters import until

pytestmark = pytest.mark.filterwarnings("ignore::dask_coded.CodedWarning")

VALUES = np.random.default_rng(0).random((64, 8))
# With such patience, a busy test machine makes no worker look slow.
QUICK = {"coded.retire-after": "100ms", "coded.patience": "60s"}


def state_of(address):
    return next((each for each in dc.status().workers if each.address == address), None)


def note_on(address):
    return (found := state_of(address)) and found.note


def events(cluster, action):
    return [each for _, each in cluster.client.get_events("coded") if each["action"] == action]


def ones_scattered_to(cluster, worker):
    return cluster.client.scatter(np.ones(3), workers=[worker], hash=False)


def test_stored_data_is_listed_and_is_safe_elsewhere_before_its_worker_is_retired(shared):
    a = da.from_array(VALUES, (8, 8))
    wait([kept := dc.persist(a, stragglers=1), X := dc.encode(a, dc.Code(2, 1, 1, 4)).persist()])

    def stored():
        return sorted(dc.status().stored, key=lambda each: each.name.startswith("coded-shard"))

    until(lambda: [each.state for each in stored()] == ["safe", "safe"])
    chunks, shards = stored()
    assert (chunks.owners, chunks.tolerance, chunks.missing) == ((shared.client.id,), 1, 0)
    assert VALUES.nbytes < chunks.nbytes < 2 * VALUES.nbytes
    assert (chunks.can_lose, shards.can_lose) == (dc.health(kept).can_lose, X.health().can_lose)

    first, second, *_ = shared.workers
    shared.freeze(first)
    until(lambda: [each.state for each in stored()] == ["repairing", "repairing"])
    assert all(0 < each.missing < each.pieces for each in stored())
    assert "Stored data: 2 of 2 repairing. Nothing is lost" in repr(dc.status())
    with shared.settings(QUICK):
        shared.wait_until_gone(first)
        removals = [x for _, x in shared.client.get_events(first) if x["action"] == "remove-worker"]
        lost = removals[0]["lost-computed-tasks"], removals[0]["lost-scattered-tasks"]
        assert [key for keys in lost for key in keys if not key[0].startswith("coded-shard")] == []
        shared.kill(first)
        until(lambda: stored()[0].state == "safe" and not stored()[1].missing)
        np.testing.assert_array_equal(kept.compute(), VALUES)
        np.testing.assert_allclose(X.compute(), VALUES)

        shared.freeze(second)
        until(lambda: "`coded.retire-share` allows no more" in note_on(second))
    assert dc.status().retired == 1
    told = [each["state"] for each in events(shared, "stored") if each["name"] == chunks.name]
    assert (told[0], "repairing" in told) == ("safe", True)


def _write(path):
    with Path(path).open("a") as file:
        print(os.getpid(), file=file)
    Event("go").wait()


def test_a_worker_stays_if_retiring_it_would_repeat_an_effect_or_lose_data(shared, tmp_path):
    path, client = tmp_path / "writes", shared.client
    with dc.protect():
        write = client.submit(_write, str(path))
    pid = int(until(lambda: path.exists() and path.read_text()))
    (writer,) = (address for address in shared.workers if shared.pids[address] == pid)
    holder = next(address for address in shared.workers if address != writer)
    data = ones_scattered_to(shared, holder)
    shared.freeze(writer)
    shared.freeze(holder)
    until(lambda: {state_of(each).state for each in (writer, holder)} == {"frozen"})
    with shared.settings(QUICK):
        until(lambda: "a task that may not run again" in note_on(writer))
        until(lambda: "the only copy of data" in note_on(holder))
    (waiting,) = until(lambda: dc.status().waits)
    assert (waiting.function.rpartition(".")[2], waiting.tasks) == ("_write", 1)
    shared.wake(writer)
    shared.wake(holder)
    Event("go").set()
    write.result()
    assert path.read_text().split() == [str(pid)]
    assert data.result().sum() == 3
    assert dc.status().retired == 0


def test_a_slow_worker_hands_over_its_data_and_is_retired(shared):
    victim = shared.workers[0]
    data = ones_scattered_to(shared, victim)
    with shared.settings({"coded.silence": "60s"}), dc.protect():
        job = shared.client.submit(lambda: Event("go").wait(), workers=shared.workers[1:])
        shared.slow(victim, share=0.05)
        until(lambda: state_of(victim).state == "slow")
        with shared.settings({"coded.retire-after": "100ms"}):
            shared.wait_until_gone(victim)
    Event("go").set()
    job.result()
    shared.kill(victim)
    assert data.result().sum() == 3


def test_a_cluster_whose_workers_are_all_frozen_says_so(shared):
    assert {each.state for each in dc.status().workers} == {"healthy"}
    with shared.settings({"coded.silence": "100ms"}):
        for worker in shared.workers:
            shared.freeze(worker)
        until(lambda: "Workers: 4 frozen, of 4." in repr(dc.status()))


@pytest.mark.parametrize(
    ("name", "value"), [("coded.retire-after", "soon"), ("coded.retire-share", 2)]
)
def test_a_bad_setting_is_announced(shared, name, value):
    with shared.settings({**QUICK, name: value}):
        dc.status()
        until(
            lambda: any(f"`{name}` is {value!r}" in x["message"] for x in events(shared, "setting"))
        )


def test_status_says_what_it_needs(shared):
    with pytest.raises(TypeError, match=r"pass `Client\(address\)`"):
        dc.status(shared.client.scheduler.address)
    with shared.settings({"scheduler": "sync"}), pytest.raises(ValueError, match="Only a cluster"):
        dc.status()
    with shared.settings({"coded.plugin": False}), pytest.raises(dc.CodedError, match="is false"):
        dc.status()
