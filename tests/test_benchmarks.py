"""Each benchmark runs at toy size, and checks its own results. No time is asserted."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import dask_coded as dc
from benchmarks.simulation import simulate

pytestmark = pytest.mark.timeout(400)


def run(name, *arguments):
    command = [sys.executable, "-m", f"benchmarks.{name}", *map(str, arguments)]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_speed(tmp_path):
    results, figure = tmp_path / "speed.json", tmp_path / "speed.png"
    options = "--toy", "--rounds=1", f"--results={results}", f"--figure={figure}"
    run("speed", *options, "--condition=threads")
    stored = (f"--workload={name}" for name in ("persisted", "solver", "across"))
    table = run("speed", *options, *stored, "--condition=healthy")
    keys = [row["key"] for row in json.loads(results.read_text())]
    assert len({title for title, _, _ in keys}) == 4
    assert table.count("| healthy | dask-coded") == 3
    assert figure.read_bytes().startswith(b"\x89PNG")


def test_fits():
    options = "--matrix=tall", "--model=Ridge", "--rounds=1", "--no-dask-ml"
    assert "| tall, 2400×20 | Ridge |" in run("fits", "--toy", *options)


def test_keeping():
    assert "| PageRank" in run(
        "keeping", "--toy", "--part=appends", "--part=pagerank", "--rounds=1"
    )


def test_protecting():
    assert "| group-by |" in run("protecting", "--toy", "--job=group-by", "--rounds=1", "--healthy")


def test_chaos():
    assert "Failed seeds: none" in run("chaos", "--runs=2", "--seed=200")


def test_differential():
    assert "3 programs passed" in run("differential", "--programs=3")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("crowd", "| `coded_matmul` |"),
        ("learning", "| after 20 jobs |"),
        ("endurance", "| dask-coded, spans off |"),
        ("growth", "Simulated"),
        ("guarantees", "Gram matrix"),
        ("moments", "Seconds added"),
        ("reencoding", "| (8, 2, 2) |"),
        ("streaming", "Zarr to Zarr"),
    ],
)
def test_the_others(name, expected):
    assert expected in run(name, "--toy")


@pytest.mark.parametrize("speed", [0, 0.05])
def test_the_simulation_goes_round_a_slow_or_frozen_worker(speed):
    """Fifteen workers do the second half, and no job waits for the sixteenth."""
    plan = dc.plan((20_000, 20_000), (20_000, 20_000), workers=16, chunks=2500)
    healthy = simulate(plan, cores=16)
    assert 1.03 < simulate(plan, cores=16, speed=speed, after=healthy / 2) / healthy < 1.3
