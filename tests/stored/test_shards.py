"""Persisted shards: they serve products, change code in place, and outlive workers and source."""

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Event, futures_of, wait

import dask_coded as dc
from dask_coded.plugin import queries
from tests.support.clusters import PATIENT, until
from tests.support.matrices import assert_close, dense, lazy

# The scheduler warns the client whenever lost workers have lowered an array's tolerance.
pytestmark = pytest.mark.filterwarnings(
    "ignore:(A CodedArray|Stored data) on:dask_coded.CodedWarning"
)

SHAPE, CODE = (600, 300), dc.Code(6, 1, 1, 8)
MATRIX, W, R = dense(1, SHAPE), dense(2, 300), dense(3, 600)


def persisted(array):
    array = array.persist()
    wait(array)
    return array


def encoded(source=None, **options):
    source = lazy(1, SHAPE, 300) if source is None else source
    options = {"code": CODE, "stragglers": 2, "chunks": 300, **options}
    with dask.config.set(PATIENT):  # so that every worker counts for the code
        return persisted(dc.encode(source, **options))


def assert_serves(X, matrix=MATRIX):
    assert_close((X @ W).compute(), matrix @ W)
    assert_close((X.T @ R).compute(), matrix.T @ R)
    assert_close(X.compute(), matrix)


def until_it_can_lose(X, workers):
    """A heartbeat that a busy machine delays counts as a loss for a moment."""
    until(lambda: X.health().can_lose == workers)


def kill_two(cluster):
    victims = cluster.workers[:2]
    for victim in victims:
        cluster.kill(victim)
    return victims


def bytes_received(cluster):
    totals = cluster.client.run(
        lambda dask_worker: sum(e["total"] for e in dask_worker.transfer_incoming_log)
    )
    return sum(totals.values())


def bytes_held(cluster):
    return cluster.ask(lambda s: sum(ws.nbytes for ws in s.workers.values()))


@pytest.mark.oldest
def test_one_small_encoding_serves_both_products_with_two_workers_frozen(cluster):
    X = encoded()
    until(lambda: MATRIX.nbytes < bytes_held(cluster) <= 1.4 * MATRIX.nbytes)
    until_it_can_lose(X, 2)
    watcher = cluster.watch()
    for victim in cluster.workers[3:5]:
        cluster.freeze(victim)
    assert_serves(X)
    assert not watcher.starts("coded-encode")
    until_it_can_lose(X, 0)
    del X
    cluster.assert_clean()


@pytest.mark.oldest
def test_a_product_may_be_submitted_before_the_shards_are_made(cluster):
    go = Event()
    source = lazy(1, SHAPE, 300).map_blocks(lambda chunk: go.wait() * chunk, meta=MATRIX[:0, :0])
    future = cluster.client.compute(dc.encode(source).persist() @ W)
    until(lambda: cluster.ask(lambda s: "dask-coded" in s.clients))
    go.set()
    assert_close(future.result(), MATRIX @ W)


def test_a_worker_that_is_frozen_already_costs_a_new_array_no_tolerance(cluster):
    cluster.freeze(cluster.workers[0])
    until(lambda: queries.census(cluster.client)["responsive"] == 7)
    until_it_can_lose(persisted(dc.encode(MATRIX, stragglers=2)), 2)


def test_partners_multiply_with_two_workers_frozen(cluster):
    with cluster.settings(PATIENT):
        X = dc.encode(lazy(1, SHAPE, 300), dc.Code(3, 2, 1, 8), chunks=300)
        X, Y = dask.persist(X, dc.encode(lazy(4, (300, 200), 100), like=X))
        wait([X, Y])
    homes = cluster.client.who_has(futures_of([X, Y]))
    assert len({(key[-1], *holders) for key, holders in homes.items()}) == 8
    for victim in cluster.workers[:2]:
        cluster.freeze(victim)
    assert_close((X @ Y).compute(), MATRIX @ dense(4, (300, 200)))


