"""A default `CodedArray` on a cluster: its bits, its appends, and its products without tasks."""

import dask
import numpy as np
import pytest
import xarray as xr
from distributed import wait
from scipy import sparse

import dask_coded as dc
import dask_coded.xarray
from tests.stored.test_persist import flip_a_bit, kill_at_once, until_it_can_lose
from tests.support.clusters import PATIENT, until
from tests.support.collections import as_array, assert_same_bits
from tests.support.faults import heard
from tests.support.matrices import assert_close, dense

A, W, R = dense(1, (400, 80)), dense(2, 80), dense(3, 400)
RNG = np.random.default_rng(0)
KERNEL = np.exp(-((RNG.random((400, 1)) - RNG.random(80)) ** 2) / 0.001)


def encoded(matrix=A, **options):
    """Its source is scattered and dropped, so that only parity can bring a chunk back."""
    with dask.config.set(PATIENT):  # so that every worker counts
        X = dc.encode(as_array([matrix]), **{"stragglers": 1, **options})
        wait(X := X.persist())
    return X


def assert_within_tol(found, a, w, tol=1e-10):
    wide = a.astype(np.longdouble)
    assert (abs(found - wide @ w) <= tol * (abs(wide) @ abs(w))).all()


@pytest.mark.oldest
def test_deaths_change_no_bit(shared):
    counts, skewed = RNG.poisson(9, (400, 20)) * 1.0, RNG.lognormal(0, 3, (400, 80)).astype("f4")
    matrices = A, KERNEL, counts, skewed, sparse.csr_matrix(counts * (counts > 12))
    stored = list(map(encoded, matrices))
    for victim in shared.workers[:2]:
        kill_at_once(shared, victim)
        for X in stored:
            until_it_can_lose(X, 1)
    for X, matrix in zip(stored, matrices):
        assert_same_bits(X.compute(), matrix)
        assert X.verify() == []


@pytest.mark.parametrize("fault", ["freeze", "kill"])
def test_appends_that_nobody_waits_for_outlive_a_fault(shared, fault):
    X, rows = encoded(), dense(4, (12, 300, 80))
    for number, each in enumerate(rows, 1):
        X = X.append(each).persist()
        if number == 7:
            getattr(shared, fault)(shared.workers[1])
    wait(X)
    assert_same_bits(X.compute(), np.vstack([A, *rows]))
    del X
    shared.assert_clean()


def test_an_append_makes_parity_for_the_new_rows_only_and_cancelling_it_spares_the_rest(shared):
    X, watcher = encoded(big := dense(1, (4000, 80))), shared.watch()
    parity = shared.ask(lambda _: set(shared.plugin.keeper.striping.blocks))
    with shared.settings(PATIENT):
        wait(grown := X.append(A).persist())
    assert parity < shared.ask(lambda _: set(shared.plugin.keeper.striping.blocks))
    assert watcher.finished["coded-chunk"] == len(grown.chunks[0]) - 4
    assert_close(grown.matvec(W), np.vstack([big, A]) @ W)
    shared.client.cancel(grown)
    shared.client.cancel(X.append(A[0]).persist())
    assert_same_bits(X.compute(), big)


@pytest.mark.parametrize("change", ["append", "reencode", "repair"])
def test_damage_is_reported_and_is_not_handed_on(shared, change):
    X = encoded()
    key, (worker,) = min(shared.client.who_has(X).items())
    shared.client.run(flip_a_bit, key, workers=[worker])
    changes = {"append": lambda: X.append(A), "reencode": lambda: X.reencode(stragglers=2)}
    with heard() as messages:
        wait(Y := changes.get(change, X.repair)().persist())
        assert "has changed" in until(lambda: messages)[0]
    assert (X.verify(), Y.verify()) == ([worker], [])
    assert_same_bits(Y[:400].compute(), A)


def test_a_function_that_changes_a_chunk_spoils_no_other_chunks_product(shared):
    def spoil(chunk):
        chunk[:] = 0
        return chunk

    X = encoded(stragglers=2)
    homes = [each[0] for _, each in sorted(shared.client.who_has(X).items())]
    X.astype(float).blocks[0].map_blocks(spoil, meta=A[:0]).compute(workers=homes[:1])
    shared.freeze(homes[1])
    assert_within_tol(X.matvec(W)[100:], A[100:], W)


