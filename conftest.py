import dask
import pytest

from tests.support import clusters


@pytest.fixture(autouse=True)
def no_profile(tmp_path):
    """A developer's own calibration must not change what the tests see."""
    with dask.config.set({"coded.profile": str(tmp_path / "profiles" / "default.json")}):
        yield


@pytest.fixture
def cluster():
    """Eight worker processes, with the scheduler's validation on."""
    with clusters.cluster(8) as running:
        yield running