def test_a_product_depends_on_the_workers_of_both_partners(cluster):
    with cluster.settings(PATIENT):
        X = dc.encode(lazy(1, SHAPE, 300), dc.Code(2, 1, 1, 4), chunks=300)
        X, Y = dask.persist(X, dc.encode(lazy(4, (300, 200), 100), like=X, chunks=(300, 100)))
        wait([X, Y])
    homes = {key[1:]: holders[0] for key, holders in cluster.client.who_has(Y).items()}
    assert len(set(homes.values())) == 8
    for victim in homes[0, 0, 0], homes[1, 0, 1]:
        cluster.freeze(victim)
    assert_close((X @ Y).compute(), MATRIX @ dense(4, (300, 200)))


@pytest.mark.parametrize("change", [{"p": 2}, {"m": 12}, {"n": 2, "p": 2}], ids=str)
def test_reencoding_moves_nothing_and_frees_the_old_shards(cluster, change):
    X = encoded()
    watcher, before = cluster.watch(), bytes_received(cluster)
    moves = cluster.plugin.any_k.moves
    with cluster.settings(PATIENT):
        X = persisted(X.reencode(**change))
        until(
            lambda: cluster.ask(lambda s: len(s.tasks) == 2 * X.code.shards and not moves.unsettled)
        )
    assert bytes_received(cluster) == before
    assert set(watcher.finished) == {"coded-shard"}
    until_it_can_lose(X, 2)
    kill_two(cluster)
    assert_serves(X)


@pytest.mark.parametrize("fault", ["freeze", "kill"])
@pytest.mark.parametrize("stage", ["encoding", "reencoding"])
def test_a_fault_while_shards_are_made(cluster, fault, stage):
    X = encoded().reencode(p=2) if stage == "reencoding" else dc.encode(lazy(1, SHAPE, 300), CODE)
    watcher = cluster.watch()
    watcher.strike(getattr(cluster, fault), "coded-shard", "processing", after=3)
    X = persisted(X)
    assert watcher.victims
    assert_serves(X)
    until_it_can_lose(X, 1)
    del X
    cluster.assert_clean()


def _unseeded(chunk):
    return np.random.default_rng().standard_normal(chunk.shape)


@pytest.mark.parametrize("source", ["deleted", "overwritten", "scattered", "unseeded"])
def test_shards_outlive_their_source_and_four_workers(cluster, source, tmp_path):
    file, matrix = tmp_path / "matrix.npy", MATRIX
    np.save(file, MATRIX)
    if source == "unseeded":
        X = encoded(da.zeros(SHAPE, chunks=300).map_blocks(_unseeded, dtype=float))
        matrix = X.compute()
    else:
        chunk = (
            cluster.client.scatter(MATRIX) if source == "scattered" else dask.delayed(np.load)(file)
        )
        X = encoded(da.from_delayed(chunk, SHAPE, float))
        del chunk
    np.save(file, -MATRIX) if source == "overwritten" else file.unlink()

    built_before = X @ W
    victims = kill_two(cluster)
    assert_close(built_before.compute(), matrix @ W)
    assert_serves(X, matrix)
    cluster.wait_until_gone(*victims)
    X = persisted(X.repair())
    until_it_can_lose(X, 2)
    kill_two(cluster)
    assert_serves(X, matrix)
    del X, built_before
    cluster.assert_clean()


def test_a_source_that_changes_while_it_is_encoded_gives_one_matrix(cluster):
    source = da.zeros(SHAPE, chunks=-1).map_blocks(_unseeded, dtype=float)
    watcher = cluster.watch()

    def hold_one_shard_back(reader):
        cluster.freeze(next(worker for worker in cluster.workers if worker != reader))

    watcher.strike(hold_one_shard_back, "coded-cut", "memory")
    with cluster.settings(PATIENT):
        X = dc.encode(source, CODE, chunks=-1).persist()
        until(lambda: watcher.finished["coded-shard"] == 7)
        cluster.kill(*watcher.victims)
        cluster.wait_until_gone(*watcher.victims)
        for worker in cluster.workers:
            cluster.wake(worker)
        until(lambda: cluster.ask(lambda s: len(s.tasks) == 8))
    assert watcher.finished["coded-cut"] > 1
    matrix = X.compute()
    cluster.freeze(cluster.workers[0])
    assert_serves(X, matrix)