@pytest.mark.oldest
def test_all_workers_share_a_healthy_product_which_has_the_same_bits_each_time(shared):
    with shared.settings(PATIENT):
        X = encoded()
        assert len({X.rmatvec(R).tobytes() for _ in range(5)}) == 1
        np.testing.assert_array_equal(X.matvec(W), (X @ W).compute())
        X.matvec(W)
    report = dc.report()
    assert (report.started, report.used, report.backups) == (4, 4, 0)
    assert set(report.workers) == set(shared.workers)


@pytest.mark.parametrize("late", [1, 2])
def test_mixtures_serve_at_once_where_they_are_accurate(shared, late):
    X, watcher = encoded(stragglers=2), shared.watch()
    with shared.settings({"coded.silence": "60s"}):  # so that nothing is rebuilt for being frozen
        for victim in shared.workers[:late]:
            shared.freeze(victim)
        assert_within_tol(X.matvec(W), A, W)
        assert_within_tol(X.rmatmat(A[:, :3]), A.T, A[:, :3])
    assert dc.report().backups
    assert not watcher.starts("coded-multiply")


@pytest.mark.parametrize("options", [{}, {"exact": True}])
def test_a_product_that_mixtures_would_swamp_is_blass_own(shared, options):
    X, w = encoded(KERNEL, **options), np.exp(-300 * np.linspace(0, 1, 80))
    healthy = X.matvec(w)
    shared.freeze(shared.workers[0])
    assert_same_bits(X.matvec(w), healthy)
    assert_close((X.T @ R).compute(), KERNEL.T @ R)
    assert_close(X.gram().compute(), KERNEL.T @ KERNEL)


def test_reencode_spreads_over_new_workers_and_stragglers_moves_no_chunk(shared):
    X = encoded()
    with shared.settings(PATIENT):
        assert X.reencode() is X
        wait(safer := X.reencode(stragglers=2).persist())
        homes = [[each for _, each in sorted(shared.client.who_has(x).items())] for x in (X, safer)]
        assert homes[0] == homes[1]
        assert safer.health().can_lose == 2
        shared.add_workers(2)
        wait(wider := X.reencode().persist())
        assert len(set(*zip(*shared.client.who_has(wider).values()))) == 6
    assert_same_bits(wider.compute(), A)


def test_numbers_give_it_a_code(shared):
    wait(X := encoded().reencode(m=2).persist())
    assert X.code == dc.Code(2, 1, 1, 3)
    shared.freeze(shared.workers[0])
    assert_close((X @ W).compute(), A @ W)


def test_the_bytes_that_are_kept(shared):
    def held():
        return shared.ask(lambda s: sum(ws.nbytes for ws in s.workers.values()))

    big = dense(1, (2000, 500))
    for matrix, options, most in [
        (big, {}, 1.7),
        (big, {"exact": True}, 1.4),
        ((big * 9).astype("int8"), {}, 1.4),
        (sparse.csr_matrix(big * (big > 1)), {}, 1.4),
    ]:
        plain = matrix.data.nbytes * 1.5 if sparse.issparse(matrix) else matrix.nbytes
        X = encoded(matrix, **options)
        until(lambda most=most, plain=plain: held() < most * plain)
        assert X.nbytes == pytest.approx(held(), rel=0.05)


def test_xarray_keeps_its_gaps_its_chunks_and_its_health(shared):
    values = np.where(A[:240] > 1, np.nan, A[:240])
    field = xr.DataArray(values.reshape(240, 8, 10), dims=("time", "y", "x"))
    coded = field.coded.encode(["y", "x"], skipna=True, chunks={"time": 60}, stragglers=1).persist()
    wait(coded)
    assert coded.chunks[0] == (60,) * 4
    assert dc.health(coded.assign_coords(time=np.arange(240))).can_lose == 1
    shared.freeze(shared.workers[0])
    xr.testing.assert_identical(coded.decode().compute(), field)
    weights = xr.DataArray(W.reshape(8, 10), dims=("y", "x"))
    assert_close(dask_coded.xarray.dot(coded, weights).values, np.nan_to_num(values) @ W)
    assert_close(coded.matrix.matvec(W), np.nan_to_num(values) @ W)
