"""`persist` keeps any collection as it is, and no fault changes a bit of it."""

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import Client, Event, futures_of, wait

import dask_coded as dc
from tests.support.clusters import PATIENT, pause, resume, until
from tests.support.collections import KINDS, as_array, assert_same_bits
from tests.support.effects import lines, note
from tests.support.faults import heard
from tests.support.matrices import assert_close, dense, lazy

A = dense(1, (240, 70))


def kept(x=None, **options):
    """By default, of scattered chunks, so that only parity can bring one back."""
    x = as_array(np.split(A, 8)) if x is None else x
    with dask.config.set(PATIENT):  # so that every worker gets its share
        wait(x := dc.persist(x, **{"stragglers": 1, **options}))
    return x


def holders(cluster, x):
    return [each[0] for _, each in sorted(cluster.client.who_has(futures_of(x)).items())]


def kill_at_once(cluster, *victims):
    for fault in cluster.freeze, cluster.kill:
        for victim in victims:
            fault(victim)
    cluster.wait_until_gone(*victims)


def until_it_can_lose(x, workers):
    until(lambda: dc.health(x).can_lose == workers and not dc.health(x).missing)


def test_every_kind_keeps_its_type_and_its_bits_through_two_deaths(shared):
    made = [make(np.random.default_rng(0)) for make in KINDS.values()]
    stored, expected = [kept(x) for x, _ in made], [whole for _, whole in made]
    assert list(map(type, stored)) == [type(x) for x, _ in made]
    del made
    until(lambda: [each.can_lose for each in dc.health().values()] == [1] * len(KINDS))
    until(lambda: shared.ask(lambda s: all(ts.run_spec for ts in s.tasks.values())))
    for victim in shared.workers[:2]:
        kill_at_once(shared, victim)
        for x in stored:
            until_it_can_lose(x, 1)
    for x, whole in zip(stored, expected):
        assert_same_bits(x.compute(), whole)
        with shared.settings(PATIENT):
            assert dc.verify(x) == []


@pytest.mark.oldest
@pytest.mark.deployed
def test_the_tolerance_is_there_when_wait_returns(shared):
    with shared.settings(PATIENT):
        x = kept(stragglers=2)
        assert dc.health(x) == dc.Health(2, 4, 0, 4, 0)
        assert sorted(holders(shared, x)) == sorted(shared.workers * 2)
        with heard() as messages:
            kill_at_once(shared, *shared.workers[:2])
            assert_same_bits(x.compute(), A)
            assert "on 2 workers can now lose 1 of them, not 2" in until(lambda: messages)[0]
        shared.add_workers(1)
        until_it_can_lose(x, 2)
    del x
    shared.assert_clean()


def test_it_takes_a_third_more_memory_on_four_workers_however_few_its_chunks(shared):
    x = kept(da.random.default_rng(0).random((3000, 1000), chunks=-1))
    assert x.chunks == ((750,) * 4, (1000,))
    until(lambda: shared.ask(lambda s: sum(w.nbytes for w in s.workers.values())) < 1.36 * x.nbytes)


def test_it_is_split_into_chunks_that_zarr_accepts(shared):
    assert kept(da.ones((3002, 1000), chunks=-1)).chunks[0] == (751, 751, 751, 749)


@pytest.mark.oldest
@pytest.mark.parametrize("fault", ["freeze", "slow"])
def test_a_job_needs_no_protect_and_the_second_copy_goes_again(shared, fault):
    x = kept()
    getattr(shared, fault)(victim := shared.workers[0])
    assert_close(x.mean(axis=0).compute(), A.mean(axis=0))
    if fault == "freeze":
        watcher = shared.watch()
        assert_close((x * x).sum(axis=1).compute(), (A * A).sum(axis=1))
        assert not watcher.starts("coded-rebuild")
    shared.wake(victim)
    until(lambda: {len(each) for each in shared.client.who_has(futures_of(x)).values()} == {1})
    assert holders(shared, x).count(victim) == 2


def test_a_worker_that_stays_frozen_is_replaced(shared):
    x = kept()
    with shared.settings({"coded.silence": "0.3s"}):
        shared.freeze(shared.workers[0])
        x.sum().compute()
        until(lambda: shared.phase(shared.workers[0]) == "FROZEN")  # a slow one still counts
        until_it_can_lose(x, 1)
    kill_at_once(shared, *shared.workers[:2])
    assert_same_bits(x.compute(), A)


@pytest.mark.parametrize("fault", ["freeze", "kill"])
@pytest.mark.parametrize("stage", ["coded-chunk", "coded-stripe", "coded-parity"])
def test_a_fault_while_it_is_made(shared, fault, stage):
    watcher = shared.watch()
    watcher.strike(getattr(shared, fault), stage, "processing", after=2 * (stage == "coded-chunk"))
    wait(x := dc.persist(lazy(1, A.shape, (30, 70)), stragglers=1))
    assert watcher.victims
    until(lambda: dc.health(x).can_lose == 1)
    assert_same_bits(x.compute(), A)


