import dask
import pytest
from threadpoolctl import ThreadpoolController

_LIBRARIES = ThreadpoolController()


@pytest.fixture
def one_thread():
    with dask.config.set(scheduler="sync"), _LIBRARIES.limit(limits=1):
        yield
