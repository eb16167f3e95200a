"""Each benchmark runs at toy size, and checks its own results. No time is asserted."""

import importlib
import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

pytestmark = pytest.mark.timeout(400)
TOYS = {
    "chaos --runs=2 --seed=200": "Failed seeds: none",
    "crowd --toy": "| `coded_matmul` |",
    "differential --programs=3": "3 programs passed",
    "endurance --toy": "| dask-coded, spans off |",
    "fits --toy --matrix=tall --model=Ridge --rounds=1 --no-dask-ml": "| tall, 2400×20 | Ridge |",
    "guarantees --toy": "Gram matrix",
    "keeping --toy --rounds=1": "| PageRank",
    "learning --toy": "| after 20 jobs |",
    "moments --toy": "Seconds added",
    "protecting --toy --job=group-by --rounds=1": "| group-by |",
    "reencoding --toy": "| (8, 2, 2) |",
    "streaming --toy": "Zarr to Zarr",
}


def run(name, *arguments):
    command = [sys.executable, "-m", f"benchmarks.{name}", *map(str, arguments)]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("command", TOYS)
def test_each_takes_its_options(command):
    name, *options = command.split()
    main = getattr(importlib.import_module(f"benchmarks.{name}"), name)
    assert CliRunner().invoke(main, [*options, "--help"]).exit_code == 0


@pytest.mark.parametrize(("command", "expected"), TOYS.items(), ids=list(TOYS))
@pytest.mark.toys
def test_each_runs(command, expected):
    assert expected in run(*command.split())


@pytest.mark.parametrize("condition", ["threads", pytest.param("healthy", marks=pytest.mark.toys)])
def test_speed(tmp_path, condition):
    results, figure = tmp_path / "speed.json", tmp_path / "speed.png"
    options = "--toy", "--rounds=1", f"--results={results}", f"--figure={figure}"
    assert f"| {condition} | dask-coded" in run("speed", *options, f"--condition={condition}")
    assert {row["key"][1] for row in json.loads(results.read_text())} == {condition}
    assert figure.read_bytes().startswith(b"\x89PNG")
