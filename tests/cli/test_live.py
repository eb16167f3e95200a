"""The commands that run on a real cluster."""

import itertools
import json
import os
import re
import signal
import subprocess
import sys
from collections import Counter
from random import Random

import psutil
import pytest
from click.testing import CliRunner
from dask.utils import key_split

import dask_coded as dc
from dask_coded.cli import candidates, coded
from dask_coded.cli.clusters import finished
from dask_coded.cli.experiments import STORED, STORING, Multiplying, Product
from dask_coded.cost.profiles import load_profile
from tests.support import clusters


@pytest.fixture(scope="module")
def three():
    with clusters.cluster(3, validate=False) as running:
        yield running


def start_demo():
    return subprocess.Popen(
        [sys.executable, "-m", "dask", "coded", "demo", "--quick"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell's background jobs ignore it, and so would their children.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def family_at(process, progress):
    """The demo's processes, once it has printed this."""
    assert any(progress in line for line in process.stderr)
    return psutil.Process(process.pid).children(recursive=True)


def assert_gone(processes):
    def alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    assert len(processes) >= 3
    clusters.until(lambda: not any(map(alive, processes)))


@pytest.mark.usefixtures("light_processes")
def test_the_demo_finishes_where_plain_dask_does_not():
    with start_demo() as demo:
        family = family_at(demo, "A solver")
        output, errors = demo.communicate()
    assert demo.returncode == 0, errors
    assert re.search(r"one worker frozen +gave up at 1 s +[\d.]+ s\n", output)
    assert re.search(r"one worker slowed to 5% +[\d.]+ s +[\d.]+ s\n", output)
    assert re.search(r"one worker killed +lost +every bit the same\n", output)
    assert_gone(family)


@pytest.mark.usefixtures("light_processes")
def test_an_interrupted_demo_leaves_no_process():
    with start_demo() as demo:
        family = family_at(demo, "A job")
        clusters.until(lambda: any(each.status() == psutil.STATUS_STOPPED for each in family[:9]))
        os.killpg(demo.pid, signal.SIGINT)
        _, errors = demo.communicate()
    assert demo.returncode
    assert "Aborted" in errors
    assert_gone(family)


def test_calibrations_add_up(three, profile_path):
    def calibrate(*options):
        arguments = ["calibrate", three.scheduler.address, "--seconds", "2", *options]
        result = CliRunner().invoke(coded, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return load_profile(profile_path)

    first, second = calibrate("--price", "0.5"), calibrate()
    count = len(first.measurements)
    assert 0 < count < len(second.measurements)
    assert second.measurements[:count] == first.measurements
    assert (second.machine["workers"], second.price) == (3, 0.5)
    three.assert_clean()


@pytest.mark.parametrize(
    ("method", "code"),
    [("coded", None), ("dask", None), *itertools.product(STORED, [None, dc.Code(2, 1, 1, 3)])],
    ids=str,
)
def test_each_run_has_new_keys_and_the_tasks_that_are_filed(three, method, code, monkeypatch):
    results = []

    def recorded(collection, timeout):
        if getattr(collection, "shape", None) == (90, 20):
            results.append(collection)
        return finished(collection, timeout)

    monkeypatch.setattr("dask_coded.cli.experiments.finished", recorded)
    product = Product("square", (90, 60, 20), (30, 30, 20))
    if method in STORED:
        experiment = Multiplying.stored(product, method, code)
    else:
        planner = product.planner()
        plan = planner.plain_dask() if method == "dask" else planner.best()
        experiment = Multiplying(product, method, plan)
    assert experiment.measure()["repetitions"] == len({each.name for each in results}) == 3
    built, recipe = Counter(map(key_split, results[0].dask)), experiment.plan._recipe
    filed = {stage.kind: recipe.count(stage.axes) for stage in recipe.stages}
    for kind in () if method == "dask" else ("multiply", "decode"):
        assert built[f"coded-{kind}"] == filed.get(kind, 0)


@pytest.mark.parametrize("method", STORING)
def test_storing_has_about_the_tasks_that_are_filed(three, method):
    (experiment,) = candidates.storing(method, 300, Random(0))
    watcher, kinds = three.watch(), ("chunk", "stripe", "parity", "send")
    with three.settings(clusters.PATIENT):
        experiment.runner()()
    three.unwatch(watcher)
    if method == "rebuild":
        assert 2 * watcher.finished["coded-rebuild"] == experiment.work["tasks"]
    else:
        ran = sum(watcher.finished[f"coded-{kind}"] for kind in kinds)
        assert ran == pytest.approx(experiment.work["tasks"], rel=0.4)


def test_a_failed_product_is_not_taken_for_a_fast_one(three):
    broken = Product("square", (4, 4, 4), (2, 2, 2)).left().map_blocks(int, dtype=float)
    with pytest.raises(TypeError):
        finished(broken)


def test_a_plan_for_a_live_cluster(three, tmp_path):
    address, file = three.client.scheduler.address, tmp_path / "scheduler.json"
    file.write_text(json.dumps({"type": "Scheduler", "address": address}))
    for where in [address], ["--scheduler-file", str(file)]:
        assert (
            "Plan for 3 workers" in CliRunner().invoke(coded, ["plan", "9x9", "9", *where]).output
        )
    file.write_text("")
    for command in ["plan", "9x9", "9"], ["calibrate", "--profile", str(tmp_path / "new.json")]:
        result = CliRunner().invoke(coded, [*command, "--scheduler-file", str(file)])
        assert "holds no scheduler's address" in result.output