def test_parity_stops_waiting_for_a_frozen_worker_once_a_backup_has_moved_its_chunk(shared):
    def freeze_the_holder(maker):
        (chunk,) = shared.plugin.keeper.chunks.values()
        shared.freeze(chunk.home.address)

    shared.watch().strike(freeze_the_holder, "coded-stripe", "processing")
    wait(x := dc.persist(lazy(1, A.shape, A.shape), stragglers=1), 60)
    assert shared.frozen
    until_it_can_lose(x, 1)
    assert_same_bits(x.compute(), A)


def test_a_fault_during_a_rebuild(shared):
    x, watcher = kept(stragglers=2), shared.watch()
    watcher.strike(shared.freeze, "coded-rebuild", "processing")
    shared.kill(shared.workers[0])
    with heard():
        assert_same_bits(x.compute(), A)
        assert watcher.victims
        del x
        shared.assert_clean()


@pytest.mark.oldest
@pytest.mark.parametrize("source", ["intact", "changed", "scattered"])
def test_past_the_tolerance_the_source_is_read_again_and_checked(shared, source, tmp_path):
    store = zarr.open_array(tmp_path / "a", mode="w", shape=A.shape, chunks=(30, 70), dtype=float)
    store[:] = A
    x = kept(None if source == "scattered" else da.from_zarr(tmp_path / "a"))
    store[:] = A if source == "intact" else -A
    kill_at_once(shared, *shared.workers[:2])
    if source == "intact":
        assert_same_bits(x.compute(), A)
        until_it_can_lose(x, 1)
    else:
        cause = "gives other values" if source == "changed" else "is gone"
        with pytest.raises(dc.TooFewShardsError, match=f"2 shards are left and 3 .*{cause}"):
            x.compute()
        assert dc.health(x).can_lose == -1


def test_too_many_frozen_workers_are_named_and_waited_for(shared):
    x, victims = kept(), shared.workers[:2]
    with heard() as messages:
        for victim in victims:
            shared.freeze(victim)
        future = shared.client.compute(x.sum(axis=0))
        until(lambda: any(all(victim in each for victim in victims) for each in messages))
        shared.wake(victims[0])
        assert_close(future.result(), A.sum(axis=0))


def test_past_too_many_frozen_workers_a_harmless_source_is_read_and_leaves_nothing_behind(shared):
    x = kept(lazy(1, A.shape, (30, 70)))
    for victim in shared.workers[:2]:
        shared.freeze(victim)
    assert_close(x.sum(axis=0).compute(), A.sum(axis=0))
    for victim in shared.workers[:2]:
        shared.wake(victim)
    del x
    shared.assert_clean()


def test_a_function_that_fed_it_is_not_run_again_for_a_death_or_a_freeze(shared, tmp_path):
    def logged(chunk):
        note(tmp_path / "log")
        return chunk

    x = kept(lazy(1, A.shape, (30, 70)).map_blocks(logged, meta=A[:0]))
    kill_at_once(shared, shared.workers[0])
    until_it_can_lose(x, 1)
    shared.freeze(shared.workers[0])
    assert_same_bits(x.compute(), A)
    assert len(lines(tmp_path / "log")) == 8


def flip_a_bit(key, dask_worker):
    value = dask_worker.data[key]
    getattr(value, "parity", value).reshape(-1).view(np.uint8)[9] ^= 1


def test_a_changed_chunk_is_found_and_spoils_no_other(shared):
    x = kept(stragglers=2)
    key, (worker,) = min(shared.client.who_has(futures_of(x)).items())
    shared.client.run(flip_a_bit, key, workers=[worker])
    assert dc.verify(x) == [worker]
    with heard() as messages:
        wait(mended := dc.persist(x, stragglers=2))
        assert "has changed" in until(lambda: messages)[0]
    assert_same_bits(mended.compute(), A)
    kill_at_once(shared, next(each for each in shared.workers if each != worker))
    assert_same_bits(x[30:].compute(), A[30:])
    assert dc.verify(x) == [worker]


def test_verify_sees_damaged_parity_and_says_whom_it_could_not_ask(shared):
    x = kept()
    key, ts = shared.ask(lambda s: next(x for x in s.tasks.items() if "coded-parity" in x[0][0]))
    (worker,) = (ws.address for ws in ts.who_has)
    shared.client.run(flip_a_bit, key, workers=[worker])
    shared.freeze(frozen := next(each for each in shared.workers if each != worker))
    with pytest.warns(dc.CodedWarning, match=f"{frozen} did not answer"):
        assert dc.verify(x) == [worker]


def test_the_chunks_that_are_still_wanted_keep_their_tolerance_and_the_rest_are_freed(shared):
    futures = futures_of(kept())[:3]
    expected = shared.client.gather(futures)
    until(lambda: shared.ask(lambda _: len(shared.plugin.keeper.chunks)) == 3)
    kill_at_once(shared, shared.client.who_has(futures)[futures[0].key][0])
    for found, chunk in zip(shared.client.gather(futures), expected):
        assert_same_bits(found, chunk)


