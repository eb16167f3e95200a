import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def _one_blas_thread():
    """On matrices this small, more threads only wait for each other."""
    with threadpool_limits(1):
        yield
