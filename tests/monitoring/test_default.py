"""A scheduler that preloads the package protects all jobs, and `dask coded` finds it."""

import contextlib
import gc
import json
import shutil
import socket
import subprocess
import urllib.request

import dask
import dask.array as da
import pytest
from click.testing import CliRunner
from distributed import Client, LocalCluster, Security, wait

import dask_coded as dc
from dask_coded.backups.journal import Job
from dask_coded.cli import coded
from tests.support import clusters, deployed
from tests.support.clusters import LOCAL, until

pytestmark = pytest.mark.oldest


@contextlib.contextmanager
def local(workers=2, protect=True, **options):
    """Only the scheduler sees the setting, so the client marks no graph."""
    options = {**LOCAL, "protocol": "tcp", "processes": False, **options}
    with dask.config.set(
        {"distributed.scheduler.preload": ["dask_coded"], "coded.protect": protect}
    ):
        cluster = LocalCluster(n_workers=workers, **options)
    with cluster, Client(cluster) as client:
        yield client, cluster.scheduler.plugins["dask-coded"]


def test_annotations_decide_whether_and_how_a_job_is_protected():
    with local() as (client, plugin):

        def submitted(number, **annotations):
            with dask.annotate(**annotations):
                wait(future := client.submit(abs, number))
            return future.key in plugin.lineage.related, future.key in plugin.repeats.pure

        assert submitted(1) == (True, False)
        assert submitted(2, coded_pure=True) == (True, True)
        assert submitted(3, coded_protect=False) == (False, False)
        with dc.protect(pure=True):
            assert submitted(4) == (True, True)
            assert submitted(5, coded_protect=False) == (False, False)
        with pytest.warns(dc.CodedWarning, match="`coded_pure` is 'no'.* Give True or False"):
            assert submitted(6, coded_pure="no") == (False, False)


def test_the_preload_alone_protects_no_job_but_serves_the_page_under_the_prefix():
    with local(1, protect=False, scheduler_kwargs={"http_prefix": "team"}) as (client, plugin):
        wait(_future := client.submit(abs, -1))
        assert not plugin.lineage.related
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        url = f"http://127.0.0.1:{client.cluster.scheduler.http_server.port}/team/"
        assert b"Protected on request" in opener.open(url + "coded").read()
        assert b"\ndask_coded_protects_all 0\n" in opener.open(url + "metrics").read()


def test_old_jobs_and_clients_leave_nothing_behind():
    def jobs():
        gc.collect()
        return sum(type(each) is Job for each in gc.get_objects())

    with local(1) as (client, plugin):
        before = jobs()
        with Client(client.scheduler.address, name="bo", set_as_default=False) as other:
            for number in range(100):
                other.submit(abs, number).result()
            assert {job.client for job in dc.report(last=100).jobs} == {other.id}
        until(lambda: not plugin.lineage.owners and not plugin._default_jobs._latest)
        assert jobs() - before <= len(dc.report(last=100).jobs) == 64


@pytest.mark.usefixtures("light_processes")
def test_a_worker_without_the_package_still_runs_jobs_and_is_named():
    with dask.config.set({"distributed.scheduler.preload": ["dask_coded"], "coded.protect": True}):
        running = clusters.cluster(0, how=deployed.start)
        cluster = running.__enter__()
    with contextlib.ExitStack() as stack:
        stack.push(running)
        with dask.config.set({"coded.protect": False}):
            cluster.add_workers(1, prelude="import sys; sys.modules['dask_coded'] = None")
            assert dc.status().protects_all
            until(lambda: "It cannot run coded tasks" in dc.status().workers[0].note)
            assert da.ones(8, chunks=2).sum().compute() == 8
            assert dc.report().jobs[0].client == cluster.client.id


def status(*arguments):
    return CliRunner().invoke(coded, ["status", *arguments])


@pytest.mark.skipif(not shutil.which("openssl"), reason="it needs openssl, for a certificate")
def test_the_command_takes_the_address_and_certificates_from_dasks_settings(tmp_path):
    cert, key = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    subprocess.run(
        [*command.split(), "-out", cert, "-keyout", key], check=True, capture_output=True
    )
    files = {f"tls_{role}_cert": cert for role in ("scheduler", "client")}
    files |= {f"tls_{role}_key": key for role in ("scheduler", "client")}
    with local(0, protocol="tls", security=Security(tls_ca_file=cert, **files)) as (client, _):
        address = client.scheduler.address
        assert "`distributed.comm.tls.ca-file`" in status(address).output
        for role in "client", "worker":
            tls = {"ca-file": cert, f"{role}.cert": cert, f"{role}.key": key}
            settings = {f"distributed.comm.tls.{name}": path for name, path in tls.items()}
            with dask.config.set({**settings, "scheduler-address": address}):
                assert json.loads(status("--json").stdout)["protects_all"] is True


@pytest.mark.parametrize("listens", [False, True], ids=["refuses", "never answers"])
def test_a_scheduler_that_cannot_be_reached_is_an_error(listens):
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        if listens:
            own.listen()
        address = f"tcp://127.0.0.1:{own.getsockname()[1]}"
        result = status(address, "--timeout=1")
    assert result.exit_code == 1
    assert f"Error: Cannot reach a scheduler at {address}" in result.output
    assert "No scheduler is named" in status().output
