"""An operator turns protection on for a cluster of `dask` commands, as docs/deploying.md says."""

import contextlib
import json
import os
import re
import subprocess
import sys
import urllib.request
from html import escape
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
from click.testing import CliRunner
from distributed import Client, wait

import dask_coded as dc
from dask_coded.cli import coded
from dask_coded.cli.faults import Faults
from tests.support import browser
from tests.support.clusters import until

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs" / "deploying.md").read_text()
HOSTILE = '<img src=x onerror="window.ran=1">\\\x1b[2J'
SHOWN = HOSTILE.replace("\x1b", r"\x1b")
NAMES = ["node-1", "node-2", "node-3", HOSTILE]  # the first has a nanny

# This client cannot import the package. It runs each line that it is sent, and prints the value.
STRANGER = """
import json, sys, warnings
sys.modules["dask_coded"] = None
import dask, dask.array as da, distributed
heard = []
warnings.showwarning = lambda text, kind, *_, **__: heard.append([kind.__name__, str(text)])
client = distributed.Client(scheduler_file=sys.argv[1], name="ada")

def spread(function=None, name=None, **annotations):
    x = da.random.default_rng().random(64, chunks=4)
    x = x.map_blocks(function, name=name, meta=x._meta) if function else x
    with dask.annotate(**annotations):
        distributed.wait(x := x.persist(optimize_graph=False))
    return x

def total(x, **annotations):
    with dask.annotate(**annotations):
        return client.compute(x.sum())

for line in sys.stdin:
    exec(line)
    print(json.dumps(globals().pop("value", None)), flush=True)
"""


class Site:
    """A Site is the scheduler, four workers, the operator's client and a stranger's."""

    def __init__(self, folder, stack):
        self._folder, self._stack, self.file = folder, stack, folder / "scheduler.json"
        settings = re.search(r"```yaml\n(# .*coded\.yaml.*?)```", MANUAL, re.S)[1]
        (folder / "config").mkdir()
        (folder / "config" / "coded.yaml").write_text(settings)
        for package in (
            "xgboost",
            "sklearn",
            "bayes_opt",
            "sparse",
        ):  # no process here may need them
            (folder / f"{package}.py").write_text("raise ImportError('it is not installed')")
        local = "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"
        local += (f"--scheduler-file={self.file}",)
        scheduler = self._start("scheduler", "-m", "dask", "scheduler", "--port=0", *local)
        for name in NAMES:
            nanny = "--nanny" if name == NAMES[0] else "--no-nanny"
            options = f"--name={name}", nanny, "--nthreads=1", "--no-dashboard"
            self._start("workers", "-m", "dask", "worker", *options, *local)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._stranger = self._start("stranger", "-c", STRANGER, self.file, **pipes)
        until(lambda: self.file.exists() or scheduler.poll() is not None, 120)
        assert scheduler.poll() is None, self.log()
        self.client = stack.enter_context(Client(scheduler_file=str(self.file)))
        self.client.wait_for_workers(len(NAMES), timeout=120)
        self.url = self.client.dashboard_link.removesuffix("status")

    def _start(self, log, *arguments, **options):
        environment = {
            **os.environ,
            "PYTHONPATH": f"{self._folder}{os.pathsep}{ROOT}",
            "DASK_CONFIG": str(self._folder / "config"),
        }
        if log == "stranger":
            del environment["DASK_CONFIG"]
        with (self._folder / f"{log}.log").open("a") as file:
            command = [sys.executable, *arguments]
            process = subprocess.Popen(command, env=environment, stderr=file, **options)
        self._stack.enter_context(process)
        self._stack.callback(_end, process)
        return process

    def stranger(self, line):
        print(line, file=self._stranger.stdin, flush=True)
        answer = self._stranger.stdout.readline()
        assert answer, self.log("stranger")
        return json.loads(answer)

    def log(self, name="scheduler"):
        return (self._folder / f"{name}.log").read_text()

    def get(self, page):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(self.url + page) as reply:
            return reply.read().decode()

    def command(self, *options):
        result = CliRunner().invoke(coded, ["status", f"--scheduler-file={self.file}", *options])
        assert result.exit_code == 0, result.output
        return result.stdout

    def worker(self, name):
        return next((each for each in dc.status().workers if each.name == name), None)

    def events(self, action):
        return [each for _, each in self.client.get_events("coded") if each["action"] == action]