def test_it_lasts_as_long_as_a_job_that_reads_it(shared):
    go = dask.delayed(Event("go").wait)()
    future = shared.client.compute(kept() * da.from_delayed(go, (), bool))
    victim = until(lambda: shared.ask(lambda s: [w.address for w in s.running if not w.processing]))
    kill_at_once(shared, victim[0])
    Event("go").set()
    assert_same_bits(future.result(), A)


def test_what_was_made_from_it_is_computed_from_the_source_once_it_has_gone(shared):
    wait(y := (kept(lazy(1, A.shape, (30, 70))) + 1).persist())
    until(lambda: not shared.ask(lambda _: shared.plugin.keeper.groups))
    kill_at_once(shared, holders(shared, y)[0])
    assert_same_bits(y.compute(), A + 1)


def test_cancelling_it_or_its_source_leaves_nothing_behind(shared):
    wait(source := lazy(1, A.shape, (30, 70)).persist())
    x = kept(source)
    shared.client.cancel(source)
    assert_same_bits(x.compute(), A)
    shared.client.cancel(x, force=True)
    shared.assert_clean()


def test_it_goes_with_its_client(shared):
    with shared.settings(PATIENT):
        with Client(shared.client.scheduler.address):
            _x = kept(lazy(1, A.shape, (30, 70)))
            until(lambda: not shared.ask(lambda _: shared.plugin.keeper.is_busy))
        shared.assert_clean()


def test_persisting_it_again_does_not_end_the_wait_for_its_parity(shared):
    source, watcher = lazy(1, A.shape, (30, 70)), shared.watch()
    watcher.strike(shared.freeze, "coded-stripe", "processing")
    with shared.settings(PATIENT):
        first = dc.persist(source, stragglers=1)
        (victim,) = until(lambda: watcher.victims)
        again = dc.persist(source, stragglers=1)
        idle = shared.add_workers(1)
        shared.client.submit(abs, -1, workers=idle).result()  # by now it would have heard
        assert {each.status for each in futures_of([first, again])} == {"pending"}
        shared.wake(victim)
        wait(again)


def test_a_source_that_fails_gives_its_own_error(shared):
    def load(chunk, block_id=None):
        return chunk + 1 // block_id[0]

    x = kept(da.zeros(8, chunks=1).map_blocks(load, dtype=float))
    assert x[1:].sum().compute() == 1
    with pytest.raises(ZeroDivisionError):
        x.compute()


@pytest.mark.oldest
def test_retiring_workers_costs_no_tolerance_down_to_two_and_no_data_down_to_one(shared):
    x = kept()
    with shared.settings(PATIENT), heard():
        for left in 3, 2, 1:
            shared.client.retire_workers([victim := shared.workers[0]])
            shared.wait_until_gone(victim)
            shared.kill(victim)
            assert dc.health(x).can_lose == min(1, left - 1)
            assert_same_bits(x.compute(), A)


def test_dasks_memory_tools_leave_each_chunk_at_its_home(shared):
    x, client = kept(), shared.client
    before = client.who_has(futures_of(x))
    client.run(pause, workers=shared.workers[:1])
    assert_close(x.sum(axis=0).compute(), A.sum(axis=0))
    client.run(resume)
    with shared.settings(PATIENT):
        for copies in 3, 1, 2:
            client.replicate(x, n=copies)
            assert dc.health(x).can_lose == 1
    client.amm.run_once()
    until(lambda: client.who_has(futures_of(x)) == before)


def test_restrictions_narrow_the_workers(shared):
    chosen = shared.add_workers(3, resources={"GPU": 1})
    x = kept(lazy(1, A.shape, (30, 70)), resources={"GPU": 1})
    assert shared.ask(lambda s: {a for a, w in s.workers.items() if w.has_what}) == set(chosen)
    kill_at_once(shared, chosen[0])
    assert_same_bits(x.compute(), A)
    assert set(holders(shared, x)) <= set(chosen[1:])


def test_it_is_kept_again_when_it_is_used_after_uninstall(shared):
    x = kept()
    with pytest.warns(dc.CodedWarning, match="8 stored chunks"):
        dc.uninstall(shared.client)
    until_it_can_lose(x, 1)
    kill_at_once(shared, shared.workers[0])
    assert_same_bits(x.compute(), A)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dc.persist(A), "not a ndarray"),
        (lambda: dc.persist(da.ones(3), stragglers=-1), "at least 0"),
        (lambda: dc.persist(da.ones(3), stragglers=4), "cannot spare 4"),
        (lambda: dc.persist(da.ones(3), hosts=1), "1 host, which cannot spare 1"),
        (lambda: dc.health(A), "not kept on a cluster"),
        (lambda: dc.verify(da.ones(3).persist()), "no chunks that have parity"),
    ],
)
def test_bad_input(shared, call, message):
    with pytest.raises(dc.CodedError, match=message):
        call()
