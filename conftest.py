import gc
import os
from concurrent.futures import ThreadPoolExecutor

import dask
import pytest

from tests.support import clusters, deployed


def pytest_addoption(parser):
    parser.addoption(
        "--deployed",
        action="store_true",
        help="Start clusters with the `dask scheduler` and `dask worker` commands.",
    )


def pytest_configure(config):
    # For the processes that tests run in, and start. Idle BLAS threads would spin on both cores.
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
    if config.getoption("--deployed"):
        clusters.start = deployed.start


@pytest.fixture(autouse=True, scope="module")
def _quick_collections():
    """Each cluster collects garbage as it closes, and need not look at all that is imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def no_profile():
    """A developer's own calibration must not change what the tests see."""
    with dask.config.set({"coded.profile": None}):
        yield


@pytest.fixture
def profile_path(tmp_path):
    """What the setting names. There is no file yet."""
    path = tmp_path / "profiles" / "default.json"
    with dask.config.set({"coded.profile": str(path)}):
        yield path


@pytest.fixture
def light_processes(monkeypatch, tmp_path_factory):
    """Programs that a test starts fork their workers, and skip `sparse`, which imports Numba."""
    folder = tmp_path_factory.mktemp("imports")
    (folder / "sparse.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    monkeypatch.setenv("DASK_DISTRIBUTED__WORKER__MULTIPROCESSING_METHOD", "forkserver")


@pytest.fixture
def cluster():
    """Eight worker processes, with the scheduler's validation on."""
    with clusters.cluster(8) as running:
        yield running


@pytest.fixture(scope="module")
def _four_workers():
    with clusters.cluster(4) as running:
        yield running


@pytest.fixture
def shared(_four_workers):
    """Four worker processes that the tests of a file use in turn, which saves their imports."""
    with _four_workers.borrowed():
        yield _four_workers


@pytest.fixture
def in_background():
    """Call a function in a thread. A test that fails does not wait for it."""
    threads = ThreadPoolExecutor()
    yield threads.submit
    threads.shutdown(wait=False)