def _end(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Site(tmp_path_factory.mktemp("site"), stack)


@pytest.fixture
def site(running):
    until(lambda: [each.state for each in dc.status().workers] == ["healthy"] * len(NAMES))
    with Faults(running.client) as running.faults:
        yield running
    running.stranger("x = job = None; heard.clear()")
    until(
        lambda: (
            not running.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
        )
    )


def test_a_strangers_job_outlives_a_frozen_worker_that_all_five_views_name(site):
    address = site.worker("node-2").address
    until(lambda: [address] in site.stranger("x = spread(); value = [*client.who_has(x).values()]"))
    expected = site.stranger("value = sum(map(sum, client.gather(distributed.futures_of(x))))")
    before = dc.status().backups
    site.faults.freeze(address)
    assert site.stranger("value = total(x).result(timeout=60)") == pytest.approx(expected)

    until(lambda: site.worker("node-2").state == "frozen" and dc.status().backups.won > before.won)
    status, row = dc.status(), rf"node-2 +{address} +frozen +\d\d:\d\d:\d\d"
    assert status.protects_all
    assert status.versions["dask-coded"] == dc.__version__
    assert site.worker("node-2").backups > 0
    assert re.search(row, repr(status))
    assert re.search(row, site.command())
    workers = json.loads(site.command("--json"))["workers"]
    (frozen,) = [each for each in workers if each["state"] == "frozen"]
    assert (frozen["name"], frozen["since"]) == ("node-2", site.worker("node-2").since)
    for page in status._repr_html_(), site.get("coded"):
        assert f'<td>node-2</td><td>{address}</td><td><span class="chip frozen">' in page
    metrics, labels = site.get("metrics"), f'name="node-2",address="{address}",host="127.0.0.1"'
    assert f'\ndask_coded_worker_state_seconds{{{labels},state="frozen"}} ' in metrics
    assert re.search(r"^dask_coded_backups_won_total [1-9]", metrics, re.M)
    assert f"WARNING - The worker node-2 ({address}) is frozen" in site.log()
    assert ("node-2", "frozen") in [(x["name"], x["state"]) for x in site.events("worker")]

    report = dc.report()
    assert report.jobs[0].client.startswith("Client-ada-")
    assert report.workers[address].name == "node-2"
    assert f"which was on node-2 ({address})" in repr(report)

    site.faults.wake(address)
    until(lambda: f"The worker node-2 ({address}) is healthy again" in site.log())


def test_a_stranger_can_opt_out_or_declare_purity_and_hears_why_a_job_waits(site):
    site.stranger("x = spread(lambda chunk: chunk + 1)")
    address = site.worker("node-3").address
    site.faults.freeze(address)
    until(lambda: site.worker("node-3").state == "frozen")

    def protected_tasks(dask_scheduler):
        return len(dask_scheduler.plugins["dask-coded"].live)

    site.stranger("exempt = total(x[::-1], coded_protect=False)")
    until(lambda: site.client.processing([address])[address])
    assert site.client.run_on_scheduler(protected_tasks) == 0

    site.stranger("del exempt; job = total(x + 1)")
    (waiting,) = until(lambda: dc.status().waits)
    assert (waiting.worker, waiting.reason) == (f"node-3 ({address})", "is not declared pure")
    assert waiting.client.startswith("Client-ada-")
    assert site.events("wait")[-1]["worker"] == waiting.worker
    assert re.search(r"^dask_coded_waiting_tasks [1-9]", site.get("metrics"), re.M)
    (kind, warning), *_ = until(lambda: site.stranger("value = heard"))
    assert kind == "UserWarning"
    assert "coded_pure=True" in warning

    assert site.stranger("job = None; value = total(x, coded_pure=True).result(timeout=60)") > 64
    until(lambda: not dc.status().waits)
    with pytest.raises(dc.CodedError, match="coded_protect=False"):
        dc.uninstall(site.client)


@pytest.mark.skipif(not (browser.PROGRAM or os.environ.get("CI")), reason="it needs Chromium")
def test_the_page_is_in_the_menu_stays_live_and_keeps_names_as_text(site):
    address = site.worker(SHOWN).address
    site.stranger(f"x = spread(lambda chunk: chunk, name={HOSTILE!r})")
    assert '<a href="coded">Coded</a>' in site.get("status")
    with browser.tab() as tab:
        tab.visit(site.url + "coded")
        until(lambda: len(tab.texts(".chips .healthy")) == len(NAMES))
        tab.value("window.sameVisit = true")
        site.faults.freeze(address)
        site.stranger("job = total(x)")
        until(lambda: "1 client waiting for a bad worker" in tab.texts(".verdict.bad strong"))
        assert tab.texts(".chips .frozen") == [SHOWN]
        assert SHOWN in tab.texts("td")
        assert any(each.startswith("('<img src=x") for each in tab.texts("td"))
        assert (
            tab.value("[window.sameVisit, !window.ran, !document.querySelector('.coded img')]")
            == [True] * 3
        )
        assert escape(SHOWN) in dc.status()._repr_html_()
        assert "\x1b" not in site.command()

        from prometheus_client.parser import text_string_to_metric_families

        families = {each.name: each for each in text_string_to_metric_families(site.get("metrics"))}
        assert "dask_scheduler_clients" in families
        assert SHOWN in {
            x.labels["name"] for x in families["dask_coded_worker_state_seconds"].samples
        }
        served = set(re.findall(r"^# TYPE (dask_coded_\w+)", site.get("metrics"), re.M))
        assert served == set(re.findall(r"dask_coded_\w+", MANUAL))

        tab.call("Network.enable")
        tab.call("Network.setBlockedURLs", urls=["*"])
        until(lambda: tab.value("!document.getElementById('stale').hidden"))


def test_a_nanny_restarts_a_worker_that_stays_frozen_and_workers_need_no_xgboost(site):
    values = np.random.default_rng(0).random((64, 8))
    wait(kept := dc.persist(da.from_array(values, (8, 8)), stragglers=1))
    product = dc.coded_matmul(kept.T, kept, code=dc.Code(2, 1, 1, 3))
    np.testing.assert_allclose(product.compute(), values.T @ values)

    def retire_after(setting):
        settings = {"coded.retire-after": setting, "coded.patience": "60s"}  # so none looks slow
        site.client.run_on_scheduler(lambda: bool(dask.config.set(settings)))

    address = site.worker("node-1").address
    site.faults.freeze(address)
    until(lambda: site.worker("node-1").state == "frozen")
    retire_after("100ms")
    until(lambda: site.events("retire"))
    retire_after(None)
    until(lambda: (new := site.worker("node-1")) and new.address != address)
    assert not psutil.pid_exists(site.faults.pids[address])
    assert "Retiring the worker node-1" in site.log()
    np.testing.assert_array_equal(kept.compute(), values)
