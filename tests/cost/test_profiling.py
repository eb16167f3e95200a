"""The commands that measure for the shipped model, at toy size."""

import subprocess
import sys
from contextlib import nullcontext
from random import Random

import dask
import pytest
from click.testing import CliRunner

from dask_coded.cli.candidates import FAMILIES
from dask_coded.cli.experiments import STORED, STORING
from dask_coded.cost.model import LatencyModel
from estimators import profile, validate
from estimators.dataset import read_measurements
from tests.support import clusters


@pytest.fixture(scope="module")
def three():
    with clusters.cluster(3, validate=False) as running:
        yield running


@pytest.fixture
def run(three, monkeypatch):
    monkeypatch.setattr("dask_coded.cli.clusters.local", lambda _: nullcontext(three.client))
    return lambda command, *arguments: CliRunner().invoke(
        command, list(map(str, arguments)), catch_exceptions=False
    )


def test_profiling_writes_rows_that_train_and_a_link_appends(run, tmp_path):
    path = tmp_path / "toy.csv"
    run(profile.profile, "--toy", "--measurements", path)
    fast = read_measurements(path)
    assert {row["method"] for row in fast} == {"coded", "dask", *STORED, *STORING}
    assert {row["family"] for row in fast} >= set(FAMILIES)
    with dask.config.set({"coded.bandwidth": "1 MB"}):
        run(profile.profile, "--toy", "--link", "--measurements", path)
    rows = read_measurements(path)
    assert rows[: len(fast)] == fast
    slow = rows[len(fast) :]
    assert max(row["wire_seconds"] for row in slow) > 100 * max(r["wire_seconds"] for r in fast)
    LatencyModel.fit(rows)


def test_the_full_design_has_as_many_products_as_the_paper(three):
    each = sum(1 for _ in profile.experiments(profile.FULL, 2, Random(0)))
    assert each * len(profile.FULL.large) >= 236


@pytest.mark.parametrize(("option", "message"), [("--toy", "must not train"), ("--link", "link")])
def test_misleading_rows_are_refused(run, option, message, monkeypatch):
    monkeypatch.setattr(profile, "_measurements", None)
    monkeypatch.setattr("pathlib.Path.open", None)  # the real measurements must come to no harm
    result = run(profile.profile, option)
    monkeypatch.undo()
    assert result.exit_code == 1
    assert message in result.output


def test_validation_prints_its_tables(run):
    output = run(validate.validate, "--toy").output
    assert all(f"| {row} |" in output for row in (*validate.RIVALS.values(), *STORING))


def test_the_link_is_limited_in_a_namespace_of_its_own():
    probe = ["unshare", "--net", "--map-root-user", "tc", "qdisc", "show"]
    if subprocess.run(["env", *probe], capture_output=True).returncode:
        pytest.skip("needs iproute2 and network namespaces")
    script = "tc qdisc show; echo $DASK_CODED__BANDWIDTH; exit 3"
    command = [sys.executable, "-m", "benchmarks.link", "sh", "-c", script]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 3
    shaping, bandwidth = result.stdout.splitlines()
    assert "dev lo" in shaping
    assert "rate 1Gbit" in shaping
    assert bandwidth == "125000000"
