import dask
import pytest
from threadpoolctl import ThreadpoolController

_LIBRARIES = ThreadpoolController()


def pytest_configure(config):
    for name in "slow", "thread_unsafe":
        config.addinivalue_line("markers", f"{name}: used by NumPy's tests, which we import")


@pytest.fixture
def one_thread():
    with dask.config.set(scheduler="sync"), _LIBRARIES.limit(limits=1):
        yield
