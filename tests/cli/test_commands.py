"""The commands that need no cluster."""

import json
import subprocess
import sys

import dask
import numpy as np
import pytest
from click.testing import CliRunner

from dask_coded import settings
from dask_coded.cli import coded
from dask_coded.cost.model import COLUMNS
from dask_coded.cost.profiles import add_measurements

SHAPES = "8000x8000", "8000x8000"


def run(*arguments):
    return CliRunner().invoke(coded, arguments, catch_exceptions=False)


@pytest.fixture
def default(tmp_path, monkeypatch):
    """Where a user's profile lies, in an empty home."""
    monkeypatch.setenv("HOME", str(tmp_path))
    with dask.config.set({"coded.profile": settings.DEFAULTS["coded"]["profile"]}):
        yield settings.profile()


def calibrate(path, gigaflops, price=None, memory=8e9, count=12):
    """A profile of four workers on which only arithmetic takes time."""
    rows = [
        dict.fromkeys(COLUMNS, 0) | {"flops_per_core": flops, "seconds": flops / gigaflops / 1e9}
        for flops in np.geomspace(1e9, 1e12, count)
    ]
    machine = {"workers": 4, "threads": 1, "cores": 4, "memory": memory, "bandwidth": 1e9}
    add_measurements(path, rows, name=path.stem, machine=machine, price=price)


def test_dask_finds_the_commands_and_imports_nothing_heavy():
    script = (
        "import sys; from importlib.metadata import entry_points;"
        "entry_points(group='dask_cli')['coded'].load().commands['demo'];"
        "sys.exit(' '.join({'numpy', 'distributed', 'dask.array'} & set(sys.modules)) or 0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_plan_needs_only_shapes():
    output = run("plan", "20000x4000", "4000×300", "--workers", "16", "--stragglers", "3").output
    assert output.startswith("Plan for 16 workers, of which 3 may fail")
    assert all(word in output for word in ("chosen", "runner-up", "plain Dask"))


def test_plan_uses_the_profile_that_is_named(default):
    calibrate(default.with_name("lab.json"), gigaflops=8)
    lines = run("plan", *SHAPES, "--profile", "lab").output.splitlines()
    assert lines[0].startswith("Plan for 4 workers")
    assert float(lines[2].split()[-4]) == pytest.approx(2 * 8000**3 / 4 / 8e9, rel=0.05)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("plan", "20,000x5", "5"), "Write one like 20000x4000"),
        (("plan", "4x5", "6x7"), "inner dimensions are 5 and 6"),
        (("plan", *SHAPES, "--dtype", "real"), "'real' is not a NumPy type"),
        (("plan", *SHAPES, "--workers", "2", "--stragglers", "2"), "cannot spare 2"),
        (("plan", *SHAPES, "--profile", "lab"), "There is no profile"),
        (("plan", "999999999999x999999999999", "999999999999"), "too large"),
        (("advise", *SHAPES), "Run `dask coded calibrate` first"),
        (("calibrate", "--price", "nan"), "--price must be a number"),
        (("calibrate", "carrier-pigeon://127.0.0.1"), "Cannot reach a scheduler"),
    ],
)
def test_bad_input_gets_a_message(default, arguments, message):
    result = run(*arguments)
    assert result.exit_code
    assert message in result.output


@pytest.mark.parametrize("command", [("plan", *SHAPES), ("advise", *SHAPES), ("calibrate",)])
@pytest.mark.parametrize(
    ("text", "remedy"), [("{", "Mend it"), (json.dumps({"version": 2}), "Upgrade dask-coded")]
)
def test_a_damaged_or_newer_profile_is_named_and_kept(default, command, text, remedy):
    default.parent.mkdir(parents=True)
    default.write_text(text)
    result = run(*command)
    assert result.exit_code == 1
    assert str(default) in result.output
    assert remedy in result.output
    assert default.read_text() == text


def test_advice_ranks_by_time_and_by_cost(default):
    calibrate(default.with_name("fast.json"), gigaflops=80, price=9.0)
    calibrate(default.with_name("cheap.json"), gigaflops=10, price=0.36)
    output = run("advise", *SHAPES, "--workers", "4").output
    fast, cheap = (line.split() for line in output.splitlines()[1:])
    assert (fast[0], fast[8], cheap[0], cheap[8]) == ("fast", "2", "cheap", "1")
    assert float(cheap[7]) == pytest.approx(float(cheap[5]) * 4 * 0.36 / 3600, rel=0.01)
    assert "fast" not in run("advise", *SHAPES, "--profile", "cheap").output


def test_advice_says_what_it_leaves_out(default):
    calibrate(default, gigaflops=10)
    calibrate(default.with_name("cramped.json"), gigaflops=10, memory=1000)
    calibrate(default.with_name("hasty.json"), gigaflops=10, count=3)
    output = run("advise", *SHAPES).output
    assert [line.split()[1] for line in output.splitlines()[1:6]] == ["16", "8", "4", "2", "1"]
    assert "Left out cramped with 4. No plan fits in memory" in output
    assert "hasty has too few measurements" in output
    assert "--price" in output
