"""The commands that run on a real cluster."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest
from click.testing import CliRunner

from dask_coded.cli import coded
from dask_coded.cli.clusters import finished
from dask_coded.cli.experiments import Experiment, Product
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


def test_the_demo_finishes_where_plain_dask_is_given_up_on():
    with start_demo() as demo:
        family = family_at(demo, "A persisted")
        output, _ = demo.communicate()
    assert demo.returncode == 0
    frozen = [line for line in output.splitlines() if "a worker frozen" in line]
    assert [line.count("gave up") for line in frozen] == [1, 1, 1]
    assert output.count("gave up") == 3
    assert all(line.split()[3] == "gave" for line in frozen)
    assert_gone(family)


def test_an_interrupted_demo_leaves_no_process():
    with start_demo() as demo:
        family = family_at(demo, "plain Dask, a worker slowed")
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


@pytest.mark.parametrize("method", ["coded", "dask", "X @ w", "X.T @ r", "X @ Y"])
def test_every_repetition_has_new_keys(three, method, monkeypatch):
    names = []

    def recorded(collection, timeout):
        if getattr(collection, "shape", None) == (90, 20):
            names.append(collection.name)
        return finished(collection, timeout)

    monkeypatch.setattr("dask_coded.cli.experiments.finished", recorded)
    product = Product("square", (90, 60, 20), (30, 30, 20))
    if method in ("coded", "dask"):
        planner = product.planner()
        plan = planner.plain_dask() if method == "dask" else planner.best()
        experiment = Experiment(product, method, plan)
    else:
        experiment = Experiment.stored(product, method)
    assert experiment.measure()["repetitions"] == len(set(names)) == 3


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