def test_repair_replaces_the_shards_of_frozen_workers(cluster):
    X = encoded()
    for victim in cluster.workers[:2]:
        cluster.freeze(victim)
    until(lambda: X.health().missing == 2)
    X = persisted(X.repair())
    until_it_can_lose(X, 2)
    for victim in cluster.workers[2:4]:
        cluster.freeze(victim)
    assert_serves(X)


def test_an_array_heals_through_the_loss_of_every_original_worker(cluster):
    X = encoded()
    for victim in cluster.workers:
        cluster.kill(victim)
        cluster.wait_until_gone(victim)
        cluster.add_workers(1)
        until_it_can_lose(X, 2)
    assert_serves(X)
    del X
    cluster.assert_clean()


def test_children_move_to_workers_that_joined(cluster):
    X = encoded()
    cluster.add_workers(4)
    X = persisted(X.reencode(p=2))
    until(lambda: X.health().workers == 12)
    until(lambda: X.health().can_lose >= 2)
    assert_serves(X)


def test_the_owner_hears_when_tolerance_is_lost(cluster):
    X = encoded()
    with pytest.warns(dc.CodedWarning, match="can now lose 1 of them, not 2") as heard:  # noqa: PT031
        cluster.kill(cluster.workers[0])
        until(lambda: any(each.category is dc.CodedWarning for each in heard))
    until_it_can_lose(X, 1)


@pytest.mark.oldest
def test_too_few_shards_give_an_error(cluster):
    X = encoded()
    victims = cluster.workers[:3]
    for fault in (cluster.freeze, cluster.kill):  # at once, with no time to heal
        for victim in victims:
            fault(victim)
    for result in (X @ W, X.decode(), X.repair() @ W):
        with pytest.raises(dc.TooFewShardsError, match="5 shards are left and 6 are needed"):
            result.compute()
    until_it_can_lose(X, -1)
    del X, result
    cluster.assert_clean()


def test_a_job_waits_when_too_many_workers_are_only_frozen(cluster):
    X = encoded()
    victims = cluster.workers[:3]
    for victim in victims:
        cluster.freeze(victim)
    future = cluster.client.compute(X @ W)
    until(lambda: {cluster.phase(victim) for victim in victims} == {"FROZEN"})
    assert future.status == "pending"
    cluster.wake(victims[0])
    assert_close(future.result(), MATRIX @ W)


def test_a_result_outlives_its_operand(cluster):
    c = (encoded() @ W).persist()
    assert_close(c.compute(), MATRIX @ W)
    until(lambda: bytes_held(cluster) < MATRIX.nbytes / 10)
    del c
    cluster.assert_clean()


def test_an_array_that_is_not_persisted_is_protected_too(cluster):
    watcher = cluster.watch()
    X = dc.encode(lazy(1, SHAPE, 300), CODE, chunks=300)
    watcher.strike(cluster.freeze, "coded-multiply", "processing")
    assert_serves(X)
    twin = persisted(X)
    assert_serves(X)
    assert_close(dask.compute(twin)[0], MATRIX)
    del twin
    cluster.assert_clean()


def test_the_planner_keeps_a_code_that_suits_the_cluster(cluster):
    X = encoded()
    assert X.reencode() is X


def test_a_frozen_worker_that_holds_the_other_operand(cluster):
    X, victim = encoded(chunks=-1, code=dc.Code(7, 1, 1, 8), stragglers=1), cluster.workers[0]
    w = cluster.client.persist(lazy(2, (300, 1), -1), workers=[victim], allow_other_workers=True)
    wait(w)
    cluster.freeze(victim)
    for _ in range(2):
        assert_close((X @ w).compute()[:, 0], MATRIX @ W)


def test_more_stragglers_add_shards(cluster):
    X = encoded(code=dc.Code(6, 1, 1, 7), stragglers=1)
    X = persisted(X.reencode(stragglers=2))
    until_it_can_lose(X, 2)
    kill_two(cluster)
    assert_serves(X)
