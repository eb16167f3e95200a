"""The plugin comes by itself, says what a deployment lacks, and can leave without a trace."""

import functools
import logging

import pytest
from distributed import Event, wait

import dask_coded as dc
from tests.support import clusters, deployed
from tests.support.clusters import until
from tests.support.matrices import assert_close, dense, lazy

A, MATRIX = lazy(1, (120, 90), 60), dense(1, (120, 90))
CODE = dc.Code(2, 1, 1, 3)
PRELUDES = {
    "absent": "import sys; sys.modules['dask_coded'] = None",
    "another version": "import dask_coded; dask_coded.version.VERSION = '0.0.7'",
}
CAUSES = {"absent": "dask_coded", "another version": "0.0.7"}


def _outline(server):
    """Its attributes, and what answers each message."""
    tables = server.handlers, server.stream_handlers, server.extensions, server.plugins
    kinds = [{name: type(value).__name__ for name, value in table.items()} for table in tables]
    filters = logging.getLogger("distributed.scheduler").filters
    return sorted(vars(server)), kinds, len(filters)


@pytest.mark.oldest
@pytest.mark.deployed
def test_uninstall_leaves_all_as_it_was():
    with clusters.cluster(3) as cluster:
        client = cluster.client

        def outline():
            return cluster.ask(_outline), client.run(lambda dask_worker: _outline(dask_worker))

        wait(A.persist())
        before = outline()
        c = dc.coded_matmul(A.T, A, code=CODE, chunks=45).persist()
        wait(c)
        assert outline() != before
        dc.uninstall(client)
        assert outline() == before
        assert not cluster.ask(lambda s: "coded-gate" in s.tasks or "dask-coded" in s.clients)

        watcher = cluster.watch()
        cluster.kill(next(iter(client.who_has(c).values()))[0])
        assert_close(c.compute(), MATRIX.T @ MATRIX)
        assert watcher.decoded_from == {CODE.shards}
        del c
        cluster.wait_until_empty()


def _on_go(chunk):
    Event("go").wait()
    return chunk


@pytest.mark.filterwarnings("ignore:(A CodedArray|Stored data) on:dask_coded.CodedWarning")
def test_uninstall_loses_nothing_and_the_next_job_installs_again():
    with clusters.cluster(3) as cluster:
        X = dc.encode(A.map_blocks(_on_go, meta=A._meta), CODE).persist()
        c = dc.coded_matmul(A.T, A, code=CODE).persist()
        until(lambda: cluster.ask(lambda s: any(ws.processing for ws in s.workers.values())))
        with pytest.raises(dc.CodedError, match="still under way"):
            dc.uninstall(cluster.client)
        Event("go").set()
        parent = dc.encode(A, CODE).persist()
        orphan = (parent @ MATRIX[0]).persist()
        wait([X, c, parent, orphan])
        del parent
        until(lambda: cluster.ask(lambda _: len(cluster.plugin.any_k.shards.chunks)) == 3)
        with pytest.warns(dc.CodedWarning, match="3 stored chunks or shards stay"):
            dc.uninstall(cluster.client)

        assert_close((X @ MATRIX[0]).compute(), MATRIX @ MATRIX[0])
        assert_close((orphan + 1).compute(), MATRIX @ MATRIX[0] + 1)
        assert not cluster.ask(lambda _: cluster.plugin.faults)
        cluster.kill(cluster.workers[0])
        until(lambda: X.health().workers == 2 and not X.health().missing)
        cluster.add_workers(1)
        cluster.freeze(until(lambda: min(cluster.client.who_has(c).values()))[0])
        assert_close(c.compute(), MATRIX.T @ MATRIX)
    with pytest.raises(TypeError, match="must be a distributed Client"):
        dc.uninstall("tcp://127.0.0.1:8786")


@pytest.mark.parametrize("state", PRELUDES)
@pytest.mark.usefixtures("light_processes")
def test_a_scheduler_that_cannot_run_the_plugin_is_named(state):
    with (
        clusters.cluster(0, how=functools.partial(deployed.start, PRELUDES[state])),
        pytest.raises(dc.CodedError, match=f"The scheduler .*{CAUSES[state]}.* Install"),
    ):
        dc.coded_matmul(A.T, A)


@pytest.mark.parametrize("state", PRELUDES)
@pytest.mark.usefixtures("light_processes")
def test_a_worker_that_cannot_run_our_tasks_is_named_and_left_alive(state):
    built_before = dc.coded_matmul(MATRIX.T, MATRIX, stragglers=1)
    with clusters.cluster(0, how=deployed.start) as cluster, cluster.settings(clusters.PATIENT):
        (unfit,) = cluster.add_workers(1, prelude=PRELUDES[state])
        message = f"The worker {unfit} cannot run .*{CAUSES[state]}.* Install"
        with pytest.raises(dc.CodedError, match=message):
            built_before.compute()
        with pytest.raises(dc.CodedError, match=message):
            dc.coded_matmul(A.T, A)
        cluster.add_workers(1)
        with pytest.warns(dc.CodedWarning, match=message):
            c = dc.coded_matmul(A.T, A)
        assert_close(c.compute(), MATRIX.T @ MATRIX)
        assert unfit in cluster.client.nthreads()
