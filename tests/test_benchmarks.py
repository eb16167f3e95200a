"""Each benchmark runs at toy size, and checks its own results. No time is asserted."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from benchmarks.__main__ import PAGE, PARTS, with_tables

pytestmark = pytest.mark.timeout(400)
TOYS = {
    "chaos --runs=2 --seed=200": "Failed seeds: none",
    "crowd --toy": "| `coded_matmul` |",
    "crowd --toy --memory": "| 20 |",
    "differential --programs=3": "3 programs passed",
    "fits --toy --matrix=tall --work=Ridge --work=svd": "| `linalg.svd`, 2400×20 | Dask |",
    "keeping --toy --rounds=1": "| PageRank",
    "protecting --toy --job=group-by --rounds=1": "| group-by |",
    "reencoding --toy": "| (8, 2, 2) |",
    "speed --toy --rounds=1 --workload=vectors": "| `(X @ w).compute()`",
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


@pytest.mark.toys
def test_the_readmes_picture(tmp_path):
    figure, workloads = tmp_path / "speed.png", ("--workload=square", "--workload=solver")
    run("speed", "--toy", "--rounds=1", "--healthy", *workloads, f"--figure={figure}")
    assert figure.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("part", PARTS)
def test_each_part_replaces_only_its_own_tables(part):
    page = PAGE.read_text()
    changed = with_tables(page, part, "noise\n## Title\n\n| a |\n| 1 |\n\n## Next\n\n| b |\n")
    assert f"<!-- {part} -->\n\n| a |\n| 1 |\n\n| b |\n\n<!-- end -->" in changed
    assert with_tables(changed, part, "") == with_tables(page, part, "")
    assert changed.count("<!--") == 2 * len(PARTS)
